"""Stationary noise over frequency and over lag."""

from rxnlang.solvers.spectrum.api import autocorrelation, spectrum

__all__ = ["autocorrelation", "spectrum"]
