"""Moved: import these from their homes."""

from rxnlang.equations.jumps import event_outcomes, reaction_amounts, start_outcomes
from rxnlang.expr.expectation import covariance, expectation, joint_moment

__all__ = [
    "covariance",
    "event_outcomes",
    "expectation",
    "joint_moment",
    "reaction_amounts",
    "start_outcomes",
]
