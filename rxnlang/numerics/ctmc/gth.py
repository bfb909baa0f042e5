"""Gaussian elimination for Markov chains that never subtracts, and so keeps every tail's digits.

Grassmann, Taksar and Heyman, Operations Research 33:1107 (1985). Each row is stored from its first
to its last entry, in whole blocks.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.kernels.compiling import kernel
from rxnlang.numerics.ctmc.arrays import extents_of, sorted_order
from rxnlang.numerics.ctmc.blocks import WIDTH, aligned_zeros, padded
from rxnlang.numerics.ctmc.gth_kernels import Offsets, Rows, balance, eliminate, fill, solve
from rxnlang.support.arrays import Floats, Indices, States

# Multiplications and additions in the time of one update of a state.
PRODUCTS_PER_UPDATE = 8.0
# A kernel returns after this much work, so that it can be interrupted.
_WORK_PER_CALL = 2e8
# Cuthill and McKee's order is tried only where it could repay its own work: in all, and per state.
_ORDERING_WORK, _ORDERING_WORK_PER_STATE = 1e6, 1000
# On states that fill this share of their box, it saves less than this factor.
_DENSE, _MOST_GAIN = 0.1, 4
# So few states are as quickly eliminated in any order.
_FEW_STATES = 64
# In products, the overhead of subtracting one row from another, and that of finishing a row.
_ROW_OPERATION, _ROW_OVERHEAD = 16, 800
# The work of a solve for each entry of the factors, and for each state.
_SOLVE_WORK_PER_ENTRY, _SOLVE_WORK_PER_STATE = 0.5, 15
# Powers of 2 beyond this are 0 or infinite in any case.
_WIDEST_POWER = 4000


class Envelope:
    """An order of the states that keeps the transitions near the diagonal, and what it costs.

    `work` is that of elimination, and `solve_work` that of one solve. The transitions hold no
    loops. Pass the `states` if they are counts; the graph alone gives a worse order. Little is
    spent on ordering where the work would in any case be more than is `affordable`.
    """

    def __init__(
        self,
        size: int,
        sources: Indices,
        targets: Indices,
        states: States | None = None,
        affordable: float = math.inf,
    ) -> None:
        self.size, self._sources, self._targets = size, sources, targets
        self.work = math.inf
        if states is not None and size:
            extents = extents_of(states)
            self._consider(sorted_order(states, np.argsort(-extents, kind="stable")))
            is_dense = size > _DENSE * np.prod(extents, dtype=np.float64)
            if is_dense and self.work > _MOST_GAIN * affordable:
                return
        elif size <= _FEW_STATES:
            self._consider(np.arange(size))
        if self.work > _ORDERING_WORK_PER_STATE * size + _ORDERING_WORK:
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
        own = rows // WIDTH * WIDTH
        last = np.maximum.accumulate(last).take(own + WIDTH - 1, mode="clip")
        beyond = (last // WIDTH + 1) * WIDTH
        row_work = np.append(0.0, np.cumsum(beyond - own + _ROW_OPERATION, dtype=np.float64))
        cumulative = np.cumsum(row_work[1:] - row_work[first] + _ROW_OVERHEAD) / PRODUCTS_PER_UPDATE
        work = float(cumulative[-1]) if self.size else 0.0
        if work < self.work:
            self.work, self.cumulative, self.order, self.rank = work, cumulative, order, rank
            first = first // WIDTH * WIDTH
            self.lower = first, np.append(0, np.cumsum(own + WIDTH - first))
            self.upper = own, np.append(0, np.cumsum(beyond - own))
            entries = float(self.lower[1][-1] + self.upper[1][-1])
            self.bytes = 8 * entries
            self.solve_work = _SOLVE_WORK_PER_ENTRY * entries + _SOLVE_WORK_PER_STATE * self.size

    def factor(self, rates: Floats, kill: Floats | None = None) -> "Banded":
        """Eliminate with these rates of the transitions, and each state's rate of leaving them."""
        lower, upper = (
            Rows(first, starts, aligned_zeros(int(starts[-1])))
            for first, starts in (self.lower, self.upper)
        )
        fill(self.rank, self._sources, self._targets, rates, lower, upper)
        lost = np.zeros(self.size) if kill is None else kill[self.order]
        pivots, row = np.empty(self.size), aligned_zeros(padded(self.size))
        stops = np.searchsorted(self.cumulative, np.arange(0, self.work, _WORK_PER_CALL)[1:])
        for start, stop in pairwise([0, *stops.tolist(), self.size]):
            eliminate(lower, upper, lost, pivots, row, start, stop)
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
        solve(self.lower, self.upper, self.pivots, x)
        return x.take(self.rank)

    def stationary(self) -> Floats:
        """The stationary distribution of an irreducible chain with no kill."""
        size = self.pivots.size
        x, scales = aligned_zeros(padded(size)), np.zeros(size)
        balance(self.lower, self.upper, self.pivots, x, scales)
        probabilities = x[:size]
        if scales.any():
            with np.errstate(divide="ignore"):
                scales -= (scales + np.log2(probabilities)).max().round()
            powers = scales.clip(-_WIDEST_POWER, _WIDEST_POWER).astype(np.int32)
            probabilities = np.ldexp(probabilities, powers)
        return (probabilities / probabilities.sum()).take(self.rank)


@kernel
def _reach(
    rank: Indices, sources: Indices, targets: Indices, first: Offsets, last: Offsets
) -> None:
    for transition in range(sources.size):
        row, column = rank[sources[transition]], rank[targets[transition]]
        first[row], last[row] = min(first[row], column), max(last[row], column)
