"""Sparse LU factors of I - shift * J, in a pattern that is laid out once for many matrices.

There is no pivoting: a poor pivot only stops Newton's method from converging, and the shorter step
that follows brings the matrix nearer to I.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.kernels.compiling import kernel
from rxnlang.numerics.double_double import add, divide, multiply, subtract_product
from rxnlang.support.arrays import Floats, Positions

# Unsigned, which spares numba's test for a negative index at every use.
Unsigned = NDArray[np.uint32]

# Complete factors are not sought for more unknowns, nor kept if they take more multiplications.
MOST_UNKNOWNS = 2000
_MOST_WORK = 1e6


class Pattern(NamedTuple):
    """Value `sources[k]` is added to J at `rows[k]`, `columns[k]`."""

    size: int
    rows: Positions
    columns: Positions
    sources: Positions


class Elimination(NamedTuple):
    """Row i is the entries `first[i]:end[i]`. Value `sources[k]` goes to the entry `places[k]`.

    The rows, and the entries of each, lie in the `order` of elimination, so that a solution reads
    its memory in sequence.
    """

    order: Unsigned
    first: Unsigned
    diagonal: Unsigned
    end: Unsigned
    columns: Unsigned
    places: Unsigned
    sources: Unsigned


class Factors(NamedTuple):
    """`entries` and the scratch `row` have a second row, for the low parts of double-doubles."""

    elimination: Elimination
    entries: Floats
    row: Floats


def blank_factors(elimination: Elimination) -> Factors:
    entries, size = len(elimination.columns), len(elimination.order)
    return Factors(elimination, np.empty((2, entries)), np.zeros((2, size)))


def complete_elimination(pattern: Pattern) -> Elimination | None:
    """With room for all that fills in under Markowitz's order, or None if that is too much."""
    size = pattern.size
    if size > MOST_UNKNOWNS:
        return None
    filled = np.eye(size, dtype=np.bool_)
    filled[pattern.rows, pattern.columns] = True
    in_row, in_column = filled.sum(1) - 1, filled.sum(0) - 1
    is_left, order, work = np.ones(size, np.bool_), np.empty(size, np.int64), 0
    for turn in range(size):
        pivot = order[turn] = np.where(is_left, in_row * in_column, size**2).argmin()
        is_left[pivot] = False
        (rows,), (columns,) = (
            (filled[:, pivot] & is_left).nonzero(),
            (filled[pivot] & is_left).nonzero(),
        )
        work += len(rows) * len(columns)
        if work > _MOST_WORK:
            return None
        is_new = ~filled[rows[:, None], columns]
        filled[rows[:, None], columns] = True
        in_row[rows] += is_new.sum(1) - 1
        in_column[columns] += is_new.sum(0) - 1
    return _elimination(pattern, order, *filled.nonzero())


def incomplete_elimination(pattern: Pattern) -> Elimination:
    """With no room but that of J, which must hold each place once and all of its diagonal.

    The least connected unknowns go first, which loses the least.
    """
    degrees = np.bincount(pattern.rows) + np.bincount(pattern.columns)
    return _elimination(pattern, np.argsort(degrees, kind="stable"), pattern.rows, pattern.columns)


def _elimination(
    pattern: Pattern, order: Positions, rows: Positions, columns: Positions
) -> Elimination:
    size, rank = pattern.size, np.argsort(order)
    keys = np.sort(rank[rows] * size + rank[columns])
    parts = (
        order,
        np.searchsorted(keys, rank * size),
        np.searchsorted(keys, rank * size + rank),
        np.searchsorted(keys, (rank + 1) * size),
        order[keys % max(size, 1)],
        np.searchsorted(keys, rank[pattern.rows] * size + rank[pattern.columns]),
        pattern.sources,
    )
    return Elimination(*(part.astype(np.uint32) for part in parts))


@kernel
def factorise(factors: Factors, values: Floats, shift: float) -> float:
    """It leaves reciprocals on the diagonal, and drops whatever the pattern has no room for.

    It gives the most by which a pivot has cancelled, which is what rounding errors grow by.
    """
    order, first, diagonal, end, columns, places, sources = factors.elimination
    entries, spread, cancellation = factors.entries[0], factors.row[0], 1.0
    for k in range(entries.size):
        entries[k] = 0.0
    for k in range(places.size):
        entries[places[k]] -= shift * values[sources[k]]
    for row in order:
        for k in range(first[row], end[row]):
            spread[columns[k]] = entries[k]
        spread[row] += 1.0
        for k in range(first[row], diagonal[row]):
            pivot = columns[k]
            share = spread[pivot] = spread[pivot] * entries[diagonal[pivot]]
            for above in range(diagonal[pivot] + 1, end[pivot]):
                spread[columns[np.uint64(above)]] -= share * entries[np.uint64(above)]
        spread[row] = 1.0 / spread[row]
        # A pivot under 1 comes of growth, and is no sign of rounding.
        cancellation = max(cancellation, abs(entries[diagonal[row]]) * min(abs(spread[row]), 1.0))
        for k in range(first[row], end[row]):
            entries[k] = spread[columns[k]]
    return cancellation


@kernel
def substitute(factors: Factors, x: Floats) -> int:
    """Replace a right side by its solution."""
    order, first, diagonal, end, columns, _, _ = factors.elimination
    entries = factors.entries[0]
    for row in order:
        total = x[row]
        for k in range(first[row], diagonal[row]):
            total -= entries[np.uint64(k)] * x[columns[np.uint64(k)]]
        x[row] = total
    for turn in range(order.size - 1, -1, -1):
        row = order[turn]
        total = x[row]
        for k in range(diagonal[row] + 1, end[row]):
            total -= entries[np.uint64(k)] * x[columns[np.uint64(k)]]
        x[row] = total * entries[diagonal[row]]
    return order.size


@kernel
def factorise_precisely(factors: Factors, values: Floats, lows: Floats, shift: float) -> int:
    """`factorise` in double-doubles, of which `lows` has the low parts."""
    order, first, diagonal, end, columns, places, sources = factors.elimination
    entries, spread = factors.entries, factors.row
    for k in range(columns.size):
        entries[0, k] = entries[1, k] = 0.0
    for k in range(places.size):
        at, value = places[k], (values[sources[k]], lows[sources[k]])
        held = entries[0, at], entries[1, at]
        entries[0, at], entries[1, at] = subtract_product(held, (shift, 0.0), value)
    for row in order:
        for k in range(first[row], end[row]):
            spread[0, columns[k]], spread[1, columns[k]] = entries[0, k], entries[1, k]
        for k in range(first[row], diagonal[row]):
            pivot, at = columns[k], diagonal[columns[k]]
            share = multiply((spread[0, pivot], spread[1, pivot]), (entries[0, at], entries[1, at]))
            spread[0, pivot], spread[1, pivot] = share
            for above in range(at + 1, end[pivot]):
                j, value = columns[above], (entries[0, above], entries[1, above])
                held = spread[0, j], spread[1, j]
                spread[0, j], spread[1, j] = subtract_product(held, share, value)
        held = add((spread[0, row], spread[1, row]), (1.0, 0.0))
        spread[0, row], spread[1, row] = divide((1.0, 0.0), held)
        for k in range(first[row], end[row]):
            entries[0, k], entries[1, k] = spread[0, columns[k]], spread[1, columns[k]]
    return order.size


@kernel
def substitute_precisely(factors: Factors, x: Floats, lows: Floats) -> int:
    """`substitute` in double-doubles."""
    order, first, diagonal, end, columns, _, _ = factors.elimination
    entries = factors.entries
    for row in order:
        total = x[row], lows[row]
        for k in range(first[row], diagonal[row]):
            known = x[columns[k]], lows[columns[k]]
            total = subtract_product(total, (entries[0, k], entries[1, k]), known)
        x[row], lows[row] = total
    for turn in range(order.size - 1, -1, -1):
        row = order[turn]
        total, at = (x[row], lows[row]), diagonal[row]
        for k in range(at + 1, end[row]):
            known = x[columns[k]], lows[columns[k]]
            total = subtract_product(total, (entries[0, k], entries[1, k]), known)
        x[row], lows[row] = multiply(total, (entries[0, at], entries[1, at]))
    return order.size
