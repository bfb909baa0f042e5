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

from rxnlang.support.arrays import Floats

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
    curvature = np.zeros((low.size, low.size)) if curvature is None else curvature
    yield here
    for _ in range(_MOST_EVALUATIONS):
        point = _trial_point(here, curvature, radius, low, high)
        step = point - here.point
        along = float(step @ (curvature @ step))
        predicted = float(step @ here.gradient) - along / 2
        if predicted <= _ROUNDING * abs(here.value):
            return
        trial = function(point, here.value)
        secant, length = here.gradient - trial.gradient, math.sqrt(step @ step)
        # No curvature is known yet, or rounding has lost it on a plateau.
        if along <= 0:
            first = _FIRST_SHARE * abs(float(step @ secant)) / length**2
            curvature = np.eye(low.size) * max(first, _LEAST_CURVATURE)
        curvature = _damped_bfgs(curvature, step, secant)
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
    point, gradient = here.point, here.gradient
    free = np.where(gradient > 0, point < high, point > low).astype(np.float64)
    while np.count_nonzero(np.abs(projected := gradient * free) > _GRADIENT_TOLERANCE):
        eigenvalues, axes, _ = dsyev(curvature * free * free[:, None])
        projected = projected @ axes
        floor = np.abs(projected) / radius + _LEAST_CURVATURE
        step = axes @ (projected / np.maximum(eigenvalues, floor)) * free
        if (length := math.sqrt(step @ step)) > radius:
            step *= radius / length
        ahead = point + step
        (outside,) = ((ahead < low) | (ahead > high)).nonzero()
        if not outside.size:
            return ahead
        ahead = ahead.clip(low, high)
        shares = (ahead - point)[outside] / step[outside]
        first, step = outside[shares.argmin()], shares.min() * step
        point, gradient = (point + step).clip(low, high), gradient - curvature @ step
        point[first], free[first] = ahead[first], 0.0
    return point


def _damped_bfgs(curvature: Floats, step: Floats, secant: Floats) -> Floats:
    """`secant` is the fall in the gradient over the step. The curvature stays positive."""
    modelled = curvature @ step
    expected, seen = float(step @ modelled), float(step @ secant)
    if seen < _DAMPING * expected:
        share = (1 - _DAMPING) * expected / (expected - seen)
        secant, seen = modelled + share * (secant - modelled), _DAMPING * expected
    return curvature - modelled[:, None] * (modelled / expected) + secant[:, None] * (secant / seen)
