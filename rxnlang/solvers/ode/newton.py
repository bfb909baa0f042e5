"""Solves the Newton equations (I - c J) x = b of a large sparse system.

A complete LU of a rule-based network fills in, and then takes nearly all the time. Here a Krylov
method (Eisenstat, Elman and Schultz 1983) is preconditioned by an LU that keeps J's own pattern.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from rxnlang.runtime.compiling import kernel
from rxnlang.runtime.interpreter import Code, Floats
from rxnlang.solvers.ode.sums import Positions, SparseSums

Operator = Callable[[Floats], Floats]
# Takes b, and the error that the solver tolerates in each entry.
Solve = Callable[[Floats, Floats], Floats]
# Takes c.
Shifted = Callable[[float], Solve]

_MOST_DIRECTIONS = 60
# The root mean square of the residual, in units of the tolerance.
_RESIDUAL = 0.02


def krylov(multiply: Operator, precondition: Operator, b: Floats, scale: Floats) -> Floats | None:
    """None if it does not converge.

    Both residuals must be small: the preconditioned one can hide a slow mode, and the true one an
    error that flows from a loosely held species into a tightly held one.
    """
    residual, x = b / scale, np.zeros(len(b))
    enough = _RESIDUAL**2 * len(b)
    directions, images = np.empty((2, _MOST_DIRECTIONS, len(b)))
    for used in range(_MOST_DIRECTIONS):
        direction = precondition(residual * scale)
        if used and residual @ residual <= enough:
            remaining = direction / scale
            if remaining @ remaining <= enough:
                return x + direction
        image = multiply(direction) / scale
        if used:
            overlaps = images[:used] @ image
            image -= overlaps @ images[:used]
            direction = direction - overlaps @ directions[:used]
        length = (image @ image) ** 0.5
        if not 0 < length < np.inf:
            return None if residual.any() else x
        np.divide(direction, length, directions[used])
        np.divide(image, length, images[used])
        amount = images[used] @ residual
        x += amount * directions[used]
        residual -= amount * images[used]
    return None


class ShiftedSolver:
    """Species are eliminated from the least connected to the most, which loses the least."""

    def __init__(self, pattern: SparseSums) -> None:
        size = len(pattern.first) - 1
        degrees = np.diff(pattern.first) + np.bincount(pattern.columns)
        self._order = np.argsort(degrees, kind="stable").astype(np.uint32)
        rank = np.argsort(self._order)
        self._entries = np.argsort(rank[pattern.rows] * size + rank[pattern.columns])
        rows, columns = rank[pattern.rows[self._entries]], rank[pattern.columns[self._entries]]
        self._first = np.searchsorted(rows, np.arange(size + 1)).astype(np.uint32)
        self._columns = columns.astype(np.uint32)
        self._diagonal = np.flatnonzero(rows == columns).astype(np.uint32)

    def __call__(self, slopes: Floats, shift: float) -> Solve:
        first, columns, diagonal, order = self._first, self._columns, self._diagonal, self._order
        size = len(order)
        matrix = slopes[self._entries] * -shift
        matrix[diagonal] += 1.0
        factors = matrix.copy()
        _factorise(first, columns, diagonal, factors, np.full(size, -1))
        direction, image = np.empty((2, size))

        def multiply(x: Floats) -> Floats:
            _multiply(first, columns, matrix, x, image)
            return image

        def precondition(b: Floats) -> Floats:
            _substitute(first, columns, diagonal, factors, b, direction)
            return direction

        @cache
        def complete() -> Operator:
            from scipy.sparse import csr_array
            from scipy.sparse.linalg import splu

            whole = csr_array((matrix, columns.astype(np.int32), first.astype(np.int32))).tocsc()
            return splu(whole, "MMD_AT_PLUS_A", diag_pivot_thresh=1e-3).solve

        def solve(b: Floats, scale: Floats) -> Floats:
            b, x = b[order], np.empty(size)
            failed_before = complete.cache_info().currsize
            found = None if failed_before else krylov(multiply, precondition, b, scale[order])
            x[order] = complete()(b) if found is None else found
            return x

        return solve


@kernel
def _factorise(
    first: Code, columns: Code, diagonal: Code, entries: Floats, place: Positions
) -> None:
    """ILU(0) in place, leaving reciprocals on the diagonal. `place` starts and ends as all -1."""
    for row in range(diagonal.size):
        for k in range(first[row], first[row + 1]):
            place[columns[k]] = k
        for k in range(first[row], diagonal[row]):
            pivot = columns[k]
            entries[k] *= entries[diagonal[pivot]]
            for above in range(diagonal[pivot] + 1, first[pivot + 1]):
                if place[columns[above]] >= 0:
                    entries[place[columns[above]]] -= entries[k] * entries[above]
        entries[diagonal[row]] = 1.0 / entries[diagonal[row]]
        for k in range(first[row], first[row + 1]):
            place[columns[k]] = -1


@kernel
def _substitute(
    first: Code, columns: Code, diagonal: Code, factors: Floats, b: Floats, x: Floats
) -> None:
    for row in range(b.size):
        total = b[row]
        for k in range(first[row], diagonal[row]):
            total -= factors[np.uint64(k)] * x[columns[np.uint64(k)]]
        x[row] = total
    for row in range(b.size - 1, -1, -1):
        total = x[row]
        for k in range(diagonal[row] + 1, first[row + 1]):
            total -= factors[np.uint64(k)] * x[columns[np.uint64(k)]]
        x[row] = total * factors[diagonal[row]]


@kernel
def _multiply(first: Code, columns: Code, entries: Floats, x: Floats, image: Floats) -> None:
    for row in range(x.size):
        total = 0.0
        for k in range(first[row], first[row + 1]):
            total += entries[np.uint64(k)] * x[columns[np.uint64(k)]]
        image[row] = total
