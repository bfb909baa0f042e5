"""The chemical master equation: the probability of every state."""

from rxnlang.solvers.cme.api import cme, generator

__all__ = ["cme", "generator"]
