"""A climb within bounds, by BFGS in a trust region.

SciPy's bounded methods search along lines, which overshoots on a likelihood's ridges, and cannot be
given a curvature that is already known. They take half as many evaluations again, and lose the
ridge of a profile more often.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dsyev

from rxnlang.support.arrays import Floats

_MOST_EVALUATIONS = 1000
_ROUNDING, _FLAT = 1e-11, 1e-4
_FIRST_RADIUS, _LARGEST_RADIUS = 1.0, 3.0
# The first step meets the steepest bend, and BFGS is quicker to raise a curvature than to lower it.
_FIRST_SHARE = 0.05
_LEAST_SHARE = 0.2
_LEAST_BEND = 1e-9


class Peak(NamedTuple):
    point: Floats
    value: float
    gradient: Floats


def ascend(
    measure: Callable[[Floats, float], Peak],
    start: Floats,
    low: Floats,
    high: Floats,
    curvature: Floats | None,
) -> Iterator[Peak]:
    """The start, then ever higher points. `measure` takes a point and the value to beat."""
    here, radius = measure(start, -math.inf), _FIRST_RADIUS
    bends = np.zeros((low.size, low.size)) if curvature is None else curvature
    yield here
    for _ in range(_MOST_EVALUATIONS):
        point = _proposal(here, bends, radius, low, high)
        step = point - here.point
        bend = float(step @ (bends @ step))
        promised = float(step @ here.gradient) - bend / 2
        if promised <= _ROUNDING * abs(here.value):
            return
        found = measure(point, here.value)
        fall, length = here.gradient - found.gradient, math.sqrt(step @ step)
        # No curvature is known yet, or rounding has lost it on a plateau.
        if bend <= 0:
            bend = _FIRST_SHARE * abs(float(step @ fall)) / length**2
            bends = np.eye(low.size) * max(bend, _LEAST_BEND)
        bends = _updated(bends, step, fall)
        gained = found.value - here.value
        if gained < 0.1 * promised:
            radius = 0.4 * length
        elif gained > 0.6 * promised:
            radius = min(max(radius, 2 * length), _LARGEST_RADIUS)
        if gained > 0:
            yield (here := found)


def _proposal(here: Peak, curvature: Floats, radius: float, low: Floats, high: Floats) -> Floats:
    """A high point of the parabola within the radius. What meets a bound stays there."""
    point, gradient = here.point, here.gradient
    loose = np.where(gradient > 0, point < high, point > low).astype(np.float64)
    while np.count_nonzero(np.abs(slopes := gradient * loose) > _FLAT):
        bends, axes, _ = dsyev(curvature * loose * loose[:, None])
        slopes = slopes @ axes
        step = axes @ (slopes / np.maximum(bends, np.abs(slopes) / radius + _LEAST_BEND)) * loose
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
        point[first], loose[first] = ahead[first], 0.0
    return point


def _updated(curvature: Floats, step: Floats, fall: Floats) -> Floats:
    """BFGS, with the `fall` in gradient damped so that the curvature stays positive."""
    bent = curvature @ step
    expected, seen = float(step @ bent), float(step @ fall)
    if seen < _LEAST_SHARE * expected:
        share = (1 - _LEAST_SHARE) * expected / (expected - seen)
        fall, seen = bent + share * (fall - bent), _LEAST_SHARE * expected
    return curvature - bent[:, None] * (bent / expected) + fall[:, None] * (fall / seen)
