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

from rxnlang.analysis.fitting.sums import log_of, log_sums
from rxnlang.analysis.fitting.transitions import Positions, Transitions, Weights, too_large
from rxnlang.network.errors import UnsupportedError
from rxnlang.network.network import Network
from rxnlang.runtime.compiling import kernel
from rxnlang.runtime.interpreter import Floats
from rxnlang.solvers.cme.banded import Envelope
from rxnlang.solvers.cme.bounds import States

_MAX_ENTRIES = 10**8
_WORK_PER_CALL = 1e8
_LEAST_PIVOT = 1e-250
_LARGEST_LOG = 500.0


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
        entries = np.bincount(band.cells, weights.rates, band.entries + 1).astype(float, copy=False)
        pivots, logs = np.empty((2, band.members.size))
        for start, stop in band.stretches:
            _eliminate(band.shape, entries, pivots, start, stop)
        _balance(band.shape, entries, pivots, logs)
        vector = np.full(sum(self._moves.states.shape), -np.inf)
        vector[band.members] = logs

        def back(pulls: Floats) -> Floats:
            own, gains = pulls[band.members], np.zeros(entries.size)
            _unbalance(band.shape, entries, pivots, logs, own, gains)
            for start, stop in reversed(band.stretches):
                _uneliminate(band.shape, entries, pivots, own, gains, start, stop)
            return gains[band.cells]

        return vector, back

    def beyond(self, weights: Weights, vector: Floats) -> Floats:
        """The log of the mass past the box along each species, for a tail on the box's own scale."""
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
def _balance(shape: Positions, entries: Floats, pivots: Floats, logs: Floats) -> None:
    """From the last state down, each holds what flows in from later ones over its pivot."""
    logs[-1] = largest = 0.0
    for k in range(logs.size - 2, -1, -1):
        top, inflow = -math.inf, 0.0
        for i in range(k + 1, shape[k, 3] + 1):
            rate = entries[shape[i, 2] + k] if shape[i, 0] <= k else 0.0
            if rate > 0 and logs[i] > top:
                top, inflow = logs[i], rate + (inflow * math.exp(top - logs[i]) if inflow else 0.0)
            elif rate > 0 and inflow:
                inflow += rate * math.exp(logs[i] - top)
        logs[k] = top + math.log(inflow / pivots[k])
        largest = max(largest, logs[k])
    total = 0.0
    for k in range(logs.size):
        total += math.exp(logs[k] - largest)
    for k in range(logs.size):
        logs[k] -= largest + math.log(total)


@kernel
def _unbalance(
    shape: Positions, entries: Floats, pivots: Floats, logs: Floats, pulls: Floats, gains: Floats
) -> None:
    total = 0.0
    for i in range(logs.size):
        total += pulls[i]
    for i in range(logs.size):
        base = shape[i, 2]
        pulls[i] -= total * math.exp(logs[i])
        for k in range(shape[i, 0], i):
            if entries[base + k] > 0 and pulls[k] != 0:
                ratio = math.exp(min(logs[i] - logs[k], _LARGEST_LOG))
                gains[base + k] = pulls[k] * ratio / pivots[k]
                pulls[i] += gains[base + k] * entries[base + k]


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
            gains[j] = (gains[j] - shared) / pivots[i]
        for k in range(i - 1, shape[i, 0] - 1, -1):
            rate, other, onward = entries[base + k], shape[k, 2] - base, 0.0
            if rate > 0:
                for j in range(base + k + 1, base + shape[k, 1] + 1):
                    onward += gains[np.uint64(j)] * entries[np.uint64(j + other)]
                    gains[np.uint64(j + other)] += rate * gains[np.uint64(j)]
                gains[base + k] += onward
