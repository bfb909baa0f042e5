"""Means and covariances from the equations of the moments."""

from rxnlang.solvers.moments.api import moments

__all__ = ["moments"]
