"""The shift-invert Krylov method, whose cost does not grow with the rates.

Moret and Novati, BIT 44:595 (2004); van den Eshof and Hochbruck, SIAM J. Sci. Comput. 27:1438
(2006). One factorisation and one basis serve every output. The error is an estimate.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rxnlang.kernels.compiling import kernel
from rxnlang.numerics.ctmc.resolvent import Resolvent
from rxnlang.support.arrays import Floats

# The basis converges soonest if the longest duration is about this many of the resolvent's steps.
IMPLICIT_STEPS = 16
LARGEST_BASIS = 90
_CHECK_EVERY = 4
# Rounding in the small exponential allows no better.
_BEST_ACCURACY = 1e-11
# Rounding may move a weight by this share of the largest from it on.
_WEIGHT_ROUNDING = 1e-14
# A new vector this short shows that the basis holds the exact answer.
_BREAKDOWN = 1e-14
# Orthogonalising is repeated if it leaves less than this share of a vector.
_CANCELLED = 0.01
# Rates above the shift divided by this are capped: they are spent long before any output.
_SLOWEST_SHARE = 1e-5
# Columns of the basis that stay in the cache together.
_COLUMNS = 1024
# The checks on the vectors count some of the error twice, so they may show this many times more.
_LEEWAY = 1.5
_HUGE = 1e100


class KrylovStep(NamedTuple):
    """The vectors, the `noise` in each of their entries that is not 0, and their L1 `error`."""

    vectors: Floats
    noise: Floats
    error: float


def krylov_step(
    resolvent: Resolvent,
    start: Floats,
    steps: Floats,
    allowed: float,
    on_vector: Callable[[int], None] = lambda count: None,
    is_good: Callable[[KrylovStep], bool] = lambda step: True,
) -> KrylovStep | None:
    """The vector after each increasing duration, which `steps` gives in the resolvent's steps.

    Arnoldi's process runs until the L1 error is about `allowed`; None if it stalls. It goes on
    while it can until the result `is_good` too. `on_vector` is told of each size of the basis.
    """
    allowed, length = max(allowed, _BEST_ACCURACY), float(np.linalg.norm(start))
    basis = np.empty((LARGEST_BASIS + 1, start.size))
    hessenberg = np.zeros((LARGEST_BASIS + 1, LARGEST_BASIS))
    basis[0], sizes = start / length, [float(np.abs(start).sum())]
    probes = steps[np.unique([0, len(steps) // 8, len(steps) - 1])]
    earlier, found = np.zeros((len(probes), 0)), None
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
                vectors, noise, lost = _combine(
                    final, _changes(final, rough), basis[:count], resolvent
                )
                defect = np.abs(resolvent.pattern.total(vectors) - resolvent.pattern.total(start))
                error = max(error, float((defect + lost).max()), _BEST_ACCURACY)
                if error <= _LEEWAY * allowed and is_good(
                    found := KrylovStep(vectors, noise, error)
                ):
                    break
            if is_exact:
                break
            earlier = weights
        hessenberg[count, count - 1] = rest
        np.divide(new, rest, out=basis[count])
        sizes.append(length * float(np.abs(basis[count]).sum()))
    return found


def _changes(weights: Floats, earlier: Floats) -> Floats:
    changes = weights.copy()
    changes[:, : earlier.shape[1]] -= earlier
    return np.abs(changes)


def _combine(
    weights: Floats, changes: Floats, basis: Floats, resolvent: Resolvent
) -> tuple[Floats, Floats, Floats]:
    """The vectors, their noise, and the error that their negative entries showed.

    The basis leaves ripples wherever the chain has been, which would spoil a variance. So a
    probability that is smaller than the last change in its own terms is given as 0.
    """
    size, shape = resolvent.pattern.size, (len(weights), basis.shape[1])
    vectors, noises = np.empty(shape), np.empty(shape)
    later = np.maximum.accumulate(np.abs(weights)[:, ::-1], axis=1)[:, ::-1]
    changes = changes + _WEIGHT_ROUNDING * later
    negative = np.zeros(len(weights))
    for first in range(0, basis.shape[1], _COLUMNS):
        columns = basis[:, first : first + _COLUMNS]
        _cut_noise(
            weights @ columns, changes @ np.abs(columns), first, size, vectors, noises, negative
        )
    return vectors, noises, 2 * negative


@kernel(fastmath={"reassoc"})
def _cut_noise(
    values: Floats,
    noise: Floats,
    first: int,
    size: int,
    vectors: Floats,
    noises: Floats,
    negative: Floats,
) -> None:
    """Store the columns from `first` on. Those from `size` on are sinks, and are not cut."""
    for row in range(values.shape[0]):
        below = 0.0
        for column in range(values.shape[1]):
            value, doubt = values[row, column], noise[row, column] * (first + column < size)
            below -= min(value, 0.0)
            vectors[row, first + column] = value if value > doubt else 0.0
            noises[row, first + column] = doubt if value > doubt else 0.0
        negative[row] += below


def _orthogonalise(new: Floats, basis: Floats, overlaps: Floats) -> float:
    """Take the basis out of `new`, and give the length of the rest."""
    length = math.sqrt(new.dot(new))
    for _ in range(2):
        more = basis @ new
        overlaps += more
        new -= more @ basis
        before, length = length, math.sqrt(new.dot(new))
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
        for row, gap in enumerate(np.diff(steps, prepend=0.0).tolist()):
            if not math.isclose(gap, last_gap, rel_tol=1e-12):
                last_gap, exponential = gap, expm(gap * generator)
            current = weights[row] = exponential @ current
    # fmin also puts the limit in place of NaN.
    return np.maximum(np.fmin(weights, _HUGE), -_HUGE)
