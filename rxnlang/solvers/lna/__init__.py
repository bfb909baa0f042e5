"""The linear noise approximation: Gaussian fluctuations about the solution of the ODE."""

from rxnlang.solvers.lna.api import lna

__all__ = ["lna"]
