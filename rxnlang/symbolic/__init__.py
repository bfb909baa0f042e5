"""Formulas derived from a network, with sympy."""
