"""The chemical master equation: the probability of every state.

The parts can be used alone: `chain.Chain` holds the moves, `exploring.reachable` finds the states,
`space.Space` their transitions and rates, `banded.Envelope` eliminates, and
`uniformization.Uniformization` advances in time.
"""

from rxnlang.solvers.cme.solver import cme, generator

__all__ = ["cme", "generator"]
