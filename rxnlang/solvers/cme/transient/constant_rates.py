"""Carries a projection through a stretch of constant rates, by whichever method is cheaper."""

import math
from collections.abc import Iterator

import numpy as np

from rxnlang.solvers.cme import costs
from rxnlang.solvers.cme.transient.krylov_steps import is_krylov_cheaper, take_krylov_step
from rxnlang.solvers.cme.transient.monitor import Monitor
from rxnlang.solvers.cme.transient.projection import Projection
from rxnlang.solvers.cme.transient.step_control import StepController
from rxnlang.solvers.discontinuities import Piece
from rxnlang.support.arrays import Floats

# A basis serves outputs that differ this many times over in how long the stretch has run.
_KRYLOV_RATIO = 22
# After a Krylov step fails, the next is this many times shorter.
_KRYLOV_SHORTENING = 4
# It also waits for a multiple of the work that was lost, which grows with each failure in a row.
_FIRST_WAIT, _WAIT_GROWTH, _LONGEST_WAIT = 0.5, 1.5, 3.0
# The least shares of the error left that go to a step of each method, however short it is.
_LEAST_KRYLOV_SHARE, _LEAST_STEP_SHARE = 0.05, 1e-4
# This share of a stretch's error is as good as none.
NEGLIGIBLE = 1e-3
# A step is lengthened by up to this factor if it then ends the stretch.
_STRETCH_TO_END = 1.3
# The share of a step's error that goes to Poisson's tail.
_TAIL_SHARE = 1 / 8
# Among this few jumps each can matter, as where one rare burst makes the whole variance. It then
# costs little to cut the tail this many times finer.
_FEW_JUMPS, _FINER_TAIL = 100, 1e-12
# Of one jump, in L1.
_ROUNDING = 2.3e-16


class ConstantRatePropagator:
    def __init__(self, projection: Projection, monitor: Monitor) -> None:
        self._projection, self._monitor, self._limits = projection, monitor, projection.limits
        self._controller = StepController(projection)
        self._krylov_after, self._wait = 0.0, _FIRST_WAIT

    def run(self, outputs: Floats, piece: Piece, allowed: float) -> Iterator[Floats]:
        """Cross the piece, within an error of `allowed`, and give each output's vector."""
        projection, elapsed, longest = self._projection, 0.0, math.inf
        span = piece.end - piece.start
        ceiling, negligible = projection.error + allowed, NEGLIGIBLE * allowed
        while elapsed < span and not projection.drop_remains(negligible):
            left, spare = span - elapsed, max(ceiling - projection.error, negligible)
            due = np.maximum(outputs - elapsed, 0.0)
            duration = min(_krylov_duration(elapsed, due, left), longest)
            if elapsed > 0 and self._prefers_krylov(duration):
                share = spare * max(duration / left, _LEAST_KRYLOV_SHARE)
                vectors = self._krylov_step(np.append(due[due < duration], duration), share)
                if vectors is None:
                    longest = duration / _KRYLOV_SHORTENING
                    continue
            else:
                duration, vectors = self._uniformization_step(due, left, spare)
            yield from vectors[:-1]
            projection.vector = vectors[-1].copy()
            outputs = outputs[len(vectors) - 1 :]
            elapsed = span if duration == left else elapsed + duration
            longest += duration
            self._monitor.reached(elapsed)
        for _ in outputs:
            yield projection.vector

    def _prefers_krylov(self, duration: float) -> bool:
        projection, spent = self._projection, self._limits.spent
        least = costs.KRYLOV_PER_STATE * projection.space.size
        if costs.mean_jumps(projection.uniformization, duration) < least:
            return False
        if spent < self._krylov_after:
            return False
        if is_krylov_cheaper(projection, duration):
            return True
        self._krylov_after = spent + least
        return False

    def _krylov_step(self, durations: Floats, allowed: float) -> Floats | None:
        before = self._limits.spent
        vectors = take_krylov_step(self._projection, durations, allowed, self._monitor)
        if vectors is None:
            wasted = self._limits.spent - before
            self._monitor.wasted += wasted
            self._krylov_after = self._limits.spent + wasted * self._wait
        self._wait = (
            min(_WAIT_GROWTH * self._wait, _LONGEST_WAIT) if vectors is None else _FIRST_WAIT
        )
        return vectors

    def _uniformization_step(self, due: Floats, left: float, spare: float) -> tuple[float, Floats]:
        projection = self._projection
        self._controller.prepare(*self._plan(left, spare))
        while True:
            self._monitor.review(projection.space)
            duration, allowed = self._plan(left, spare)
            uniformization, durations = (
                projection.uniformization,
                np.append(due[due < duration], duration),
            )
            self._limits.spend(costs.uniformization_step(uniformization, duration))
            size = projection.vector.nbytes * len(durations)
            self._limits.need(size, "room for its outputs", "ask for fewer times")
            tail = _TAIL_SHARE * allowed
            has_few = uniformization.rate * duration < _FEW_JUMPS
            cut = tail * (_FINER_TAIL if has_few else projection.loss_share)
            vectors, flows, jumps = uniformization.advance(projection.vector, durations, cut)
            if self._controller.accepts(vectors[-1], duration, flows, allowed):
                projection.slack += tail + _ROUNDING * jumps
                return duration, vectors
            self._monitor.reached(None)

    def _plan(self, left: float, spare: float) -> tuple[float, float]:
        """The next step's duration, and its share of the error."""
        duration = self._controller.duration(self._projection.uniformization.rate)
        duration = left if left < _STRETCH_TO_END * duration else duration
        return duration, spare * max(duration / left, _LEAST_STEP_SHARE)


def _krylov_duration(elapsed: float, due: Floats, left: float) -> float:
    """The shortest step that leaves the rest to the fewest: early spaces are the small ones."""
    end, first = elapsed + left, elapsed + (due[0] if due.size else left)
    while end > _KRYLOV_RATIO * first > 0:
        end /= _KRYLOV_RATIO
    return left if end == elapsed + left else end - elapsed
