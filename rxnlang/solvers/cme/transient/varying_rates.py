"""Carries a projection through a stretch in which rates vary smoothly with t."""

import math
from collections.abc import Iterator

import numpy as np

from rxnlang.solvers.cme import costs
from rxnlang.solvers.cme.transient.constant_rates import NEGLIGIBLE
from rxnlang.solvers.cme.transient.monitor import Monitor
from rxnlang.solvers.cme.transient.projection import Projection
from rxnlang.solvers.cme.transient.pulses import Pulses
from rxnlang.solvers.cme.transient.step_control import StepController
from rxnlang.solvers.cme.transient.varying_methods import (
    ExtrapolatedEuler,
    PolynomialUniformization,
    VaryingMethod,
)
from rxnlang.solvers.discontinuities import Piece
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import SimulationError

# Each output in a step holds a vector.
_MOST_OUTPUTS = 32
# Either method looks at the rates at eight times or more in each step.
_PIECE_STEPS = 4
# At the very ends, rounding can take a rate that is 0 just below it.
_INSIDE = 1e-13
# No pulse is sought within this share of the time.
_INSTANT = 1e-9
# A rate so steep that rounding t costs this much in one step is as good as infinite.
_MOST_ROUNDING = 1e-5
# So is one that needs a step below this share of the time, or at the start below this length.
_SHORTEST_SHARE, _SHORTEST = 1e-15, 1e-200
# The least share of a piece's error that goes to a step, and the share of that for Poisson's tail.
_LEAST_STEP_SHARE, _TAIL_SHARE = 1e-4, 2e-3
# The usual control of a step's length: aim a little short, and change by a bounded factor.
_SAFETY, _MOST_SHRINKING, _MOST_GROWTH = 0.85, 0.2, 3.0
# A step may be stretched by this share to spare one more before an output.
_STRETCH = 0.01
# The step of the method that is not chosen grows by this factor, so that it gets another try.
_RECOVERY = 1.02


class VaryingRatePropagator:
    """With `has_corners`, a rate turns sharply in mid-piece, which an implicit step could miss."""

    def __init__(
        self, projection: Projection, monitor: Monitor, pulses: Pulses, has_corners: bool
    ) -> None:
        self._projection, self._monitor, self._has_corners = projection, monitor, has_corners
        self._controller, self._pulses = StepController(projection), pulses
        self._explicit = PolynomialUniformization(projection, self._controller)
        self._implicit = ExtrapolatedEuler(projection)

    def run(self, outputs: Floats, piece: Piece, allowed: float) -> Iterator[Floats]:
        """Cross the piece, within an error of `allowed`, and give each output's vector."""
        projection, elapsed, span = self._projection, 0.0, piece.end - piece.start
        # An implicit step never takes the rates at its start, where one may be negative.
        self._tables(piece, np.zeros(1))
        while elapsed < span and not projection.drop_remains(NEGLIGIBLE * allowed):
            if len(outputs) and outputs[0] <= elapsed:
                yield projection.vector
                outputs = outputs[1:]
                continue
            stops = np.append(outputs[outputs < span][: _MOST_OUTPUTS + 1], span)
            method, end = self._choose(elapsed, stops, _PIECE_STEPS * piece.longest_step)
            durations = np.append(stops[stops < end], end) - elapsed
            share = allowed * max(durations[-1] / span, _LEAST_STEP_SHARE)
            vectors = self._try(method, piece, elapsed, durations, share)
            if vectors is not None:
                yield from vectors[:-1]
                projection.vector, outputs, elapsed = vectors[-1], outputs[len(vectors) - 1 :], end
            elif min(method.step, method.longest()) < max(_SHORTEST_SHARE * elapsed, _SHORTEST):
                raise SimulationError(
                    f"the rates change too fast to follow near t = {piece.start + elapsed:.6g}",
                    "Look for a propensity that becomes infinite there.",
                )
            self._monitor.reached(elapsed)
        for _ in outputs:
            yield projection.vector

    def _tables(self, piece: Piece, offsets: Floats) -> Floats:
        return self._projection.space.generator.timed_propensities(_times(piece, offsets))

    def _choose(self, now: float, stops: Floats, longest: float) -> tuple[VaryingMethod, float]:
        """The method that is the cheaper for the time that it covers, and its next step's end."""

        def plan(method: VaryingMethod) -> tuple[float, float]:
            stop = float(stops[min(_MOST_OUTPUTS, len(stops) - 1) if method.has_outputs else 0])
            count = math.ceil((stop - now) / min(method.step, method.longest(), longest) - _STRETCH)
            duration = (stop - now) / max(1, count)
            return now + duration if count > 1 else stop, method.work(duration) / duration

        end, cost = plan(self._explicit)
        reach = min(stops[0] - now, longest, self._implicit.step)
        least = costs.EXTRAPOLATION_PER_STATE * self._projection.space.size
        if not self._has_corners and cost * reach > least:
            implicit_end, implicit_cost = plan(self._implicit)
            if implicit_cost < cost:
                self._explicit.step *= _RECOVERY
                return self._implicit, implicit_end
        self._implicit.step *= _RECOVERY
        return self._explicit, end

    def _try(
        self, method: VaryingMethod, piece: Piece, elapsed: float, durations: Floats, allowed: float
    ) -> Floats | None:
        """Half of the error is for the method, and half for what leaves the states."""
        projection, duration = self._projection, float(durations[-1])
        projection.space.chain.values["t"] = piece.inside(piece.start + elapsed + duration / 2)
        self._controller.prepare(duration, allowed / 2)
        self._monitor.review(projection.space)
        nodes = _times(piece, elapsed + duration * method.nodes)
        if self._pulses.forbid(projection.space, nodes, _INSTANT * piece.end):
            method.step = duration / 2
            return None
        found = method.take(lambda ahead: self._tables(piece, elapsed + ahead), durations, allowed)
        if found is None:
            return None
        negative = float(np.maximum(-found.vectors, 0.0).sum(axis=1).max())
        error = float(np.nan_to_num(found.error + negative, nan=np.inf))
        target = allowed / 2 + found.rounding
        factor = _SAFETY * (target / error) ** (1 / found.order) if error else math.inf
        proposed = duration * min(_MOST_GROWTH, max(_MOST_SHRINKING, factor))
        # A step that an output cut short says nothing against a longer one.
        method.step = max(proposed, method.step) if proposed > 2 * duration else proposed
        if _MOST_ROUNDING < error - allowed <= found.rounding:
            method.step = 0.0
            return None
        vectors, leak = np.maximum(found.vectors, 0.0), allowed / 2 + 2 * error
        if error > target or not self._controller.accepts(vectors[-1], duration, found.flows, leak):
            return None
        projection.slack += error + _TAIL_SHARE * allowed
        projection.is_bound = False
        return vectors


def _times(piece: Piece, offsets: Floats) -> Floats:
    first, last = (
        piece.inside(end) for end in (piece.start * (1 + _INSIDE), piece.end * (1 - _INSIDE))
    )
    return (piece.start + offsets).clip(first, last)
