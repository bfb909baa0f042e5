"""Solves A X + X A' = B by the method of Bartels and Stewart (1972), for many B and shifts of A."""

from collections.abc import Callable

import numpy as np

# Its `linalg` is slow to load, and loads only when it is used.
import scipy

from rxnlang.support.arrays import Floats

# LAPACK's triangular solver works entry by entry. Above this size, matrix products are far quicker.
_BLOCK = 32
# The decades between the time scales that are used, and squarings enough for any damped rotation.
_DECADES, _MOST_SQUARINGS = 2, 64
# A Schur form is found without balancing, so its eigenvalues may err more, by the ratio of the
# balancing scales. Within that ratio, a decay of this share of the largest entry is not rounding.
_MOST_IMBALANCE, _CLEAR_DECAY = 1e4, 1e-7


class Lyapunov:
    def __init__(self, matrix: Floats) -> None:
        # SciPy's `schur` takes several times as long as LAPACK does on a small matrix.
        found = scipy.linalg.lapack.dgees(lambda *_: 0, matrix, lwork=64 * len(matrix))
        self._triangle, self._basis, status = found[0], found[4], found[-1]
        self.eigenvalues = found[2] + 1j * found[3]
        if status:
            raise np.linalg.LinAlgError("the Schur form was not found")

    def solve(self, right: Floats, shift: float = 0.0) -> Floats:
        """X for A = matrix + shift * I, and a symmetric right side."""
        basis = self._basis
        x = basis.T @ right @ basis
        _solve_symmetric(self._triangle + shift * np.eye(len(x)) if shift else self._triangle, x)
        return basis @ x @ basis.T


def if_clearly_stable(matrix: Floats) -> Lyapunov | None:
    """A solver whose own `eigenvalues` prove the matrix stable, so they need not be found again."""
    size = np.abs(matrix).max(initial=0.0)
    if not 0 < size < np.inf:
        return None
    scales = scipy.linalg.lapack.dgebal(matrix, scale=1)[3].tolist()
    if max(scales) > _MOST_IMBALANCE * min(scales):
        return None
    solver = Lyapunov(matrix)
    return solver if solver.eigenvalues.real.max() < -_CLEAR_DECAY * size else None


def solve_by_resolvents(
    filtered: Callable[[float], tuple[Floats, Floats]], slowest: float, fastest: float
) -> Floats:
    """X where A X + X A' = -D, for a stable A whose rates are too far apart for a Schur form.

    `filtered(h)` gives R = (I - h A)^-1 and R D R'. Always X = (2R - I) X (2R - I)' + 2h R D R'.
    One such map for each time scale makes a contraction, whose series is summed by squaring.
    """
    rates = np.geomspace(fastest, slowest, int(np.log10(fastest / slowest) / _DECADES) + 2)
    for turn, rate in enumerate(rates):
        resolvent, source = filtered(1 / rate)
        if not turn:
            carry, total = np.eye(len(source)), np.zeros(source.shape)
        cayley = 2 * resolvent - np.eye(len(source))
        carry, total = cayley @ carry, cayley @ total @ cayley.T + 2 / rate * source
    for _ in range(_MOST_SQUARINGS):
        total, carry = total + carry @ total @ carry.T, carry @ carry
        if not carry.any():
            break
    return total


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
        solution, scale, _ = scipy.linalg.lapack.dtrsyl(a, b, x, tranb="T")
        x[:] = solution / scale
    else:
        k = _middle(a)
        _solve_block(a[k:, k:], b, x[k:])
        x[:k] -= a[:k, k:] @ x[k:]
        _solve_block(a[:k, :k], b, x[:k])
