"""The stationary distribution in logs, and its gradient by running the elimination backwards.

The elimination is that of Grassmann, Taksar and Heyman (Operations Research 33:1107, 1985), in the
master equation's order of states. It never subtracts, so the farthest tail keeps its digits. The
master equation's own factors are merged in panels, which leaves too little to go backwards through.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.inference.likelihoods.sums import Positions, log_of, log_sums, tally
from rxnlang.inference.likelihoods.transitions import Transitions, Weights, too_large
from rxnlang.kernels.compiling import inlined, kernel
from rxnlang.network.network import Network
from rxnlang.numerics.ctmc.gth import Envelope
from rxnlang.support.arrays import Floats, States
from rxnlang.support.errors import UnsupportedError

_MAX_ENTRIES = 10**8
_WORK_PER_CALL = 1e8
_LEAST_PIVOT = _LEAST_CHANCE = 1e-250
_RESCALE_ABOVE, _LARGEST_LOG = 1e30, 400.0


class _Band(NamedTuple):
    """The states that are never left, as `members`, and the transitions among them.

    `shape` has, for each member, the first and last column of its row, the place of its column 0
    among the entries, and the last row that has its column. `cells` places each transition; a
    spare last entry takes those that leave the box or play no part.
    """

    reached: NDArray[np.bool_]
    members: Positions
    shape: Positions
    cells: Positions
    entries: int
    stretches: list[tuple[int, int]]


class Steady:
    """Moves out of the box are blocked, and each sink gets an estimate of the mass beyond."""

    def __init__(
        self,
        moves: Transitions,
        targets: Positions,
        starts: Positions,
        network: Network,
        high: States,
    ) -> None:
        self._moves, self._targets, self._starts = moves, targets, starts
        self._network, self._high = network, high
        self._exits = np.flatnonzero(moves.overflows >= 0)
        self._band = lru_cache(maxsize=2)(self._arrange)

    def solve(self, weights: Weights) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The vector, and a function from the pulls on it to the slopes by the rates."""
        band = self._band((weights.rates > 0).tobytes())
        if weights.faults.size:
            self._moves.require_sound(weights, band.reached)
        entries = tally(band.cells, weights.rates, band.entries + 1)
        pivots, x, scales = np.empty((3, band.members.size))
        for start, stop in band.stretches:
            _eliminate(band.shape, entries, pivots, start, stop)
        _balance(band.shape, entries, pivots, x, scales)
        vector = np.full(sum(self._moves.states.shape), -np.inf)
        vector[band.members] = log_of(x) + scales

        def back(pulls: Floats) -> Floats:
            own, gains = pulls[band.members], np.zeros(entries.size)
            _unbalance(band.shape, entries, pivots, x, scales, own, gains)
            for start, stop in reversed(band.stretches):
                _uneliminate(band.shape, entries, pivots, own, gains, start, stop)
            return gains[band.cells]

        return vector, back

    def beyond(self, weights: Weights, vector: Floats) -> Floats:
        """The log of the mass past the box along each species, if its tail is as long again."""
        exits = self._exits[weights.rates[self._exits] > 0]
        terms = vector[self._moves.sources[exits]]
        if weights.shares is not None:
            terms += log_of(weights.shares[exits])
        logs, _ = log_sums(self._moves.overflows[exits], terms, self._high.size)
        return logs + np.log(4 + self._high)

    def _arrange(self, pattern: bytes) -> _Band:
        sources, size = self._moves.sources, len(self._moves.states)
        used = np.frombuffer(pattern, bool) & (self._targets < size) & (self._targets != sources)
        reached, closed = _classes(size, sources[used], self._targets[used], self._starts)
        used &= closed[sources]
        position, members = np.cumsum(closed, dtype=np.int32) - 1, np.flatnonzero(closed)
        ends = position[sources[used]], position[self._targets[used]]
        envelope = Envelope(members.size, *ends, self._moves.states[members])
        rows, columns = (envelope.rank[end].astype(np.intp) for end in ends)
        first, last, lowest = np.tile(np.arange(members.size), (3, 1))
        np.minimum.at(first, rows, columns)
        np.maximum.at(last, rows, columns)
        np.maximum.at(lowest, first, np.arange(members.size))
        last, lowest = np.maximum.accumulate(last), np.maximum.accumulate(lowest)
        stops = np.cumsum(last - first + 1)
        if stops[-1] > _MAX_ENTRIES:
            raise too_large(self._network, self._high)
        bases = stops - last - 1
        cells = np.full(sources.size, stops[-1])
        cells[used] = bases[rows] + columns
        step = 1 + int(members.size * _WORK_PER_CALL / (8 * envelope.work + 1))
        stretches = [(i, min(i + step, members.size)) for i in range(0, members.size, step)]
        shape = np.column_stack([first, last, bases, lowest])
        return _Band(reached, members[envelope.order], shape, cells, int(stops[-1]), stretches)


def _classes(
    size: int, sources: Positions, targets: Positions, starts: Positions
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which states the starts lead to, and which of them are never left."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order, connected_components

    # One more state leads to all the starts.
    sources, targets = np.append(sources, np.full(starts.size, size)), np.append(targets, starts)
    graph = csr_array((np.ones(sources.size), (sources, targets)), (size + 1, size + 1))
    reached = np.zeros(size + 1, bool)
    reached[breadth_first_order(graph, size, return_predecessors=False)] = True
    count, labels = connected_components(graph, connection="strong")
    is_closed = np.ones(count, bool)
    is_closed[labels[sources[labels[sources] != labels[targets]]]] = False
    closed = is_closed[labels] & reached
    if np.ptp(labels[closed]):
        raise UnsupportedError(
            "the likelihood does not take a steady state that is a mixture of separate ends",
            "Give the cells' times, with a late one for cells that have settled.",
        )
    return reached[:size], closed[:size]


@kernel
def _eliminate(shape: Positions, entries: Floats, pivots: Floats, start: int, stop: int) -> None:
    """Leave in each row the rates to earlier states, and the chances of later ones coming next."""
    for i in range(start, stop):
        base = shape[i, 2]
        for k in range(shape[i, 0], i):
            rate, other = entries[base + k], shape[k, 2] - base
            if rate > 0:
                for j in range(base + k + 1, base + shape[k, 1] + 1):
                    entries[np.uint64(j)] += rate * entries[np.uint64(j + other)]
        pivot = 0.0
        for j in range(base + i + 1, base + shape[i, 1] + 1):
            pivot += entries[j]
        pivots[i] = pivot = max(pivot, _LEAST_PIVOT)
        for j in range(base + i + 1, base + shape[i, 1] + 1):
            entries[j] /= pivot


@kernel
def _balance(shape: Positions, entries: Floats, pivots: Floats, x: Floats, scales: Floats) -> None:
    """From the last state down, each holds what flows in from later ones over its pivot.

    Its probability is x*exp(scale). Neighbours nearly always share a scale, which saves the exps.
    """
    x[-1], scales[-1], total, largest = 1.0, 0.0, 1.0, 0.0
    for k in range(x.size - 2, -1, -1):
        scale, inflow = -math.inf, 0.0
        for i in range(k + 1, shape[k, 3] + 1):
            flow = entries[shape[i, 2] + k] * x[i] if shape[i, 0] <= k else 0.0
            if flow > 0:
                scale, inflow = _add_scaled(scale, inflow, scales[i], flow)
        x[k], scales[k] = inflow / pivots[k], scale
        if x[k] > 0 and not 1 / _RESCALE_ABOVE < x[k] < _RESCALE_ABOVE:
            x[k], scales[k] = 1.0, scale + math.log(x[k])
        if x[k] > 0:
            largest, total = _add_scaled(largest, total, scales[k], x[k])
    largest += math.log(total)
    for k in range(x.size):
        scales[k] -= largest


@inlined
def _add_scaled(
    scale: float, value: float, other_scale: float, other: float
) -> tuple[float, float]:
    if scale == other_scale or value == 0:
        return other_scale, value + other
    top = max(scale, other_scale)
    return top, value * math.exp(scale - top) + other * math.exp(other_scale - top)


@kernel
def _unbalance(
    shape: Positions,
    entries: Floats,
    pivots: Floats,
    x: Floats,
    scales: Floats,
    pulls: Floats,
    gains: Floats,
) -> None:
    total = weight = 0.0
    for i in range(x.size):
        total += pulls[i]
    for i in range(x.size):
        if i == 0 or scales[i] != scales[i - 1]:
            weight = total * math.exp(scales[i])
        base, pull = shape[i, 2], pulls[i] - weight * x[i]
        for k in range(shape[i, 0], i):
            if entries[base + k] > 0 and pulls[k] != 0:
                gain = pulls[k] * x[i] / (x[k] * pivots[k])
                if scales[i] != scales[k]:
                    gain *= math.exp(min(scales[i] - scales[k], _LARGEST_LOG))
                gains[base + k] = gain
                pull += gain * entries[base + k]
        pulls[i] = pull


@kernel(fastmath={"reassoc"})
def _uneliminate(
    shape: Positions,
    entries: Floats,
    pivots: Floats,
    pulls: Floats,
    gains: Floats,
    start: int,
    stop: int,
) -> None:
    """Turn the slopes by the factors into slopes by the rates."""
    for i in range(stop - 1, start - 1, -1):
        base, shared = shape[i, 2], pulls[i]
        for j in range(base + i + 1, base + shape[i, 1] + 1):
            shared += gains[j] * entries[j]
        for j in range(base + i + 1, base + shape[i, 1] + 1):
            # The slope by a chance that has all but underflowed would overflow.
            gains[j] = (gains[j] - shared) / pivots[i] if entries[j] > _LEAST_CHANCE else 0.0
        for k in range(i - 1, shape[i, 0] - 1, -1):
            rate, other, onward = entries[base + k], shape[k, 2] - base, 0.0
            if rate > 0:
                for j in range(base + k + 1, base + shape[k, 1] + 1):
                    onward += gains[np.uint64(j)] * entries[np.uint64(j + other)]
                    gains[np.uint64(j + other)] += rate * gains[np.uint64(j)]
                gains[base + k] += onward
