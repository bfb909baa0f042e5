"""Maximisation within bounds, by BFGS with Powell's damping in a trust region.

SciPy's bounded methods search along lines, which overshoots on a likelihood's ridges, and cannot be
given a curvature that is already known. They take half as many evaluations again, and lose the
ridge of a profile more often. `curvature` is minus the Hessian throughout.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dsyev

from rxnlang.kernels.compiling import helper, kernel
from rxnlang.support.arrays import Flags, Floats

_MOST_EVALUATIONS = 1000
# It stops at a predicted gain that is this share of the value, or at derivatives this small.
_ROUNDING, _GRADIENT_TOLERANCE = 1e-11, 1e-4
_FIRST_RADIUS, _LARGEST_RADIUS = 1.0, 3.0
# The radius shrinks below the first ratio of actual to predicted gain, and grows above the second.
_POOR_RATIO, _GOOD_RATIO, _SHRINKING, _GROWTH = 0.1, 0.6, 0.4, 2.0
# The first step meets the greatest curvature, and BFGS is quicker to raise one than to lower it.
_FIRST_SHARE = 0.05
# An update leaves at least this share of the curvature along its step.
_DAMPING = 0.2
_LEAST_CURVATURE = 1e-9


class Iterate(NamedTuple):
    point: Floats
    value: float
    gradient: Floats


def maximise(
    function: Callable[[Floats, float], Iterate],
    start: Floats,
    low: Floats,
    high: Floats,
    curvature: Floats | None,
) -> Iterator[Iterate]:
    """The start, then ever higher points. `function` takes a point and the value to beat."""
    here, radius = function(start, -math.inf), _FIRST_RADIUS
    curvature = np.zeros((low.size, low.size)) if curvature is None else curvature.copy()
    yield here
    for _ in range(_MOST_EVALUATIONS):
        point = _trial_point(here, curvature, radius, low, high)
        step = point - here.point
        along = float(step.dot(curvature.dot(step)))
        predicted = float(step.dot(here.gradient)) - along / 2
        if predicted <= _ROUNDING * abs(here.value):
            return
        trial = function(point, here.value)
        secant, length = here.gradient - trial.gradient, math.sqrt(step.dot(step))
        # No curvature is known yet, or rounding has lost it on a plateau.
        if along <= 0:
            first = _FIRST_SHARE * abs(float(step.dot(secant))) / length**2
            curvature = np.eye(low.size) * max(first, _LEAST_CURVATURE)
        _damped_bfgs(curvature, step, secant, np.empty(low.size))
        actual = trial.value - here.value
        if actual < _POOR_RATIO * predicted:
            radius = _SHRINKING * length
        elif actual > _GOOD_RATIO * predicted:
            radius = min(max(radius, _GROWTH * length), _LARGEST_RADIUS)
        if actual > 0:
            yield (here := trial)


def _trial_point(
    here: Iterate, curvature: Floats, radius: float, low: Floats, high: Floats
) -> Floats:
    """A high point of the quadratic model within the radius. What meets a bound stays there."""
    point, gradient = here.point.copy(), here.gradient.copy()
    free = np.where(gradient > 0, point < high, point > low)
    restricted, step = np.empty_like(curvature), np.empty(low.size)
    while _restrict(curvature, gradient, free, restricted):
        eigenvalues, axes, _ = dsyev(restricted)
        _newton_step(eigenvalues, axes, gradient, free, radius, step)
        if not _move_to_bound(point, gradient, free, step, curvature, low, high):
            break
    return point


# The rest are kernels because numpy's calls cost more than a small likelihood does.
@kernel
def _restrict(curvature: Floats, gradient: Floats, free: Flags, restricted: Floats) -> bool:
    """Keep the curvature among the free parameters, and say whether any of them would gain."""
    gains = False
    for i in range(free.size):
        gains |= free[i] and abs(gradient[i]) > _GRADIENT_TOLERANCE
        for j in range(free.size):
            restricted[i, j] = curvature[i, j] if free[i] and free[j] else 0.0
    return gains


@kernel
def _newton_step(
    eigenvalues: Floats, axes: Floats, gradient: Floats, free: Flags, radius: float, step: Floats
) -> None:
    """Newton's step along each axis of the curvature, cut to the radius."""
    for i in range(step.size):
        step[i] = 0.0
    for axis in range(step.size):
        derivative = 0.0
        for i in range(step.size):
            derivative += gradient[i] * axes[i, axis] if free[i] else 0.0
        along = derivative / max(eigenvalues[axis], abs(derivative) / radius + _LEAST_CURVATURE)
        for i in range(step.size):
            step[i] += along * axes[i, axis] if free[i] else 0.0
    length = math.sqrt(_dot(step, step))
    if length > radius:
        for i in range(step.size):
            step[i] *= radius / length


@kernel
def _move_to_bound(
    point: Floats,
    gradient: Floats,
    free: Flags,
    step: Floats,
    curvature: Floats,
    low: Floats,
    high: Floats,
) -> bool:
    """Take the step as far as the first bound, and say whether it met one."""
    first, share, bound = -1, 1.0, 0.0
    for i in range(point.size):
        ahead = point[i] + step[i]
        if step[i] != 0 and (ahead < low[i] or ahead > high[i]):
            met = low[i] if ahead < low[i] else high[i]
            if first < 0 or (met - point[i]) / step[i] < share:
                first, share, bound = i, (met - point[i]) / step[i], met
    for i in range(point.size):
        point[i] = min(max(point[i] + share * step[i], low[i]), high[i])
        gradient[i] -= share * _dot(curvature[i], step)
    if first >= 0:
        point[first], free[first] = bound, False
    return first >= 0


@kernel
def _damped_bfgs(curvature: Floats, step: Floats, secant: Floats, modelled: Floats) -> None:
    """Update the curvature, which stays positive.

    `secant` is the fall in the gradient over the step, and `modelled` is working memory.
    """
    for i in range(step.size):
        modelled[i] = _dot(curvature[i], step)
    expected, seen = _dot(step, modelled), _dot(step, secant)
    if seen < _DAMPING * expected:
        share, seen = (1 - _DAMPING) * expected / (expected - seen), _DAMPING * expected
        for i in range(step.size):
            secant[i] = modelled[i] + share * (secant[i] - modelled[i])
    for i in range(step.size):
        for j in range(step.size):
            curvature[i, j] -= modelled[i] * (modelled[j] / expected)
            curvature[i, j] += secant[i] * (secant[j] / seen)


@helper
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(first.size):
        total += first[i] * second[i]
    return total
