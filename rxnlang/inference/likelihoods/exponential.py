"""Uniformization (Jensen 1953) with its adjoint, on plain probabilities or on their logs.

Nothing is subtracted, so every probability keeps its digits as long as the Poisson tail that is
left out, exp(-depth), is far below it. Logs are slower, and needed only below `SMALLEST`.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import gammaln

from rxnlang.inference.likelihoods.sums import NEGLIGIBLE, Positions, log_of, tally
from rxnlang.kernels.compiling import helper, kernel
from rxnlang.support.arrays import Floats
from rxnlang.support.executors import stop_if_abandoned

# The log of the least plain probability that is safe from underflow on the way.
SMALLEST = math.log(1e-230)
_FLUSHED = 1e-260
_LEAST_JUMPS, _MOST_JUMPS = 1e-6, 400.0
_NUMBERS_AT_ONCE = 2e6

# From the pulls on the vector after, to the pulls on that before and the slopes by the rates.
ByRates = Callable[[Floats], tuple[Floats, Floats]]


class Exponential:
    """The transitions, and a loop at every state, as edges in runs of neighbouring states."""

    def __init__(self, sources: Positions, targets: Positions, length: int) -> None:
        everywhere = np.arange(length)
        keys = np.append((targets - sources) * length + sources, everywhere)
        edges, places = np.unique(keys, return_inverse=True)
        self._places, self._loops = places[: sources.size], places[sources.size :]
        distances, self._sources = np.divmod(edges, length)
        firsts = np.flatnonzero((np.diff(edges, prepend=edges[0]) != 1) | (self._sources == 0))
        begins = self._sources[firsts]
        sizes = np.diff(firsts, append=edges.size)
        self._runs = np.column_stack([firsts, begins, begins + distances[firsts], sizes])
        self._own_loops = self._loops[sources]
        self._jumps = min(_MOST_JUMPS, 10 + _NUMBERS_AT_ONCE / length)

    def advance(
        self, logs: Floats, rates: Floats, duration: float, depth: float, in_logs: bool
    ) -> tuple[Floats, ByRates]:
        """The vector after `duration`, and the way back."""
        length, runs = logs.size, self._runs
        chances, pace = self._chances(rates, _LEAST_JUMPS / duration)
        parts = max(1, math.ceil(pace * duration / self._jumps))
        weights = _poisson_logs(pace * duration / parts, depth + math.log(parts))
        chances, weights = (log_of(chances), weights) if in_logs else (chances, np.exp(weights))
        nothing = -np.inf if in_logs else 0.0

        def iterated(vector: Floats, iterates: Floats) -> Floats:
            stop_if_abandoned()
            iterates[0], after = vector, np.full(length, nothing)
            _forwards(runs, chances, weights, iterates, after, in_logs)
            return after

        # Of very many parts, only the first of each batch keeps its vector.
        batch, vector, kept = math.isqrt(parts), logs if in_logs else np.exp(logs), []
        for part in range(parts):
            kept += [vector] * (part % batch == 0)
            vector = iterated(vector, np.empty((2, length)))
        after = vector if in_logs else log_of(vector)

        def back(pulls: Floats) -> tuple[Floats, Floats]:
            if in_logs:
                pulled = log_of(pulls) - np.where(pulls > 0, after, 0.0)
            else:
                pulled = pulls / np.maximum(vector, _FLUSHED)
            gains, iterates = np.full(chances.size, nothing), np.empty((weights.size, length))
            for first in reversed(range(len(kept))):
                starts = [kept[first]]
                for _ in range(1, min(batch, parts - first * batch)):
                    starts.append(iterated(starts[-1], iterates[:2]))
                for start in reversed(starts):
                    iterated(start, iterates)
                    rows = np.full((2, length), nothing)
                    _backwards(runs, chances, weights, iterates, pulled, rows, gains, in_logs)
                    pulled = rows[0]
            gains = np.exp(np.minimum(gains, -SMALLEST)) if in_logs else gains
            before = np.exp(pulled + logs) if in_logs else pulled * kept[0]
            return before, (gains[self._places] - gains[self._own_loops]) / pace

        return after, back

    def _chances(self, rates: Floats, least_pace: float) -> tuple[Floats, float]:
        """Each edge's chance in one step, and the rate of the steps."""
        edges = tally(self._places, rates, self._sources.size)
        edges[self._loops] = 0.0
        leaving = np.bincount(self._sources, edges)
        pace = max(float(leaving.max()), least_pace)
        edges[self._loops] = pace - leaving
        return edges / pace, pace


def _poisson_logs(mean: float, depth: float) -> Floats:
    """The log-probabilities from 0 to where Chernoff's bound on the rest is exp(-depth)."""
    count = mean + math.sqrt(2 * mean * depth) + depth
    for _ in range(4):
        count = (depth + count - mean) / math.log(count / mean)
    counts = np.arange(int(count) + 2)
    return counts * math.log(mean) - mean - gammaln(counts + 1)


@helper
def _log_sum(first: float, second: float) -> float:
    top, gap = max(first, second), -abs(first - second)
    return top + math.log1p(math.exp(gap)) if gap > -NEGLIGIBLE else top


@helper
def _add_products(into: Floats, left: Floats, right: Floats, size: int, in_logs: bool) -> None:
    if in_logs:
        for i in range(size):
            into[i] = _log_sum(into[i], left[i] + right[i])
    else:
        for i in range(size):
            into[i] += left[i] * right[i]


@helper
def _mix(into: Floats, weight: float, vector: Floats, spent: Floats, in_logs: bool) -> None:
    """Add a multiple of a vector, and empty `spent`."""
    if in_logs:
        for i in range(into.size):
            into[i], spent[i] = _log_sum(into[i], weight + vector[i]), -math.inf
    else:
        for i in range(into.size):
            # Denormal numbers would be a hundred times slower.
            value = vector[i] if vector[i] > _FLUSHED else 0.0
            vector[i], spent[i] = value, 0.0
            into[i] += weight * value


@kernel
def _forwards(
    runs: Positions,
    chances: Floats,
    weights: Floats,
    iterates: Floats,
    after: Floats,
    in_logs: bool,
) -> None:
    """The steps go round the rows of `iterates`, so with a row for each weight all are kept."""
    for step in range(weights.size - 1):
        old, new = iterates[step % len(iterates)], iterates[(step + 1) % len(iterates)]
        _mix(after, weights[step], old, new, in_logs)
        for run in range(len(runs)):
            edge, source, target, size = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
            _add_products(new[target:], chances[edge:], old[source:], size, in_logs)


@kernel
def _backwards(
    runs: Positions,
    chances: Floats,
    weights: Floats,
    iterates: Floats,
    pulled: Floats,
    rows: Floats,
    gains: Floats,
    in_logs: bool,
) -> None:
    """`rows[0]` gets the slopes by the first iterate, and `gains` those by the chances."""
    for step in range(weights.size - 2, -1, -1):
        later, earlier = rows[step % 2], rows[(step + 1) % 2]
        _mix(later, weights[step], pulled, earlier, in_logs)
        for run in range(len(runs) if step else 0):
            edge, source, target, size = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
            _add_products(earlier[source:], chances[edge:], later[target:], size, in_logs)
            _add_products(gains[edge:], iterates[step - 1, source:], later[target:], size, in_logs)
