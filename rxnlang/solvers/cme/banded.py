"""Gaussian elimination for Markov chains that never subtracts, and so keeps every tail's digits.

Grassmann, Taksar and Heyman, Operations Research 33:1107 (1985). Each row is stored from its first
to its last entry, in whole blocks.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.runtime.compiling import kernel
from rxnlang.runtime.interpreter import Floats, Indices
from rxnlang.solvers.cme.blocks import WIDTH, add_product, aligned_zeros, padded
from rxnlang.solvers.cme.bounds import States
from rxnlang.solvers.cme.lookup import extents_of, sorted_order

Offsets = NDArray[np.int64]

# Multiplications and additions in the time of one update of a state.
_PER_UPDATE = 4.0
_WORK_PER_CALL = 2e8
_NARROW_WORK = 1500
_LEAST_PIVOT = 1e-280
_RESCALE_ABOVE = 1e30


class Rows(NamedTuple):
    """Row i has the columns from `first[i]` at `entries[starts[i]:starts[i + 1]]`."""

    first: Offsets
    starts: Offsets
    entries: Floats


class Envelope:
    """An order of the states that keeps the transitions near the diagonal, and what it costs.

    `work` is that of elimination, and `solve_work` that of one solve. The transitions hold no
    loops. Pass the `states` if they are counts; the graph alone gives a worse order.
    """

    def __init__(
        self, size: int, sources: Indices, targets: Indices, states: States | None = None
    ) -> None:
        self.size, self._sources, self._targets = size, sources, targets
        self.work = math.inf
        if states is not None and size:
            self._consider(sorted_order(states, np.argsort(-extents_of(states), kind="stable")))
        elif size <= 64:
            self._consider(np.arange(size))
        if self.work > _NARROW_WORK * size + 1e6:
            from scipy.sparse import csr_array
            from scipy.sparse.csgraph import reverse_cuthill_mckee

            pattern = csr_array((np.ones(sources.size, bool), (sources, targets)), (size, size))
            self._consider(reverse_cuthill_mckee(pattern).astype(np.intp))

    def _consider(self, order: NDArray[np.intp]) -> None:
        rows = np.arange(self.size)
        rank = np.empty(self.size, np.int32)
        rank[order] = rows
        first, last = rows.copy(), rows.copy()
        _reach(rank, self._sources, self._targets, first, last)
        # Fill-in carries each row's last column on to the rows after it.
        beyond = (np.maximum.accumulate(last) // WIDTH + 1) * WIDTH
        own = rows // WIDTH * WIDTH
        row_work = np.append(0.0, np.cumsum(beyond - own + 16, dtype=np.float64))
        cumulative = np.cumsum(row_work[1:] - row_work[first]) / _PER_UPDATE
        work = float(cumulative[-1]) if self.size else 0.0
        if work < self.work:
            self.work, self.cumulative, self.order, self.rank = work, cumulative, order, rank
            first = first // WIDTH * WIDTH
            self.lower = first, np.append(0, np.cumsum(own + WIDTH - first))
            self.upper = own, np.append(0, np.cumsum(beyond - own))
            entries = float(self.lower[1][-1] + self.upper[1][-1])
            self.bytes, self.solve_work = 8 * entries, entries / 2 + 15 * self.size

    def factor(self, rates: Floats, kill: Floats | None = None) -> "Banded":
        """Eliminate with these rates of the transitions, and each state's rate of leaving them."""
        lower, upper = (
            Rows(first, starts, aligned_zeros(int(starts[-1])))
            for first, starts in (self.lower, self.upper)
        )
        _fill(self.rank, self._sources, self._targets, rates, lower, upper)
        lost = np.zeros(self.size) if kill is None else kill[self.order]
        pivots, row = np.empty(self.size), aligned_zeros(padded(self.size))
        stops = np.searchsorted(self.cumulative, np.arange(0, self.work, _WORK_PER_CALL)[1:])
        for start, stop in pairwise([0, *stops.tolist(), self.size]):
            _eliminate(lower, upper, lost, pivots, row, start, stop)
        return Banded(self.order, self.rank, lower, upper, pivots)


class Banded(NamedTuple):
    """The factors of M = diag(total rate out) - rates, with a row for each source."""

    order: NDArray[np.intp]
    rank: Indices
    lower: Rows
    upper: Rows
    pivots: Floats

    def solve(self, supply: Floats) -> Floats:
        """x with x M = supply: the time spent in each state, by paths that start from `supply`.

        With no kill M is singular. For a supply that sums to 0 this is then one of the solutions.
        """
        x = aligned_zeros(padded(supply.size))
        x[: supply.size] = supply.take(self.order)
        _solve(self.lower, self.upper, self.pivots, x)
        return x.take(self.rank)

    def stationary(self) -> Floats:
        """The stationary distribution of an irreducible chain with no kill."""
        size = self.pivots.size
        x, scales = aligned_zeros(padded(size)), np.zeros(size)
        _stationary(self.lower, self.pivots, x, scales)
        chances = x[:size]
        if scales.any():
            with np.errstate(divide="ignore"):
                scales -= (scales + np.log2(chances)).max().round()
            chances = np.ldexp(chances, scales.clip(-4000, 4000).astype(np.int32))
        return (chances / chances.sum()).take(self.rank)


@kernel
def _reach(rank: Indices, sources: Indices, targets: Indices, first: Offsets, last: Offsets) -> None:
    for transition in range(sources.size):
        row, column = rank[sources[transition]], rank[targets[transition]]
        first[row], last[row] = min(first[row], column), max(last[row], column)


@kernel
def _fill(
    rank: Indices, sources: Indices, targets: Indices, rates: Floats, lower: Rows, upper: Rows
) -> None:
    for transition in range(sources.size):
        row, column = rank[sources[transition]], rank[targets[transition]]
        if column < row:
            lower.entries[lower.starts[row] + column - lower.first[row]] += rates[transition]
        else:
            upper.entries[upper.starts[row] + column - upper.first[row]] += rates[transition]


@kernel
def _eliminate(
    lower: Rows, upper: Rows, lost: Floats, pivots: Floats, row: Floats, start: int, stop: int
) -> None:
    """Leave in `lower` the rates to earlier states, and in `upper` the chances of later ones."""
    for i in range(start, stop):
        first, own = lower.first[i], upper.first[i]
        below, above = lower.starts[i] - first, upper.starts[i] - own
        beyond = upper.starts[i + 1] - above
        for j in range(first, own + WIDTH, WIDTH):
            add_product(row, j, 1.0, 0, lower.entries, below + j)
        for j in range(own, beyond, WIDTH):
            add_product(row, j, 1.0, 0, upper.entries, above + j)
        leaving = lost[i]
        for k in range(first, i):
            rate = row[k]
            lower.entries[below + k] = rate
            if rate > 0:
                leaving += rate * lost[k]
                shift = upper.first[k] - upper.starts[k]
                for place in range(upper.starts[k], upper.starts[k + 1], WIDTH):
                    add_product(row, place + shift, rate, 0, upper.entries, place)
        pivot = leaving
        for j in range(i + 1, beyond):
            pivot += row[j]
        if i < pivots.size - 1:
            pivot = max(pivot, _LEAST_PIVOT)
        scale = 1 / pivot if pivot > 0 else 0.0
        pivots[i], lost[i] = pivot, leaving * scale
        for j in range(np.uint64(i + 1), np.uint64(beyond)):
            upper.entries[np.uint64(above) + j] = row[j] * scale
        for j in range(np.uint64(first), np.uint64(beyond)):
            row[j] = 0.0


@kernel
def _solve(lower: Rows, upper: Rows, pivots: Floats, x: Floats) -> None:
    for i in range(pivots.size):
        value, shift = x[i], upper.first[i] - upper.starts[i]
        for place in range(upper.starts[i], upper.starts[i + 1], WIDTH):
            add_product(x, place + shift, value, 0, upper.entries, place)
    for i in range(pivots.size - 1, -1, -1):
        value, shift = x[i] / pivots[i] if pivots[i] > 0 else 0.0, lower.first[i] - lower.starts[i]
        for place in range(lower.starts[i], lower.starts[i + 1], WIDTH):
            add_product(x, place + shift, value, 0, lower.entries, place)
    for i in range(pivots.size):
        x[i] = x[i] / pivots[i] if pivots[i] > 0 else 0.0


@kernel
def _stationary(lower: Rows, pivots: Floats, x: Floats, scales: Floats) -> None:
    """State i gets x[i] * 2^scales[i]: a valley may be deeper than a float can hold."""
    scale, lowest = 0, pivots.size - 1
    x[lowest] = 1.0
    for i in range(pivots.size - 1, -1, -1):
        pivot = pivots[i] if i < pivots.size - 1 else 1.0
        if not pivot / _RESCALE_ABOVE < x[i] < pivot * _RESCALE_ABOVE:
            largest = x[i] / pivot
            for j in range(lowest, i):
                largest = max(largest, x[j])
            if largest > _RESCALE_ABOVE or 0 < largest < 1 / _RESCALE_ABOVE:
                power = int(max(math.log2(largest), -1000.0))
                scale += power
                for j in range(lowest, i + 1):
                    x[j] *= 2.0**-power
        value, shift = x[i] / pivot, lower.first[i] - lower.starts[i]
        for place in range(lower.starts[i], lower.starts[i + 1], WIDTH):
            add_product(x, place + shift, value, 0, lower.entries, place)
        x[i], scales[i], lowest = value, scale, min(lowest, lower.first[i])
