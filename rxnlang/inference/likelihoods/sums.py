"""Weighted sums of probabilities, kept as logs so that none is too small to hold.

Gradients go backwards as `pulls`: the slopes of the log-likelihood by the log-probabilities.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rxnlang.kernels.compiling import kernel
from rxnlang.support.arrays import Floats

Positions = NDArray[np.intp]

# A term this far below the largest, in log, is lost in rounding.
NEGLIGIBLE = 45.0


def tally(groups: Positions, terms: Floats, count: int) -> Floats:
    """Each group's sum."""
    totals = np.zeros(count)
    _tally(groups, terms, totals)
    return totals


def log_sums(groups: Positions, terms: Floats, count: int) -> tuple[Floats, Floats]:
    """The log of each group's sum of exp(terms), and each term's share of its group's sum."""
    logs, totals, shares = np.full(count, -np.inf), np.zeros(count), np.empty(terms.size)
    _log_sums(groups, terms, logs, totals, shares)
    return logs, shares


@np.errstate(divide="ignore")
def log_of(values: Floats) -> Floats:
    return np.log(values)


@kernel
def _tally(groups: Positions, terms: Floats, totals: Floats) -> None:
    for term in range(terms.size):
        totals[np.uint64(groups[term])] += terms[term]


@kernel
def _log_sums(
    groups: Positions, terms: Floats, logs: Floats, totals: Floats, shares: Floats
) -> None:
    for term in range(terms.size):
        logs[groups[term]] = max(logs[groups[term]], terms[term])
    for term in range(terms.size):
        gap = terms[term] - logs[groups[term]]
        shares[term] = math.exp(gap) if gap > -NEGLIGIBLE else 0.0
        totals[groups[term]] += shares[term]
    for term in range(terms.size):
        if shares[term] > 0:
            shares[term] /= totals[groups[term]]
    for group in range(logs.size):
        logs[group] += math.log(totals[group])
