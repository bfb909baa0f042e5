"""The Fokker-Planck equation: counts as a diffusion, in one or two dimensions."""

from rxnlang.solvers.fokker_planck.api import fokker_planck

__all__ = ["fokker_planck"]
