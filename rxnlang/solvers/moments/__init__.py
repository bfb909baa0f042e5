"""Means and covariances from the equations of the moments."""

from rxnlang.solvers.moments.solver import moments

__all__ = ["moments"]
