"""Solves the Newton equations (I - c J) x = b of a large sparse system.

Where a complete LU would fill in, the generalised conjugate residual method (Eisenstat, Elman and
Schultz 1983) is preconditioned by an LU that keeps J's own pattern.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import float64, typeof

from rxnlang.kernels.compiling import compiled_for, kernel
from rxnlang.numerics.sparse_lu import (
    Pattern,
    Unsigned,
    blank_factors,
    factorise,
    incomplete_elimination,
    substitute,
)
from rxnlang.support.arrays import Floats

Operator = Callable[[Floats], Floats]
# Takes b, and the error that the solver tolerates in each entry.
Solve = Callable[[Floats, Floats], Floats]
# Takes c.
Shifted = Callable[[float], Solve]

_MOST_DIRECTIONS = 60
# The root mean square of the residual, in units of the tolerance.
_RESIDUAL = 0.02
# Tolerances far under this share of the median may be lost in rounding, and are tried without.
_SPREAD = 1e-6


def gcr(multiply: Operator, precondition: Operator, b: Floats, scale: Floats) -> Floats | None:
    """None if it does not converge.

    Both residuals must be small: the preconditioned one can hide a slow mode, and the true one an
    error that flows from a loosely held entry into a tightly held one.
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
    """`pattern` is in compressed rows."""

    def __init__(self, pattern: Pattern) -> None:
        self._elimination = incomplete_elimination(pattern)
        self._first = np.searchsorted(pattern.rows, np.arange(pattern.size + 1)).astype(np.uint32)
        self._columns = pattern.columns.astype(np.uint32)
        # They are called directly, since numba's look at the types of a record is slow.
        factors, vector = typeof(blank_factors(self._elimination)), float64[::1]
        self._factorise = compiled_for(factorise, (factors, vector, float64))
        self._substitute = compiled_for(substitute, (factors, vector))

    def __call__(self, values: Floats, shift: float) -> Solve:
        first, columns = self._first, self._columns
        factors = blank_factors(self._elimination)
        self._factorise(factors, values, shift)

        def multiply(x: Floats) -> Floats:
            image = np.empty(len(x))
            _multiply(first, columns, values, shift, x, image)
            return image

        def precondition(b: Floats) -> Floats:
            self._substitute(factors, b)
            return b

        @cache
        def complete() -> Operator:
            from scipy.sparse import csr_array, eye_array
            from scipy.sparse.linalg import splu

            jacobian = csr_array((values, columns.astype(np.int32), first.astype(np.int32)))
            whole = (eye_array(len(first) - 1) - shift * jacobian).tocsc()
            try:
                return splu(whole, "MMD_AT_PLUS_A", diag_pivot_thresh=1e-3).solve
            except RuntimeError:
                # It is singular, and the step must be shorter.
                return lambda b: b * np.nan

        def solve(b: Floats, scale: Floats) -> Floats:
            if not np.isfinite(b).all():
                return b
            failed_before = complete.cache_info().currsize
            found = None if failed_before else gcr(multiply, precondition, b, scale)
            if found is None and not failed_before:
                found = gcr(
                    multiply, precondition, b, np.maximum(scale, _SPREAD * np.median(scale))
                )
            return complete()(b) if found is None else found

        return solve


@kernel
def _multiply(
    first: Unsigned, columns: Unsigned, entries: Floats, shift: float, x: Floats, image: Floats
) -> None:
    for row in range(x.size):
        total = 0.0
        for k in range(first[row], first[row + 1]):
            total += entries[np.uint64(k)] * x[columns[np.uint64(k)]]
        image[row] = x[row] - shift * total
