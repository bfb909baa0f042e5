"""Profile-likelihood intervals.

One parameter is held while the rest are fitted again. The root of twice the fall in likelihood is
nearly linear in its log, and the gradient gives the slope, so Newton's method needs few steps.
"""

import math
from collections.abc import Sequence
from copy import copy

import numpy as np

from rxnlang.inference.optimise import SLIGHT, Search
from rxnlang.numerics.trust_region import Peak
from rxnlang.support.arrays import Floats

_MOST_STEPS = 60
_LONGEST_STEP, _SAFE_STEP, _LEAST_STEP = 1.5, 0.2, 1e-4
_CLOSE = 0.01
# If another parameter's bound gives this share of the slope, it made the end and the data did not.
_BOUND_SHARE = 0.25
# Other peaks count as rivals down to this far below the top, if their logs are this far from it.
_RIVAL_DROP, _APART = 5.0, 0.1
_WIDE_VARIANCE = 1.0


class Profiles:
    """A profile follows a ridge down from the outermost of the fit's `peaks` that is high enough.

    Its end holds only if no climb gets higher there: from the other peaks, or, if the top is a
    plateau, from the middle of the bounds. `gain` is the most by which any has passed the top.
    """

    def __init__(
        self, search: Search, point: Floats, covariance: Floats, peaks: Sequence[Peak]
    ) -> None:
        # The top must be at the resolution that the profiles are climbed at.
        self._search, self._top = search, search.measure(point)
        self._covariance, self._peaks, self.gain = covariance, peaks, 0.0
        self._curvature = np.linalg.inv(covariance).astype(np.float64)
        self._rivals: list[Floats] = []
        for peak in peaks:
            gaps = np.abs(peak.point - [point, *self._rivals]).max(axis=1)
            if peak.value > self._top.value - _RIVAL_DROP and gaps.min() > _APART:
                self._rivals.append(peak.point)
        if covariance.diagonal().max() > _WIDE_VARIANCE:
            self._rivals.append((search.low + search.high) / 2)

    def end(self, held: int, side: int, quantile: float) -> float:
        """The log of one end of an interval, or infinity on that `side` if the data set none."""
        # What one profile does to the resolution must not bear on the next.
        search, top, variance = copy(self._search), self._top, self._covariance[held, held]
        origin, bound = top.point[held], (search.high if side > 0 else search.low)[held]
        room, trend = abs(bound - origin), self._covariance[held] / variance
        within = [peak for peak in self._peaks if 2 * (top.value - peak.value) < quantile**2]
        inner = max([top, *within], key=lambda peak: side * peak.point[held])
        least = abs(inner.point[held] - origin)
        near, far, leap = least, math.inf, 0.0
        distance = near + min(quantile * math.sqrt(variance), _LONGEST_STEP / np.abs(trend).max())
        for _ in range(_MOST_STEPS):
            distance = min(distance, room)
            step = origin + side * distance - inner.point[held]
            guess = np.clip(inner.point + step * trend, search.low, search.high)
            guess[held] = origin + side * distance
            peak = search.climb(guess, self._curvature, held=held)
            self.gain = max(self.gain, peak.value - top.value)
            root = math.sqrt(max(2 * (top.value - peak.value), 1e-12))
            slope = -side * peak.gradient[held] / root
            # The likelihood has a cliff where the time of a jump passes that of some cells.
            is_cliff = far - near < _LEAST_STEP
            is_end = is_cliff or abs(root - quantile) < _CLOSE
            if search.check(peak.point)[1] if is_end else search.make_room(peak.point):
                # What was inside or outside may not be so at the finer resolution.
                near, far = least, math.inf
                continue
            if is_end and (higher := self._higher(search, peak, held)):
                inner, near, far = higher, distance, math.inf
                continue
            if is_end:
                push = np.abs(np.delete(peak.gradient * search.pressed(peak), held)).max(initial=0)
                if not is_cliff and push > _BOUND_SHARE * abs(peak.gradient[held]):
                    return side * math.inf
                rest = 0.0 if is_cliff else (quantile - root) / max(slope, 1.0)
                return origin + side * (distance + rest)
            trend = (peak.point - inner.point) / (step or 1.0)
            if root > quantile:
                far, leap = distance, abs(step)
            elif distance == room:
                break
            else:
                inner, near = peak, distance
            distance += min((quantile - root) / slope if slope > 0 else math.inf, _LONGEST_STEP)
            if distance >= far and far - near < _SAFE_STEP < leap:
                # The long step there may only have lost the ridge.
                distance, far = far, math.inf
            elif not near < distance < far:
                distance = (near + far) / 2
        return side * math.inf

    def _higher(self, search: Search, peak: Peak, held: int) -> Peak | None:
        for rival in self._rivals:
            start = np.where(np.arange(rival.size) == held, peak.point, rival)
            found = search.climb(start, held=held, known=[peak])
            if found.value > peak.value + 5 * SLIGHT:
                return found
        return None
