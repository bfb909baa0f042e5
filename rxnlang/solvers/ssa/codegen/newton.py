"""The linear algebra of `driver.radau`, written out as interpreter code for one model.

In the eigenvectors of the method's weights, Newton's equations for the three stages fall into one
real and one complex system, I - width * eigenvalue * J. Each is eliminated in place, on just the
entries that the model's Jacobian J can fill. There is no pivoting: a short enough step needs none,
and a step whose iteration fails is shortened.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rxnlang.expr.nodes import ZERO, Expr, name, number, total
from rxnlang.solvers.ssa.driver.radau import WEIGHTS

# A real number, or the two parts of a complex one.
Number = tuple[Expr, ...]
MatrixIndex = tuple[int, int]
# Names that take these values at once.
Update = dict[str, Expr]

# Writing out more updates than this would take seconds. It allows 30 variables that all read each
# other, and thousands in a chain.
_MOST_UPDATES = 10_000
# Enough for an iteration, and few enough that every linear algebra library gives the same bits.
_DIGITS = 10


class Pivot(NamedTuple):
    """The later rows that have an entry in its column, and the later columns in its row."""

    position: int
    rows: list[int]
    columns: list[int]


def elimination_order(size: int, entries: Sequence[MatrixIndex]) -> list[Pivot] | None:
    """The pivots, least connected first; None if the work would be too much to write out."""
    columns_of: list[set[int]] = [set() for _ in range(size)]
    rows_of: list[set[int]] = [set() for _ in range(size)]
    for row, column in entries:
        if row != column:
            columns_of[row].add(column)
            rows_of[column].add(row)
    pivots, updates = [], 0
    for index in sorted(range(size), key=lambda k: len(rows_of[k]) * len(columns_of[k])):
        rows, columns = rows_of[index], columns_of[index]
        updates += len(rows) * len(columns)
        if updates > _MOST_UPDATES:
            return None
        for row in rows:
            columns_of[row] = (columns_of[row] | columns) - {row, index}
        for column in columns:
            rows_of[column] = (rows_of[column] | rows) - {column, index}
        pivots.append(Pivot(index, sorted(rows), sorted(columns)))
    return pivots


def factorisation(
    pivots: list[Pivot], jacobian: Mapping[MatrixIndex, Expr], width: Expr
) -> Iterator[Update]:
    """Both systems' LU factors, with the reciprocals of the pivots on the diagonal."""
    for eigenvalue, _, _ in _modes():
        parts = len(eigenvalue)
        for k, rows, columns in pivots:
            for i, j in ((k, k), *((i, k) for i in rows), *((k, j) for j in columns)):
                term = _times(eigenvalue, (width * jacobian.get((i, j), ZERO),))
                yield _set(_factor(i, j, parts), _minus((number(i == j), ZERO), term))
        for k, rows, columns in pivots:
            pivot = _factor(k, k, parts)
            yield _set(pivot, _reciprocal(pivot))
            for i in rows:
                lower = _factor(i, k, parts)
                yield _set(lower, _times(lower, pivot))
                for j in columns:
                    yield _subtract(_factor(i, j, parts), _times(lower, _factor(k, j, parts)))


def real_solution(pivots: list[Pivot], unknowns: Sequence[Expr]) -> Iterator[Update]:
    """Solve the real system in place."""
    return _solution(pivots, [(unknown,) for unknown in unknowns])


def newton_correction(pivots: list[Pivot], stages: Sequence[Number]) -> Iterator[Update]:
    """Turn each variable's residuals at the three stages into their corrections, in place."""
    (_, to_real, from_real), (_, to_complex, from_complex) = _modes()
    for own in stages:
        yield _set(own, _combined(to_real, own) + _combined(to_complex, own))
    yield from _solution(pivots, [own[:1] for own in stages])
    yield from _solution(pivots, [own[1:] for own in stages])
    for own in stages:
        # The complex mode's conjugate doubles its real part.
        values = (
            _times(real, own[:1])[0] + 2 * _times(pair, own[1:])[0]
            for real, pair in zip(from_real, from_complex, strict=True)
        )
        yield _set(own, tuple(values))


def _solution(pivots: list[Pivot], unknowns: Sequence[Number]) -> Iterator[Update]:
    parts = len(unknowns[0])
    for k, rows, _ in pivots:
        for i in rows:
            yield _subtract(unknowns[i], _times(_factor(i, k, parts), unknowns[k]))
    for k, _, columns in reversed(pivots):
        rest = unknowns[k]
        for j in columns:
            rest = _minus(rest, _times(_factor(k, j, parts), unknowns[j]))
        yield _set(unknowns[k], _times(rest, _factor(k, k, parts)))


def _modes() -> list[tuple[Number, list[Number], list[Number]]]:
    """The weights' real eigenvalue and one complex one, each with its left and right vectors."""
    values, right = np.linalg.eig(WEIGHTS)
    right = right / right[-1]
    left = np.linalg.inv(right)

    def rounded(z: complex, parts: int) -> Number:
        return tuple(number(round(float(x), _DIGITS)) for x in (z.real, z.imag)[:parts])

    return [
        (
            rounded(values[k], parts),
            [rounded(z, parts) for z in left[k]],
            [rounded(z, parts) for z in right[:, k]],
        )
        for parts, k in enumerate(np.argsort(values.imag)[1:], 1)
    ]


def _factor(row: int, column: int, parts: int) -> Number:
    return tuple(name(f"#factor {row} {column} {parts + part}") for part in range(parts))


def _set(target: Number, value: Number) -> Update:
    return {part.value: new for part, new in zip(target, value, strict=True)}


def _subtract(target: Number, value: Number) -> Update:
    return _set(target, _minus(target, value))


def _minus(a: Number, b: Number) -> Number:
    return tuple(x - y for x, y in zip(a, b, strict=False))


def _times(a: Number, b: Number) -> Number:
    if len(b) == 1:
        return tuple(part * b[0] for part in a)
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _reciprocal(a: Number) -> Number:
    if len(a) == 1:
        return (1 / a[0],)
    squared = a[0] * a[0] + a[1] * a[1]
    return a[0] / squared, -a[1] / squared


def _combined(weights: list[Number], reals: Number) -> Number:
    terms = (_times(weight, (real,)) for weight, real in zip(weights, reals, strict=True))
    return tuple(map(total, zip(*terms, strict=True)))
