"""The kernels of banded elimination. Rows go in panels of WIDTH, which share their columns.

In its own block a row of `upper` has the probability of each later state of the panel coming next.
In the other blocks it has that of each state being the first beyond the panel, so that a whole
panel is eliminated at once. A row of `lower` has the rates to earlier states.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.kernels.compiling import helper, kernel
from rxnlang.numerics.ctmc.blocks import WIDTH, add_multiple, add_rows
from rxnlang.support.arrays import Floats, Indices

Offsets = NDArray[np.int64]

# A way out that underflows must stay a way out.
_LEAST_PIVOT = 1e-250
# Far enough from overflow that one more row cannot reach it.
_RESCALE_ABOVE = 1e30


class Rows(NamedTuple):
    """Row i has the columns from `first[i]` at `entries[starts[i]:starts[i + 1]]`."""

    first: Offsets
    starts: Offsets
    entries: Floats


@kernel
def fill(
    rank: Indices, sources: Indices, targets: Indices, rates: Floats, lower: Rows, upper: Rows
) -> None:
    for transition in range(sources.size):
        row, column = rank[sources[transition]], rank[targets[transition]]
        if column < row:
            lower.entries[lower.starts[row] + column - lower.first[row]] += rates[transition]
        else:
            upper.entries[upper.starts[row] + column - upper.first[row]] += rates[transition]


@helper
def _add_row(x: Floats, factor: float, rows: Rows, i: int) -> None:
    shift = rows.first[i] - rows.starts[i]
    for place in range(rows.starts[i], rows.starts[i + 1], WIDTH):
        add_multiple(x, place + shift, factor, rows.entries, place)


@helper
def _pass_on(x: Floats, upper: Rows, panel: int) -> None:
    """Carry what x has in a whole panel on to the states beyond it."""
    start = upper.starts[panel]
    length = upper.starts[panel + 1] - start
    for offset in range(WIDTH, length, WIDTH):
        add_rows(x, panel + offset, x, panel, upper.entries, start + offset, length)


@helper
def _pass_within(x: Floats, upper: Rows, panel: int, stop: int) -> None:
    for k in range(panel, stop - 1):
        add_multiple(x, panel, x[k], upper.entries, upper.starts[k])


@helper
def _close_panel(upper: Rows, lost: Floats, panel: int) -> None:
    entries, length = upper.entries, upper.starts[panel + 1] - upper.starts[panel]
    for k in range(WIDTH - 2, -1, -1):
        start = upper.starts[panel + k]
        for later in range(k + 1, WIDTH):
            lost[panel + k] += entries[start + later] * lost[panel + later]
        for offset in range(WIDTH, length, WIDTH):
            add_rows(
                entries,
                start + offset,
                entries,
                start,
                entries,
                start - k * length + offset,
                length,
            )


@kernel
def eliminate(
    lower: Rows, upper: Rows, lost: Floats, pivots: Floats, row: Floats, start: int, stop: int
) -> None:
    """Rows start..stop-1. `lost` turns from a rate of being killed into a probability."""
    for i in range(start, stop):
        first, own = lower.first[i], upper.first[i]
        below, above = lower.starts[i] - first, upper.starts[i] - own
        beyond = upper.starts[i + 1] - above
        _add_row(row, 1.0, lower, i)
        _add_row(row, 1.0, upper, i)
        for panel in range(first, own, WIDTH):
            _pass_on(row, upper, panel)
        for k in range(own, i):
            _add_row(row, row[k], upper, k)
        leaving = lost[i] + _copy_out(row[first:i], lower.entries[below + first :], lost[first:])
        pivot = leaving + _total(row[i + 1 : beyond])
        if i < pivots.size - 1:
            pivot = max(pivot, _LEAST_PIVOT)
        scale = 1 / pivot if pivot > 0 else 0.0
        pivots[i], lost[i], row[i] = pivot, leaving * scale, 0.0
        _move_out(row[i + 1 : beyond], upper.entries[above + i + 1 :], scale)
        if i == own + WIDTH - 1:
            _close_panel(upper, lost, own)


@kernel(fastmath={"reassoc"})
def _copy_out(rates: Floats, into: Floats, lost: Floats) -> float:
    leaving = 0.0
    for k in range(rates.size):
        leaving += rates[k] * lost[k]
        into[k], rates[k] = rates[k], 0.0
    return leaving


@kernel(fastmath={"reassoc"})
def _total(rates: Floats) -> float:
    total = 0.0
    for k in range(rates.size):
        total += rates[k]
    return total


@helper
def _move_out(rates: Floats, into: Floats, scale: float) -> None:
    for k in range(rates.size):
        into[k], rates[k] = rates[k] * scale, 0.0


@kernel
def solve(lower: Rows, upper: Rows, pivots: Floats, x: Floats) -> None:
    for panel in range(0, pivots.size, WIDTH):
        _pass_on(x, upper, panel)
    for panel in range(x.size - WIDTH, -1, -WIDTH):
        stop = min(panel + WIDTH, pivots.size)
        _pass_within(x, upper, panel, stop)
        for i in range(stop - 1, panel - 1, -1):
            _add_row(x, x[i] / pivots[i] if pivots[i] > 0 else 0.0, lower, i)
    for i in range(pivots.size):
        x[i] = x[i] / pivots[i] if pivots[i] > 0 else 0.0


@kernel
def balance(lower: Rows, upper: Rows, pivots: Floats, x: Floats, scales: Floats) -> None:
    """State i gets x[i] * 2^scales[i]: a valley may be deeper than a float can hold."""
    scale, lowest = 0, pivots.size - 1
    x[lowest] = 1.0
    for i in range(pivots.size - 1, -1, -1):
        pivot = pivots[i] if i < pivots.size - 1 else 1.0
        if i % WIDTH == WIDTH - 1:
            _pass_within(x, upper, i + 1 - WIDTH, i + 1)
        if not pivot / _RESCALE_ABOVE < x[i] < pivot * _RESCALE_ABOVE:
            largest = x[i] / pivot
            for j in range(lowest, i):
                largest = max(largest, x[j])
            if largest > _RESCALE_ABOVE or 0 < largest < 1 / _RESCALE_ABOVE:
                power = int(max(math.log2(largest), -1000.0))
                scale += power
                for j in range(lowest, i + 1):
                    x[j] *= 2.0**-power
        value = x[i] / pivot
        _add_row(x, value, lower, i)
        x[i], scales[i], lowest = value, scale, min(lowest, lower.first[i])
