"""Carries a window through a stretch in which rates vary smoothly with t."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from rxnlang.solvers.cme.transient.explosion import Outlook
from rxnlang.solvers.cme.transient.extrapolation import Extrapolation
from rxnlang.solvers.cme.transient.projection import Window
from rxnlang.solvers.cme.transient.pulses import Pulses
from rxnlang.solvers.cme.transient.series import Series
from rxnlang.solvers.cme.transient.step_control import Pacing
from rxnlang.solvers.discontinuities import Piece
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import SimulationError

# No implicit step costs less than this for each state.
_IMPLICIT_WORK = 10_000
_MOST_OUTPUTS = 32
# Either method looks at the rates at eight times or more in each step.
_PIECE_STEPS = 4
# At the very ends, rounding can take a rate that is 0 just below it.
_INSIDE = 1e-13
# No pulse is sought within this share of the time.
_INSTANT = 1e-9
# A rate so steep that rounding t costs this much in one step is as good as infinite.
_MOST_ROUNDING = 1e-5

Method = Series | Extrapolation


class Drive:
    """With `has_corners`, a rate turns sharply in mid-piece, which an implicit step could miss."""

    def __init__(self, window: Window, outlook: Outlook, pulses: Pulses, has_corners: bool) -> None:
        self._window, self._outlook, self._has_corners = window, outlook, has_corners
        self._pacing, self._pulses = Pacing(window), pulses
        self._series, self._implicit = Series(window, self._pacing), Extrapolation(window)

    def run(
        self, outputs: Floats, piece: Piece, allowed: float, report: Callable[[float], None]
    ) -> Iterator[Floats]:
        """Like `March.run`, for a piece of time."""
        window, elapsed, span = self._window, 0.0, piece.end - piece.start
        # An implicit step never takes the rates at its start, where one may be negative.
        self._rates(piece, np.zeros(1))
        while elapsed < span and not window.drop_remains(1e-3 * allowed):
            if len(outputs) and outputs[0] <= elapsed:
                yield window.vector
                outputs = outputs[1:]
                continue
            stops = np.append(outputs[outputs < span][: _MOST_OUTPUTS + 1], span)
            method, end = self._choose(elapsed, stops, _PIECE_STEPS * piece.longest_step)
            durations = np.append(stops[stops < end], end) - elapsed
            share = allowed * max(durations[-1] / span, 1e-4)
            vectors = self._try(method, piece, elapsed, durations, share)
            if vectors is not None:
                yield from vectors[:-1]
                window.vector, outputs, elapsed = vectors[-1], outputs[len(vectors) - 1 :], end
                report(elapsed)
            elif min(method.step, method.longest) < max(1e-15 * elapsed, 1e-200):
                raise SimulationError(
                    f"the rates change too fast to follow near t = {piece.start + elapsed:.6g}",
                    "Look for a propensity that becomes infinite there.",
                )
        for _ in outputs:
            yield window.vector

    def _rates(self, piece: Piece, offsets: Floats) -> Floats:
        return self._window.space.timed_propensities(_times(piece, offsets))

    def _choose(self, now: float, stops: Floats, longest: float) -> tuple[Method, float]:
        """The method that is the cheaper for the time that it covers, and its next step's end."""

        def plan(method: Method) -> tuple[float, float]:
            stop = float(stops[min(_MOST_OUTPUTS, len(stops) - 1) if method.has_outputs else 0])
            count = math.ceil((stop - now) / min(method.step, method.longest, longest) - 0.01)
            duration = (stop - now) / max(1, count)
            return now + duration if count > 1 else stop, method.work(duration) / duration

        end, cost = plan(self._series)
        reach = min(stops[0] - now, longest, self._implicit.step)
        if not self._has_corners and cost * reach > _IMPLICIT_WORK * self._window.space.size:
            implicit_end, implicit_cost = plan(self._implicit)
            if implicit_cost < cost:
                self._series.step *= 1.02
                return self._implicit, implicit_end
        # A method that has lost gets another try in the end.
        self._implicit.step *= 1.02
        return self._series, end

    def _try(
        self, method: Method, piece: Piece, elapsed: float, durations: Floats, allowed: float
    ) -> Floats | None:
        window, duration = self._window, float(durations[-1])
        window.space.chain.values["t"] = piece.inside(piece.start + elapsed + duration / 2)
        self._pacing.prepare(duration, allowed / 2)
        self._outlook.review(window.space)
        looks = _times(piece, elapsed + duration * method.looks)
        if self._pulses.forbid(window.space, looks, _INSTANT * piece.end):
            method.step = duration / 2
            return None
        found = method.cross(lambda ahead: self._rates(piece, elapsed + ahead), durations, allowed)
        if found is None:
            return None
        negative = float(np.maximum(-found.vectors, 0.0).sum(axis=1).max())
        error, target = np.nan_to_num(found.error + negative, nan=1e300), allowed / 2
        target += found.rounding
        proposed = duration * min(
            3.0, max(0.2, 0.85 * (target / (error + 1e-300)) ** (1 / found.order))
        )
        method.step = max(proposed, method.step) if proposed > 2 * duration else proposed
        if _MOST_ROUNDING < error - allowed <= found.rounding:
            method.step = 0.0
            return None
        vectors, leak = np.maximum(found.vectors, 0.0), allowed / 2 + 2 * error
        if error > target or not self._pacing.accepts(vectors[-1], duration, found.flows, leak):
            return None
        window.slack, window.is_bound = window.slack + error + allowed / 500, False
        return vectors


def _times(piece: Piece, offsets: Floats) -> Floats:
    first, last = (
        piece.inside(end) for end in (piece.start * (1 + _INSIDE), piece.end * (1 - _INSIDE))
    )
    return (piece.start + offsets).clip(first, last)
