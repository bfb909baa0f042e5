"""Elimination without subtraction, all on logs, with its adjoint.

It is far slower than `adjoint_gth`, but no rate is too small for it and no wait too long. Every
result is a sum of products, so the cotangent of a term's log is the term's share of the sum's.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rxnlang.kernels.compiling import helper, kernel
from rxnlang.numerics.ctmc.adjoint_gth import Band
from rxnlang.numerics.ctmc.log_sums import log_add, log_sums
from rxnlang.support.arrays import Floats, Positions


class LogFactors(NamedTuple):
    """The band's entries; and for each member its rate of being killed, what is supplied to it,
    its pivot and its time. All are logs, or all are the cotangents of those logs."""

    entries: Floats
    kill: Floats
    supply: Floats
    pivots: Floats
    times: Floats


def log_times(
    band: Band, rates: Floats, kill: Floats, supply: Floats
) -> tuple[Floats, Callable[[Floats], tuple[Floats, Floats, Floats]]]:
    """The time in each member, on paths from `supply` until they are killed, as all must be.

    The rates, `kill`, `supply` and the result are logs. The pullback is to those three.
    """
    entries = log_sums(band.cells, rates, band.entries + 1)[0]
    factors = LogFactors(entries, kill.copy(), supply.copy(), *np.empty((2, kill.size)))
    for start, stop in band.stretches:
        _eliminate(band.shape, factors, start, stop)
    _substitute(band.shape, factors)

    def pullback(cotangent: Floats) -> tuple[Floats, Floats, Floats]:
        own = factors._replace(entries=entries.copy(), kill=factors.kill.copy())
        by = LogFactors(np.zeros(entries.size), *np.zeros((4, kill.size)))
        by.times[:] = cotangent
        _substitute_adjoint(band.shape, own, by)
        for start, stop in reversed(band.stretches):
            _eliminate_adjoint(band.shape, own, by, start, stop)
        return (
            by.entries[band.cells] * _shares(rates, own.entries[band.cells]),
            by.kill * _shares(kill, own.kill),
            by.supply * _shares(supply, own.supply),
        )

    return factors.times, pullback


def _shares(terms: Floats, totals: Floats) -> Floats:
    return np.exp(terms - np.where(terms > -np.inf, totals, 0.0))


@helper
def _share(term: float, total: float) -> float:
    return math.exp(term - total) if term > -math.inf else 0.0


@kernel
def _eliminate(shape: Positions, factors: LogFactors, start: int, stop: int) -> None:
    entries, kill = factors.entries, factors.kill
    for i in range(start, stop):
        base = shape[i, 2]
        for k in range(shape[i, 0], i):
            rate = entries[base + k]
            if rate > -math.inf:
                for j in range(k + 1, shape[k, 1] + 1):
                    entries[base + j] = log_add(entries[base + j], rate + entries[shape[k, 2] + j])
                kill[i] = log_add(kill[i], rate + kill[k])
        pivot = kill[i]
        for j in range(i + 1, shape[i, 1] + 1):
            pivot = log_add(pivot, entries[base + j])
        for j in range(i + 1, shape[i, 1] + 1):
            entries[base + j] -= pivot
        factors.pivots[i], kill[i] = pivot, kill[i] - pivot


@kernel
def _substitute(shape: Positions, factors: LogFactors) -> None:
    """Hand the supply on to later members, then find the times from the last member down."""
    entries, _, supply, pivots, times = factors
    for k in range(times.size):
        for j in range(k + 1, shape[k, 1] + 1):
            supply[j] = log_add(supply[j], supply[k] + entries[shape[k, 2] + j])
        times[k] = supply[k]
    for i in range(times.size - 1, -1, -1):
        times[i] -= pivots[i]
        for k in range(shape[i, 0], i):
            times[k] = log_add(times[k], times[i] + entries[shape[i, 2] + k])


@kernel
def _substitute_adjoint(shape: Positions, factors: LogFactors, by: LogFactors) -> None:
    entries, _, supply, pivots, times = factors
    for i in range(times.size):
        for k in range(shape[i, 0], i):
            cell = shape[i, 2] + k
            part = by.times[k] * _share(times[i] + entries[cell], times[k] + pivots[k])
            by.entries[cell] += part
            by.times[i] += part
        by.pivots[i] = -by.times[i]
        by.supply[i] = by.times[i] * _share(supply[i], times[i] + pivots[i])
    for k in range(times.size - 1, -1, -1):
        for j in range(k + 1, shape[k, 1] + 1):
            cell = shape[k, 2] + j
            part = by.supply[j] * _share(supply[k] + entries[cell], supply[j])
            by.entries[cell] += part
            by.supply[k] += part


@kernel
def _eliminate_adjoint(
    shape: Positions, factors: LogFactors, by: LogFactors, start: int, stop: int
) -> None:
    """Each row is put back as it was before its pivot divided it."""
    entries, kill = factors.entries, factors.kill
    for i in range(stop - 1, start - 1, -1):
        base, by_pivot = shape[i, 2], by.pivots[i] - by.kill[i]
        for j in range(i + 1, shape[i, 1] + 1):
            by_pivot -= by.entries[base + j]
        for j in range(i + 1, shape[i, 1] + 1):
            by.entries[base + j] += by_pivot * math.exp(entries[base + j])
            entries[base + j] += factors.pivots[i]
        by.kill[i] += by_pivot * math.exp(kill[i])
        kill[i] += factors.pivots[i]
        for k in range(i - 1, shape[i, 0] - 1, -1):
            rate, other = entries[base + k], shape[k, 2]
            if rate > -math.inf:
                total = by.kill[i] * _share(rate + kill[k], kill[i])
                by.kill[k] += total
                for j in range(k + 1, shape[k, 1] + 1):
                    share = _share(rate + entries[other + j], entries[base + j])
                    by.entries[other + j] += by.entries[base + j] * share
                    total += by.entries[base + j] * share
                by.entries[base + k] += total
