"""Solves A X + X A' = B by the method of Bartels and Stewart (1972), for many B and shifts of A."""

import numpy as np
from scipy.linalg.lapack import dgees, dtrsyl

from rxnlang.support.arrays import Floats

# LAPACK's triangular solver works entry by entry. Above this size, matrix products are far quicker.
_BLOCK = 32


class Lyapunov:
    def __init__(self, matrix: Floats) -> None:
        # SciPy's `schur` takes several times as long as LAPACK does on a small matrix.
        found = dgees(lambda *_: 0, matrix, lwork=64 * len(matrix))
        self._triangle, self._basis, status = found[0], found[4], found[-1]
        if status:
            raise np.linalg.LinAlgError("the Schur form was not found")

    def solve(self, right: Floats, shift: float = 0.0) -> Floats:
        """X for A = matrix + shift * I, and a symmetric right side."""
        basis = self._basis
        x = basis.T @ right @ basis
        _solve_symmetric(self._triangle + shift * np.eye(len(x)) if shift else self._triangle, x)
        return basis @ x @ basis.T


def _middle(triangle: Floats) -> int:
    """A cut near the middle that does not part a pair of complex eigenvalues."""
    half = len(triangle) // 2
    return half + bool(triangle[half, half - 1])


def _solve_symmetric(a: Floats, x: Floats) -> None:
    if len(a) <= _BLOCK:
        _solve_block(a, a, x)
        return
    k = _middle(a)
    _solve_symmetric(a[k:, k:], x[k:, k:])
    x[:k, k:] -= a[:k, k:] @ x[k:, k:]
    _solve_block(a[:k, :k], a[k:, k:], x[:k, k:])
    x[k:, :k] = x[:k, k:].T
    coupling = a[:k, k:] @ x[k:, :k]
    x[:k, :k] -= coupling + coupling.T
    _solve_symmetric(a[:k, :k], x[:k, :k])


def _solve_block(a: Floats, b: Floats, x: Floats) -> None:
    """Replace x by the solution of a X + X b' = x, for quasi-triangular a and b."""
    if len(a) < len(b):
        _solve_block(b, a, x.T)
    elif len(a) <= _BLOCK:
        solution, scale, _ = dtrsyl(a, b, x, tranb="T")
        x[:] = solution / scale
    else:
        k = _middle(a)
        _solve_block(a[k:, k:], b, x[k:])
        x[:k] -= a[:k, k:] @ x[k:]
        _solve_block(a[:k, :k], b, x[:k])
