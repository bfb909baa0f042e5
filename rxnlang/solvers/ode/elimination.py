"""Sparse LU factors of I - shift * J, in a pattern that is laid out once for each model.

There is no pivoting: a poor pivot only stops Newton's method from converging, and the shorter step
that follows brings the matrix nearer to I.
"""

from typing import NamedTuple

import numpy as np
from numba import float64, types, uint32

from rxnlang.kernels.compiling import kernel
from rxnlang.kernels.interpreter import Code
from rxnlang.solvers.ode.sums import Positions
from rxnlang.support.arrays import Floats

# Complete factors are not sought for more unknowns, nor kept if they take more multiplications.
MOST_UNKNOWNS = 2000
_MOST_WORK = 1e6

FACTORS = types.Tuple([*[uint32[::1]] * 6, float64[::1], float64[::1]])


class Matrix(NamedTuple):
    """Slope `sources[k]` is added to J at `rows[k]`, `columns[k]`."""

    size: int
    rows: Positions
    columns: Positions
    sources: Positions


class Layout(NamedTuple):
    """Compressed rows, each sorted by the `order` of elimination. Slope `sources[k]` goes to the
    entry `places[k]`."""

    order: Code
    first: Code
    diagonal: Code
    columns: Code
    places: Code
    sources: Code

    def blank_factors(self) -> "Factors":
        return (*self, np.empty(len(self.columns)), np.zeros(len(self.order)))


# A layout, its entries, and room for one row.
Factors = tuple[Code, Code, Code, Code, Code, Code, Floats, Floats]


def complete_layout(matrix: Matrix) -> Layout | None:
    """With room for all that fills in under Markowitz's order, or None if that is too much."""
    size = matrix.size
    if size > MOST_UNKNOWNS:
        return None
    filled = np.eye(size, dtype=np.bool_)
    filled[matrix.rows, matrix.columns] = True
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
    return _layout(matrix, order, *filled.nonzero())


def incomplete_layout(matrix: Matrix) -> Layout:
    """With no room but that of J, which must hold each place once and all of its diagonal.

    The least connected unknowns go first, which loses the least.
    """
    degrees = np.bincount(matrix.rows) + np.bincount(matrix.columns)
    return _layout(matrix, np.argsort(degrees, kind="stable"), matrix.rows, matrix.columns)


def _layout(matrix: Matrix, order: Positions, rows: Positions, columns: Positions) -> Layout:
    size, rank = matrix.size, np.argsort(order)
    keys = np.sort(rows * size + rank[columns])
    parts = (
        order,
        np.searchsorted(keys, np.arange(size + 1) * size),
        np.searchsorted(keys, np.arange(size) * size + rank),
        order[keys % max(size, 1)],
        np.searchsorted(keys, matrix.rows * size + rank[matrix.columns]),
        matrix.sources,
    )
    return Layout(*(part.astype(np.uint32) for part in parts))


@kernel
def factorise(factors: Factors, slopes: Floats, shift: float) -> int:
    """It leaves reciprocals on the diagonal, and drops whatever the layout has no room for."""
    order, first, diagonal, columns, places, sources, entries, spread = factors
    for k in range(entries.size):
        entries[k] = 0.0
    for k in range(places.size):
        entries[places[k]] -= shift * slopes[sources[k]]
    for row in order:
        for k in range(first[row], first[row + 1]):
            spread[columns[k]] = entries[k]
        spread[row] += 1.0
        for k in range(first[row], diagonal[row]):
            pivot = columns[k]
            share = spread[pivot] = spread[pivot] * entries[diagonal[pivot]]
            for above in range(diagonal[pivot] + 1, first[pivot + 1]):
                spread[columns[np.uint64(above)]] -= share * entries[np.uint64(above)]
        spread[row] = 1.0 / spread[row]
        for k in range(first[row], first[row + 1]):
            entries[k] = spread[columns[k]]
    return order.size


@kernel
def substitute(factors: Factors, x: Floats) -> int:
    """Replace a right side by its solution."""
    order, first, diagonal, columns, _, _, entries, _ = factors
    for row in order:
        total = x[row]
        for k in range(first[row], diagonal[row]):
            total -= entries[np.uint64(k)] * x[columns[np.uint64(k)]]
        x[row] = total
    for turn in range(order.size - 1, -1, -1):
        row = order[turn]
        total = x[row]
        for k in range(diagonal[row] + 1, first[row + 1]):
            total -= entries[np.uint64(k)] * x[columns[np.uint64(k)]]
        x[row] = total * entries[diagonal[row]]
    return order.size
