"""Profile-likelihood intervals (Venzon and Moolgavkar, Applied Statistics 37:87, 1988).

One parameter is held while the rest are fitted again. The root of twice the fall in likelihood is
nearly linear in its log, and the gradient gives the slope, so Newton's method needs few steps.
"""

import math
import warnings
from copy import copy

import numpy as np

from rxnlang.analysis.fitting.search import SLIGHT, Peak, Search
from rxnlang.runtime.interpreter import Floats

_MOST_STEPS = 40
_LONGEST_STEP = 1.5
_CLOSE = 0.01
# If another parameter's bound gives this share of the slope, it made the end and the data did not.
_BOUND_SHARE = 0.25


def profile_end(
    search: Search, top: Peak, covariance: Floats, held: int, side: int, quantile: float
) -> float:
    """The log of one end of an interval, or infinity on that `side` if the data do not set it."""
    # What one profile does to the resolution must not bear on the next.
    search = copy(search)
    origin, bound = top.point[held], (search.high if side > 0 else search.low)[held]
    room, trend = abs(bound - origin), covariance[held] / covariance[held, held]
    inner, near, far = top, 0.0, math.inf
    distance = min(
        quantile * math.sqrt(covariance[held, held]), _LONGEST_STEP / np.abs(trend).max()
    )
    for _ in range(_MOST_STEPS):
        distance = min(distance, room)
        guess = np.clip(inner.point + side * (distance - near) * trend, search.low, search.high)
        guess[held] = origin + side * distance
        peak = search.climb(guess, held)
        root = math.sqrt(max(2 * (top.value - peak.value), 1e-12))
        slope = -side * peak.gradient[held] / root
        is_end = abs(root - quantile) < _CLOSE or far - near < 1e-6
        if search.check(peak.point)[1] if is_end else search.make_room(peak.point):
            far = math.inf
            continue
        if is_end:
            push = np.abs(np.delete(peak.gradient * search.pressed(peak), held)).max(initial=0)
            if push > _BOUND_SHARE * abs(peak.gradient[held]):
                return side * math.inf
            return origin + side * (distance + (quantile - root) / max(slope, 1.0))
        if root > quantile:
            far = distance
        elif distance == room:
            break
        else:
            _warn_if_higher(top, peak)
            trend = (peak.point - inner.point) / (side * (distance - near) or 1.0)
            inner, near = peak, distance
        distance += (quantile - root) / slope if slope > 0 else _LONGEST_STEP
        distance = min(distance, near + _LONGEST_STEP)
        if not near < distance < far:
            distance = (near + min(far, near + _LONGEST_STEP)) / 2
    return side * math.inf


def _warn_if_higher(top: Peak, peak: Peak) -> None:
    if peak.value > top.value + 50 * SLIGHT:
        warnings.warn(
            "a profile found values more likely than the fit's: fit again with more starts",
            stacklevel=2,
        )
