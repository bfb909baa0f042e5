"""Sums of probabilities that are kept as logs, so that none is too small to hold."""

import math

import numpy as np

from rxnlang.kernels.compiling import helper, kernel
from rxnlang.support.arrays import Floats, Positions

# A term this far below the largest, in log, is lost in rounding.
_NEGLIGIBLE = 45.0


def log_sums(groups: Positions, terms: Floats, count: int) -> tuple[Floats, Floats]:
    """The log of each group's sum of exp(terms), and each term's share of its group's sum.

    The share is also the derivative of the group's log by the term.
    """
    logs, totals, shares = np.full(count, -np.inf), np.zeros(count), np.empty(terms.size)
    _log_sums(groups, terms, logs, totals, shares)
    return logs, shares


@np.errstate(divide="ignore")
def log_of(values: Floats) -> Floats:
    return np.log(values)


@helper
def log_add(first: float, second: float) -> float:
    top, bottom = max(first, second), min(first, second)
    return top + math.log1p(math.exp(bottom - top)) if bottom > top - _NEGLIGIBLE else top


@kernel
def _log_sums(
    groups: Positions, terms: Floats, logs: Floats, totals: Floats, shares: Floats
) -> None:
    for term in range(terms.size):
        logs[groups[term]] = max(logs[groups[term]], terms[term])
    for term in range(terms.size):
        top = logs[groups[term]]
        is_seen = terms[term] > top - _NEGLIGIBLE
        shares[term] = math.exp(terms[term] - top) if is_seen else 0.0
        totals[groups[term]] += shares[term]
    for term in range(terms.size):
        if shares[term] > 0:
            shares[term] /= totals[groups[term]]
    for group in range(logs.size):
        if totals[group] > 0:
            logs[group] += math.log(totals[group])
