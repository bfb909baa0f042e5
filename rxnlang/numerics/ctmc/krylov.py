"""The shift-invert Krylov method, whose cost does not grow with the rates.

Moret and Novati, BIT 44:595 (2004); van den Eshof and Hochbruck, SIAM J. Sci. Comput. 27:1438
(2006). One factorisation and one basis serve every output. The error is an estimate.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rxnlang.numerics.ctmc.resolvent import Resolvent
from rxnlang.support.arrays import Floats

# The basis converges soonest if the longest duration is about this many of the resolvent's steps.
IMPLICIT_STEPS = 16
LARGEST_BASIS = 90
_CHECK_EVERY = 4
# Rounding in the small exponential allows no better.
_BEST_ACCURACY = 1e-11
# The share of the largest weight by which rounding may move any of them.
_WEIGHT_ROUNDING = 1e-14
# A new vector this short shows that the basis holds the exact answer.
_BREAKDOWN = 1e-14
# Orthogonalising is repeated if it leaves less than this share of a vector.
_CANCELLED = 0.01
# Rates above the shift divided by this are capped: they are spent long before any output.
_SLOWEST_SHARE = 1e-5
# Columns of the basis that stay in the cache together.
_COLUMNS = 1024
_HUGE = 1e100


class KrylovStep(NamedTuple):
    vectors: Floats
    error: float


def krylov_step(
    resolvent: Resolvent,
    start: Floats,
    steps: Floats,
    allowed: float,
    on_vector: Callable[[int], None] = lambda count: None,
) -> KrylovStep | None:
    """The vector after each increasing duration, which `steps` gives in the resolvent's steps.

    Arnoldi's process runs until the L1 error is about `allowed`; None if it stalls. `on_vector` is
    told the size of the basis before each vector is added.
    """
    allowed, length = max(allowed, _BEST_ACCURACY), float(np.linalg.norm(start))
    basis = np.empty((LARGEST_BASIS + 1, start.size))
    hessenberg = np.zeros((LARGEST_BASIS + 1, LARGEST_BASIS))
    basis[0], sizes = start / length, [float(np.abs(start).sum())]
    probes = steps[np.unique([0, len(steps) // 8, len(steps) - 1])]
    earlier = np.zeros((len(probes), 0))
    for count in range(1, LARGEST_BASIS + 1):
        on_vector(count)
        new, _ = resolvent.step(basis[count - 1])
        rest = _orthogonalise(new, basis[:count], hessenberg[:count, count - 1])
        is_exact = rest < _BREAKDOWN
        if is_exact or (count % _CHECK_EVERY == 0 and count > IMPLICIT_STEPS):
            weights = _weights(hessenberg[:count, :count], probes)
            change = _changes(weights, weights if is_exact else earlier)
            error = float(np.linalg.norm(change * sizes, axis=1).max())
            if error <= allowed:
                before = count if is_exact else earlier.shape[1]
                final, rough = (
                    _weights(hessenberg[:n, :n], steps) * length for n in (count, before)
                )
                vectors, lost = _combine(final, _changes(final, rough), basis[:count], resolvent)
                defect = np.abs(resolvent.pattern.total(vectors) - resolvent.pattern.total(start))
                error = max(error, float((defect + lost).max()), _BEST_ACCURACY)
                if error <= 1.5 * allowed:
                    return KrylovStep(vectors, error)
            if is_exact:
                return None
            earlier = weights
        hessenberg[count, count - 1] = rest
        np.divide(new, rest, out=basis[count])
        sizes.append(length * float(np.abs(basis[count]).sum()))
    return None


def _changes(weights: Floats, earlier: Floats) -> Floats:
    return np.abs(weights - np.pad(earlier, ((0, 0), (0, weights.shape[1] - earlier.shape[1]))))


def _combine(
    weights: Floats, changes: Floats, basis: Floats, resolvent: Resolvent
) -> tuple[Floats, Floats]:
    """The vectors, and how much of each was negative, which shows an error too.

    The basis leaves ripples wherever the chain has been, which would spoil a variance. So a
    probability that is smaller than the last change in its own terms is given as 0.
    """
    size, vectors = resolvent.pattern.size, np.empty((len(weights), basis.shape[1]))
    changes = changes + _WEIGHT_ROUNDING * np.abs(weights).max(axis=1, keepdims=True)
    negative = np.zeros(len(weights))
    for first in range(0, basis.shape[1], _COLUMNS):
        columns = basis[:, first : first + _COLUMNS]
        values, noise = weights @ columns, changes @ np.abs(columns)
        noise[:, max(size - first, 0) :] = 0.0
        negative -= np.minimum(values, 0.0).sum(axis=1)
        vectors[:, first : first + _COLUMNS] = np.where(values > noise, values, 0.0)
    return vectors, 2 * negative


def _orthogonalise(new: Floats, basis: Floats, overlaps: Floats) -> float:
    """Take the basis out of `new`, and give the length of the rest."""
    length = float(np.linalg.norm(new))
    for _ in range(2):
        more = basis @ new
        overlaps += more
        new -= more @ basis
        before, length = length, float(np.linalg.norm(new))
        if length > _CANCELLED * before:
            break
    return length


def _weights(hessenberg: Floats, steps: Floats) -> Floats:
    """The first column of exp(s (1 - 1/H)) for each s in `steps`."""
    from scipy.linalg import expm

    identity = np.eye(len(hessenberg))
    # Capping the fastest rates keeps the exponential's digits; the series undoes it for the rest.
    capped = np.linalg.inv(hessenberg + _SLOWEST_SHARE * identity)
    small = _SLOWEST_SHARE * capped
    generator = identity - capped @ (identity + small @ (identity + small))
    weights, current = np.empty((len(steps), len(identity))), identity[0]
    last_gap, exponential = math.inf, identity
    with np.errstate(all="ignore"):
        for row, gap in enumerate(np.diff(steps, prepend=0.0)):
            if not math.isclose(gap, last_gap, rel_tol=1e-12):
                last_gap, exponential = gap, expm(gap * generator)
            current = weights[row] = exponential @ current
    return np.nan_to_num(weights, nan=_HUGE).clip(-_HUGE, _HUGE)
