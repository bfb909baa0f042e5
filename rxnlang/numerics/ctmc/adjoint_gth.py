"""The logs of a stationary distribution, and their adjoint, by running the elimination backwards.

The elimination is that of Grassmann, Taksar and Heyman (Operations Research 33:1107, 1985). It
never subtracts, so the farthest tail keeps its digits. The factors of `gth` are merged in panels,
which is faster but leaves too little to go backwards through.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rxnlang.kernels.compiling import inlined, kernel
from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.numerics.ctmc.gth import Envelope
from rxnlang.numerics.ctmc.log_sums import log_of
from rxnlang.support.arrays import Floats, Positions, States

# Kernels return to Python this often, so that Ctrl-C works.
_WORK_PER_CALL = 1e8
_LEAST_PIVOT = _LEAST_PROBABILITY = 1e-250
_RESCALE_ABOVE, _LARGEST_LOG = 1e30, 400.0


class Band(NamedTuple):
    """A matrix over some `members` of a chain's states, in their order of elimination.

    `shape` has, for each member, the first and last column of its row, the place of its column 0
    among the `entries`, and the last row that has its column. `cells` places each of the chain's
    transitions; one more entry takes those that do not join two members.
    """

    members: Positions
    shape: Positions
    cells: Positions
    entries: int
    stretches: list[tuple[int, int]]

    @classmethod
    def of(
        cls, members: Positions, sources: Positions, targets: Positions, states: States
    ) -> "Band":
        """`states` has each state's counts, which suggest a narrow order. Any target that is not
        one of them, such as -1, leaves its transition out."""
        size, position = members.size, np.full(len(states) + 1, -1, np.int32)
        position[members] = np.arange(size)
        tails, heads = position[sources], position[np.minimum(targets, len(states))]
        used = (tails >= 0) & (heads >= 0) & (tails != heads)
        envelope = Envelope(size, tails[used], heads[used], states[members])
        rows, columns = (envelope.rank[end[used]].astype(np.intp) for end in (tails, heads))
        first, last, lowest = np.tile(np.arange(size), (3, 1))
        np.minimum.at(first, rows, columns)
        np.maximum.at(last, rows, columns)
        np.maximum.at(lowest, first, np.arange(size))
        last, lowest = np.maximum.accumulate(last), np.maximum.accumulate(lowest)
        stops = np.cumsum(last - first + 1)
        bases = stops - last - 1
        cells = np.full(sources.size, stops[-1])
        cells[used] = bases[rows] + columns
        step = 1 + int(size * _WORK_PER_CALL / (8 * envelope.work + 1))
        stretches = [(i, min(i + step, size)) for i in range(0, size, step)]
        shape = np.column_stack([first, last, bases, lowest])
        return cls(members[envelope.order], shape, cells, int(stops[-1]), stretches)


def stationary_logs(band: Band, rates: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
    """The log-probabilities of members that all reach each other, and the pullback to the rates."""
    entries = sums(band.cells, rates, band.entries + 1)
    pivots, x, scales = np.empty((3, band.members.size))
    for start, stop in band.stretches:
        _eliminate(band.shape, entries, pivots, start, stop)
    _balance(band.shape, entries, pivots, x, scales)

    def pullback(cotangent: Floats) -> Floats:
        own, by_entries = cotangent.copy(), np.zeros(entries.size)
        _balance_adjoint(band.shape, entries, pivots, x, scales, own, by_entries)
        for start, stop in reversed(band.stretches):
            _eliminate_adjoint(band.shape, entries, pivots, own, by_entries, start, stop)
        return by_entries[band.cells]

    return log_of(x) + scales, pullback


@kernel
def _eliminate(shape: Positions, entries: Floats, pivots: Floats, start: int, stop: int) -> None:
    """Leave in each row the rates to earlier states, and the probabilities of later ones."""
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
def _balance_adjoint(
    shape: Positions,
    entries: Floats,
    pivots: Floats,
    x: Floats,
    scales: Floats,
    cotangent: Floats,
    by_entries: Floats,
) -> None:
    total = weight = 0.0
    for i in range(x.size):
        total += cotangent[i]
    for i in range(x.size):
        if i == 0 or scales[i] != scales[i - 1]:
            weight = total * math.exp(scales[i])
        base, own = shape[i, 2], cotangent[i] - weight * x[i]
        for k in range(shape[i, 0], i):
            if entries[base + k] > 0 and cotangent[k] != 0:
                by_entry = cotangent[k] * x[i] / (x[k] * pivots[k])
                if scales[i] != scales[k]:
                    by_entry *= math.exp(min(scales[i] - scales[k], _LARGEST_LOG))
                by_entries[base + k] = by_entry
                own += by_entry * entries[base + k]
        cotangent[i] = own


@kernel(fastmath={"reassoc"})
def _eliminate_adjoint(
    shape: Positions,
    entries: Floats,
    pivots: Floats,
    cotangent: Floats,
    by_entries: Floats,
    start: int,
    stop: int,
) -> None:
    """Turn the derivatives by the factors into those by the rates."""
    for i in range(stop - 1, start - 1, -1):
        base, shared = shape[i, 2], cotangent[i]
        for j in range(base + i + 1, base + shape[i, 1] + 1):
            shared += by_entries[j] * entries[j]
        for j in range(base + i + 1, base + shape[i, 1] + 1):
            # The derivative by a probability that has all but underflowed would overflow.
            is_held = entries[j] > _LEAST_PROBABILITY
            by_entries[j] = (by_entries[j] - shared) / pivots[i] if is_held else 0.0
        for k in range(i - 1, shape[i, 0] - 1, -1):
            rate, other, onward = entries[base + k], shape[k, 2] - base, 0.0
            if rate > 0:
                for j in range(base + k + 1, base + shape[k, 1] + 1):
                    onward += by_entries[np.uint64(j)] * entries[np.uint64(j + other)]
                    by_entries[np.uint64(j + other)] += rate * by_entries[np.uint64(j)]
                by_entries[base + k] += onward
