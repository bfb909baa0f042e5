"""Carries a window through a stretch of constant rates, by whichever method is cheaper."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from rxnlang.solvers.cme.transient.explosion import Outlook
from rxnlang.solvers.cme.transient.krylov import is_worth_leaping, leap
from rxnlang.solvers.cme.transient.projection import Window
from rxnlang.solvers.cme.transient.step_control import Pacing
from rxnlang.support.arrays import Floats

# No leap costs less than this for each state.
_LEAP_WORK = 2000
# A basis serves outputs that differ this many times over in how long the stretch has run.
_LEAP_RATIO = 22
_ROUNDING = 2.3e-16


class March:
    def __init__(self, window: Window, outlook: Outlook) -> None:
        self._window, self._outlook = window, outlook
        self._limits = window.space.chain.limits
        self._pacing, self._leap_after, self._patience = Pacing(window), 0.0, 0.5

    def run(
        self, outputs: Floats, span: float, allowed: float, report: Callable[[float], None]
    ) -> Iterator[Floats]:
        """Go on for `span`, within an error of `allowed`, and give each output's vector."""
        window, elapsed, longest = self._window, 0.0, math.inf
        ceiling = window.error + allowed
        while elapsed < span and not window.drop_remains(1e-3 * allowed):
            left, spare = span - elapsed, max(ceiling - window.error, 1e-3 * allowed)
            due = np.maximum(outputs - elapsed, 0.0)
            duration = min(_leap_length(elapsed, due, left), longest)
            vectors = None
            if elapsed > 0 and self._may_leap(duration):
                share = spare * max(duration / left, 0.05)
                vectors = self._leap(np.append(due[due < duration], duration), share)
                if vectors is None:
                    longest = duration / 4
                    continue
            if vectors is None:
                duration, vectors = self._step(due, left, spare)
            yield from vectors[:-1]
            window.vector = vectors[-1].copy()
            outputs = outputs[len(vectors) - 1 :]
            elapsed = span if duration == left else elapsed + duration
            longest += duration
            report(elapsed)
        for _ in outputs:
            yield window.vector

    def _may_leap(self, duration: float) -> bool:
        window, spent = self._window, self._limits.spent
        stepping = window.stepper.pace * duration * window.stepper.step_work
        if stepping < _LEAP_WORK * window.space.size or spent < self._leap_after:
            return False
        if is_worth_leaping(window, duration):
            return True
        self._leap_after = spent + _LEAP_WORK * window.space.size
        return False

    def _leap(self, durations: Floats, allowed: float) -> Floats | None:
        window, before = self._window, self._limits.spent
        found = leap(window, durations, allowed, self._outlook)
        if not found:
            # Failed leaps take a bounded share of the work.
            self._leap_after = self._limits.spent + (self._limits.spent - before) * self._patience
            self._patience = min(1.5 * self._patience, 3.0)
            return None
        self._patience = 0.5
        window.move_to(found.space)
        window.slack, window.is_bound = window.slack + found.error, False
        return found.vectors

    def _step(self, due: Floats, left: float, spare: float) -> tuple[float, Floats]:
        window = self._window
        self._pacing.prepare(*self._plan(left, spare))
        while True:
            self._outlook.review(window.space)
            duration, allowed = self._plan(left, spare)
            stepper = window.stepper
            self._limits.spend(1.3 * stepper.pace * duration * stepper.step_work)
            durations = np.append(due[due < duration], duration)
            self._limits.need(8 * window.space.size * len(durations), "room for its outputs")
            vectors = stepper.advance(window.vector, durations, allowed / 8)
            if self._pacing.accepts(vectors[-1], duration, stepper.flows, allowed):
                break
        window.slack += allowed / 8 + _ROUNDING * stepper.jumps
        return duration, vectors

    def _plan(self, left: float, spare: float) -> tuple[float, float]:
        """The next step's duration, and its share of the error."""
        duration = self._pacing.duration(self._window.stepper.pace)
        duration = left if left < 1.3 * duration else duration
        return duration, spare * max(duration / left, 1e-4)


def _leap_length(elapsed: float, due: Floats, left: float) -> float:
    """The shortest leap that leaves the rest to the fewest: early windows are the small ones."""
    end, first = elapsed + left, elapsed + (due[0] if due.size else left)
    while end > _LEAP_RATIO * first > 0:
        end /= _LEAP_RATIO
    return left if end == elapsed + left else end - elapsed
