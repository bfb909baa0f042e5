"""Uniformization (Jensen 1953) with its adjoint, on plain probabilities or on their logs.

Nothing is subtracted, so every probability keeps its digits as long as the Poisson tail that is
left out, exp(-depth), is far below it. Logs are slower, and needed only below `SMALLEST`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from rxnlang.kernels.compiling import helper, kernel
from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.numerics.ctmc.log_sums import log_add, log_of, log_sums
from rxnlang.support.arrays import Floats, Positions
from rxnlang.support.executors import stop_if_abandoned

# The log of the least plain probability that is safe from underflow on the way.
SMALLEST = math.log(1e-230)
# Smaller numbers become 0, since denormal ones would be a hundred times slower.
_FLUSHED = 1e-260
# The mean number of steps in one part of an advance. With more, exp(-mean) would underflow.
_LEAST_STEPS, _MOST_STEPS = 1e-6, 400.0
# The iterates of one part are kept for the way back, and should stay in the cache.
_NUMBERS_AT_ONCE = 2e6

# From the cotangent of the logs after, to that of the logs before and that of the rates.
Pullback = Callable[[Floats], tuple[Floats, Floats]]


class Edges(NamedTuple):
    """A row of `runs` is (edge, source, target, size), for `size` edges between neighbours. A row
    of `passes` is (edge, source, target), from a passing state."""

    runs: Positions
    passes: Positions
    probabilities: Floats


class AdjointUniformization:
    """Advances the log-probabilities of a chain with these transitions, at any rates.

    A `passing` state takes no time: the rates out of it are probabilities. Its transitions must be
    listed after those that lead to it from other passing states.
    """

    def __init__(self, sources: Positions, targets: Positions, passing: NDArray[np.bool_]) -> None:
        length, real = passing.size, np.flatnonzero(~passing)
        self._passing = np.flatnonzero(passing)
        self._passes, self._timed = np.flatnonzero(passing[sources]), ~passing[sources]
        onward = sources[self._passes], targets[self._passes]
        sources, targets = sources[self._timed], targets[self._timed]
        # Each real state gets a loop, and edges are sorted by the distance that they cover.
        keys = np.append((targets - sources) * length + sources, real)
        edges, places = np.unique(keys, return_inverse=True)
        self._places, self._loops, self._real = places[: sources.size], places[sources.size :], real
        distances, self._sources = np.divmod(edges, length)
        firsts = np.flatnonzero((np.diff(edges, prepend=edges[0]) != 1) | (self._sources == 0))
        begins, sizes = self._sources[firsts], np.diff(firsts, append=edges.size)
        self._runs = np.column_stack([firsts, begins, begins + distances[firsts], sizes])
        self._onward = np.column_stack([edges.size + np.arange(self._passes.size), *onward])
        self._own_loops = self._loops[real.searchsorted(sources)]
        self._steps = min(_MOST_STEPS, 10 + _NUMBERS_AT_ONCE / length)

    def advance(
        self, logs: Floats, rates: Floats, duration: float, depth: float, scales: Floats | None
    ) -> tuple[Floats, Pullback]:
        """The logs after `duration`, and the way back for cotangents that are not negative.

        With `scales`, the true rates are `rates * exp(scales)`, and all arithmetic is on logs.
        """
        length, in_logs = logs.size, scales is not None
        probabilities, uniform_rate = self._probabilities(rates, scales, _LEAST_STEPS / duration)
        edges = Edges(self._runs, self._onward, probabilities)
        parts = max(1, math.ceil(uniform_rate * duration / self._steps))
        weights = _poisson_logs(uniform_rate * duration / parts, depth + math.log(parts))
        weights, nothing = (weights, -np.inf) if in_logs else (np.exp(weights), 0.0)

        def iterated(vector: Floats, iterates: Floats) -> Floats:
            stop_if_abandoned()
            iterates[0], after = vector, np.full(length, nothing)
            _forwards(edges, weights, iterates, after, in_logs)
            after[self._passing] = nothing
            return after

        # Of very many parts, only the first of each batch keeps its vector.
        batch, vector, kept = math.isqrt(parts), logs if in_logs else np.exp(logs), []
        for part in range(parts):
            kept += [vector] * (part % batch == 0)
            vector = iterated(vector, np.empty((2, length)))
        after = vector if in_logs else log_of(vector)

        def pullback(cotangent: Floats) -> tuple[Floats, Floats]:
            if in_logs:
                adjoint = log_of(cotangent) - np.where(cotangent > 0, after, 0.0)
            else:
                adjoint = cotangent / np.maximum(vector, _FLUSHED)
            by_edges = np.full(probabilities.size, nothing)
            iterates = np.empty((weights.size, length))
            for first in reversed(range(len(kept))):
                starts = [kept[first]]
                for _ in range(1, min(batch, parts - first * batch)):
                    starts.append(iterated(starts[-1], iterates[:2]))
                for start in reversed(starts):
                    iterated(start, iterates)
                    rows = np.full((2, length), nothing)
                    _backwards(edges, weights, iterates, adjoint, rows, by_edges, in_logs)
                    adjoint = rows[0]
            before = np.exp(adjoint + logs) if in_logs else adjoint * kept[0]
            return before, self._by_rates(by_edges, scales, uniform_rate)

        return after, pullback

    def _probabilities(
        self, rates: Floats, scales: Floats | None, least_rate: float
    ) -> tuple[Floats, float]:
        """Each edge's probability in one step, or with `scales` its log; and the steps' rate."""
        plain = rates if scales is None else rates * np.exp(scales)
        edges = sums(self._places, self._of_timed(plain), self._sources.size)
        edges[self._loops] = 0.0
        leaving = np.bincount(self._sources, edges)[self._real]
        uniform_rate = max(float(leaving.max()), least_rate)
        edges[self._loops] = uniform_rate - leaving
        if scales is None:
            return np.append(edges / uniform_rate, rates[self._passes]), uniform_rate
        terms = log_of(rates) + scales
        logs = log_sums(self._places, self._of_timed(terms), edges.size)[0]
        logs[self._loops] = log_of(edges[self._loops])
        return np.append(logs - math.log(uniform_rate), terms[self._passes]), uniform_rate

    def _of_timed(self, each: Floats) -> Floats:
        return each[self._timed] if self._passes.size else each

    def _by_rates(self, by_edges: Floats, scales: Floats | None, uniform_rate: float) -> Floats:
        """A rate adds to its own edge what it takes from its state's loop."""
        own, loops = by_edges[self._places], by_edges[self._own_loops]
        onward = by_edges[self._sources.size :]
        if scales is not None:
            timed = self._of_timed(scales)
            own, loops, onward = (
                np.exp(np.minimum(logs, -SMALLEST))
                for logs in (own + timed, loops + timed, onward + scales[self._passes])
            )
        if not self._passes.size:
            return (own - loops) / uniform_rate
        by_rates = np.empty(self._timed.size)
        by_rates[self._timed], by_rates[self._passes] = (own - loops) / uniform_rate, onward
        return by_rates


def _poisson_logs(mean: float, depth: float) -> Floats:
    """The log-probabilities from 0 to where Chernoff's bound on the rest is exp(-depth)."""
    count = mean + math.sqrt(2 * mean * depth) + depth
    for _ in range(4):
        count = (depth + count - mean) / math.log(count / mean)
    counts = np.arange(int(count) + 2)
    return counts * math.log(mean) - mean - gammaln(counts + 1)


@helper
def _add_products(into: Floats, left: Floats, right: Floats, size: int, in_logs: bool) -> None:
    if in_logs:
        for i in range(size):
            into[i] = log_add(into[i], left[i] + right[i])
    else:
        for i in range(size):
            into[i] += left[i] * right[i]


@helper
def _plus_product(total: float, left: float, right: float, in_logs: bool) -> float:
    if in_logs:
        return log_add(total, left + right)
    return total + left * right if right > _FLUSHED else total


@helper
def _mix(into: Floats, weight: float, vector: Floats, spent: Floats, in_logs: bool) -> None:
    """Add a multiple of a vector, and empty `spent`."""
    if in_logs:
        for i in range(into.size):
            into[i], spent[i] = log_add(into[i], weight + vector[i]), -math.inf
    else:
        for i in range(into.size):
            value = vector[i] if vector[i] > _FLUSHED else 0.0
            vector[i], spent[i] = value, 0.0
            into[i] += weight * value


@kernel
def _forwards(
    edges: Edges, weights: Floats, iterates: Floats, after: Floats, in_logs: bool
) -> None:
    """The steps go round the rows of `iterates`, so with a row for each weight all are kept.

    A passing state keeps what went through it in the step, which no later step reads.
    """
    runs, passes, probabilities = edges
    for step in range(weights.size - 1):
        old, new = iterates[step % len(iterates)], iterates[(step + 1) % len(iterates)]
        _mix(after, weights[step], old, new, in_logs)
        for run in range(len(runs)):
            edge, source, target, size = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
            _add_products(new[target:], probabilities[edge:], old[source:], size, in_logs)
        for row in range(len(passes)):
            edge, source, target = passes[row, 0], passes[row, 1], passes[row, 2]
            new[target] = _plus_product(new[target], probabilities[edge], new[source], in_logs)


@kernel
def _backwards(
    edges: Edges,
    weights: Floats,
    iterates: Floats,
    adjoint: Floats,
    rows: Floats,
    by_edges: Floats,
    in_logs: bool,
) -> None:
    """`rows[0]` gets the derivatives by the first iterate, and `by_edges` those by the edges."""
    runs, passes, probabilities = edges
    for step in range(weights.size - 2, -1, -1):
        later, earlier = rows[step % 2], rows[(step + 1) % 2]
        _mix(later, weights[step], adjoint, earlier, in_logs)
        if step == 0:
            return
        for row in range(len(passes) - 1, -1, -1):
            edge, source, target = passes[row, 0], passes[row, 1], passes[row, 2]
            onward = later[target]
            by_edges[edge] = _plus_product(by_edges[edge], iterates[step, source], onward, in_logs)
            later[source] = _plus_product(later[source], probabilities[edge], onward, in_logs)
        for run in range(len(runs)):
            edge, source, target, size = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
            old = iterates[step - 1, source:]
            _add_products(earlier[source:], probabilities[edge:], later[target:], size, in_logs)
            _add_products(by_edges[edge:], old, later[target:], size, in_logs)
