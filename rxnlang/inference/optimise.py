"""The search for the most likely parameters: climbs on their logs, from several starts.

A climb keeps one resolution, so that its surface is smooth. Each top is then checked at the
tolerance, and climbed again at a finer resolution if that changes it.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rxnlang.inference.likelihoods.likelihood import Likelihood, impossible_cell
from rxnlang.numerics.trust_region import Peak, ascend
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import SimulationError

# A change in log-likelihood that moves no estimate by more than about a seventh of its error.
SLIGHT = 0.01
_CANDIDATES_PER_START = 5
_NEAR_TOP = 3.0
_RESTARTS = 4
_NEAR_BOUND = 1e-6
_HESSIAN_STEP = 1e-4


class Search:
    """Points are the logs of the free parameters, from `low` to `high`."""

    def __init__(self, likelihood: Likelihood, low: Floats, high: Floats, tol: float) -> None:
        self.likelihood, self.low, self.high, self._tol = likelihood, low, high, tol
        self.resolution = likelihood.first_resolution()

    def starts(self, count: int, seed: int, own: Floats) -> Floats:
        """The model's `own` values if they are in bounds, then the best of a Latin hypercube."""
        random, size = np.random.default_rng(seed), _CANDIDATES_PER_START * count
        strata = random.permuted(np.tile(np.arange(size), (self.low.size, 1)), axis=1).T
        points = self.low + (self.high - self.low) * (strata + random.random(strata.shape)) / size
        values = [
            self.likelihood.evaluate(point, self.resolution, hopeless=math.inf).value
            for point in points
        ]
        ranked = points[np.argsort(np.negative(values), kind="stable")]
        usable = ((self.low <= own) & (own <= self.high)).all()
        return np.vstack([own, ranked])[int(not usable) :][:count]

    def best_of(self, starts: Floats, report: Callable[[float], None]) -> tuple[Peak, list[Peak]]:
        """The highest peak with its value at the tolerance, and where each start led."""
        misleading = max(SLIGHT, 1e-4 * self.likelihood.cells.size)
        while True:
            peaks: list[Peak] = []
            for start in starts:
                tick = partial(report, len(peaks) / (len(starts) + 1))
                peaks.append(self.climb(start, known=peaks, tick=tick))
            rough = max(peaks, key=lambda peak: peak.value)
            value, is_refined = self.check(rough.point)
            if not is_refined:
                return rough._replace(value=value), peaks
            # A resolution that was far out may have misled any of the climbs.
            if abs(value - rough.value) < misleading:
                return self.settle(rough.point), peaks

    def settle(self, start: Floats) -> Peak:
        """Climb until the resolution is good enough at the top."""
        while True:
            peak = self.climb(start)
            value, is_refined = self.check(peak.point)
            if not is_refined:
                return peak._replace(value=value)
            start = peak.point

    def check(self, point: Floats) -> tuple[float, bool]:
        """The value at the tolerance, and whether the resolution had to be made finer."""
        if self.make_room(point):
            return math.nan, True
        likelihood, before = self.likelihood, self.resolution
        safe, exact = likelihood.resolve(point, before, self._tol)
        if exact.value == -math.inf:
            raise impossible_cell(likelihood, exact)
        # The safe resolution rests on bounds, and a cheaper one is often as good to climb at. That
        # matters most in a time course.
        allowed = (
            self._tol * likelihood.cells.size * (0.1 if likelihood.cells.times is None else 10)
        )
        stepped = before._replace(density=safe.density)
        for chosen in dict.fromkeys([before, stepped, stepped._replace(high=safe.high), safe]):
            if (
                chosen == safe
                or likelihood.distance(likelihood.evaluate(point, chosen), exact) < allowed
            ):
                break
        self.resolution = chosen
        return exact.value, chosen != before

    def make_room(self, point: Floats) -> bool:
        """Double a box that is far too small. It drives a climb to values that need a vast
        one, so it grows by stages."""
        before = self.resolution
        self.resolution = self.likelihood.roomier(point, before)
        return self.resolution != before

    def measure(self, point: Floats, hopeless: float = -math.inf) -> Peak:
        found = self.likelihood.evaluate(point, self.resolution, taped=True, hopeless=hopeless)
        gradient = found.gradient()
        if not math.isfinite(gradient.sum()):
            raise SimulationError(
                "the likelihood has no slope at these values",
                "Look for a root or a log of 0 in a rate, and narrow the bounds to avoid it.",
            ).at(self.likelihood.chosen(point))
        return Peak(point, self.likelihood.height(found), gradient)

    def climb(
        self,
        start: Floats,
        curvature: Floats | None = None,
        *,
        held: int | None = None,
        known: Sequence[Peak] = (),
        tick: Callable[[], None] = lambda: None,
    ) -> Peak:
        """The top that a start leads to, with one parameter `held` where it is. `curvature` is a
        guess at minus the Hessian.

        A climb that comes up close under a `known` top is taken to end there.
        """
        low, high = self.low.copy(), self.high.copy()
        if held is not None:
            low[held] = high[held] = start[held]
        for best in ascend(self.measure, start, low, high, curvature):
            tick()
            for top in known:
                if _is_under(best, top):
                    return top
        return best

    def polish(self, peak: Peak) -> tuple[Peak, Floats, bool]:
        """The peak, the covariance of the logs there, and whether Newton's step agrees."""
        for _ in range(_RESTARTS):
            curvature = self._curvature(peak)
            loose = ~self.pressed(peak)
            step = np.zeros(loose.size)
            step[loose] = self._inverse(curvature, loose) @ peak.gradient[loose]
            gain = step @ peak.gradient / 2
            if gain < SLIGHT / 10:
                break
            trial = self.measure(np.clip(peak.point + step, self.low, self.high), peak.value)
            higher = self.settle(trial.point if trial.value > peak.value else peak.point)
            if higher.value < peak.value + SLIGHT / 100:
                break
            peak = higher
        return peak, self._inverse(curvature, np.ones(loose.size, bool)), bool(gain < SLIGHT)

    def at_bound(self, point: Floats) -> NDArray[np.bool_]:
        return np.minimum(point - self.low, self.high - point) < _NEAR_BOUND

    def pressed(self, peak: Peak) -> NDArray[np.bool_]:
        """Which parameters would go on past a bound."""
        outwards = np.sign(2 * peak.point - self.low - self.high)
        return self.at_bound(peak.point) & (peak.gradient * outwards > 0)

    def _curvature(self, peak: Peak) -> Floats:
        """Minus the Hessian, from differences of exact gradients."""
        inwards = np.where(2 * peak.point < self.low + self.high, _HESSIAN_STEP, -_HESSIAN_STEP)
        rows = [
            peak.gradient - self.measure(peak.point + step).gradient for step in np.diag(inwards)
        ]
        curvature = np.array(rows) / inwards[:, None]
        return (curvature + curvature.T) / 2

    def _inverse(self, curvature: Floats, among: NDArray[np.bool_]) -> Floats:
        """A direction that is flat, or bends the wrong way, counts as wide as the bounds."""
        widths = (self.high - self.low)[among]
        bends, directions = np.linalg.eigh(
            curvature[np.ix_(among, among)] * np.outer(widths, widths)
        )
        directions = directions * widths[:, None]
        return directions / np.maximum(bends, 1.0) @ directions.T


def _is_under(found: Peak, top: Peak) -> bool:
    """Whether a point is a little below a top, and slopes up to it as it would on one parabola."""
    drop = top.value - found.value
    return (
        0 < drop < _NEAR_TOP
        and 1.4 < float(found.gradient @ (top.point - found.point)) / drop < 2.6
    )
