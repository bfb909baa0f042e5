"""Stiff complex ODEs at many points at once, by Radau collocation, with the discrete adjoint."""
