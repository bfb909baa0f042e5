"""Carries a window through a stretch of constant rates, by whichever method is cheaper."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from rxnlang.runtime.interpreter import Floats
from rxnlang.solvers.cme.krylov import is_worth_leaping, leap
from rxnlang.solvers.cme.outlook import Outlook
from rxnlang.solvers.cme.space import ESCAPED, TALLIES
from rxnlang.solvers.cme.window import Window

_FEWEST_JUMPS, _MOST_JUMPS = 200, 20_000
# Past this much work in a step, a longer one saves little and would hold up the progress bar.
_LONG_WORK = 5e8
# No leap costs less than this for each state.
_LEAP_WORK = 2000
# A basis serves outputs that differ this many times over in how long the stretch has run.
_LEAP_RATIO = 22
_ROUNDING = 2.3e-16


class March:
    """The step lengths and margins that have worked so far. Choices follow counts, never clocks."""

    def __init__(self, window: Window, outlook: Outlook) -> None:
        self._window, self._outlook = window, outlook
        self._limits = window.space.chain.limits
        self._stretching, self._margin, self._is_pressed = 1.0, 4.0, False
        self._fitted_at = self._leap_after = 0.0

    def run(
        self, outputs: Floats, span: float, allowed: float, report: Callable[[float], None]
    ) -> Iterator[Floats]:
        """Go on for `span`, within an error of `allowed`, and give each output's vector."""
        window, elapsed, longest = self._window, 0.0, math.inf
        ceiling = window.error + allowed
        while elapsed < span:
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
            self._leap_after = self._limits.spent + (self._limits.spent - before) / 2
            return None
        window.move_to(found.space)
        window.slack, window.is_bound = window.slack + found.error, False
        return found.vectors

    def _step(self, due: Floats, left: float, spare: float) -> tuple[float, Floats]:
        window = self._window
        duration, allowed = self._plan(left, spare)
        refit_work = 2e6 + 400 * window.space.size
        if self._is_pressed or self._limits.spent > self._fitted_at + 10 * refit_work:
            window.refit(duration, allowed, self._margin if self._is_pressed else 1.0)
            self._fitted_at = self._limits.spent
        retried = False
        while True:
            self._outlook.review(window.space)
            duration, allowed = self._plan(left, spare)
            stepper = window.stepper
            ahead = min(stepper.pace * left * stepper.step_work, 2 * _LEAP_WORK * window.space.size)
            self._limits.spend(1.3 * stepper.pace * duration * stepper.step_work, ahead)
            durations = np.append(due[due < duration], duration)
            self._limits.need(8 * window.space.size * len(durations), "room for its outputs")
            vectors = stepper.advance(window.vector, durations, allowed / 8)
            escaped = vectors[-1, ESCAPED - TALLIES] - window.tallies[ESCAPED]
            if escaped <= allowed / 2:
                break
            window.widen(stepper.flows, allowed / 20)
            retried = True
        window.slack += allowed / 8 + _ROUNDING * stepper.jumps
        self._learn(retried, escaped / allowed)
        return duration, vectors

    def _plan(self, left: float, spare: float) -> tuple[float, float]:
        """The next step's duration, and its share of the error."""
        stepper = self._window.stepper
        jumps = max(_FEWEST_JUMPS, 3e5 / stepper.step_work) * self._stretching
        most = min(_MOST_JUMPS, max(_FEWEST_JUMPS, _LONG_WORK / stepper.step_work))
        duration = min(jumps, most) / stepper.pace
        duration = left if left < 1.3 * duration else duration
        return duration, spare * max(duration / left, 1e-4)

    def _learn(self, retried: bool, pressure: float) -> None:
        if retried:
            self._stretching = max(1.0, self._stretching / 2)
            self._margin = min(self._margin + 2, 16.0)
        elif pressure < 1e-3:
            self._stretching = min(1.4 * self._stretching, 100.0)
            self._margin = max(self._margin - 0.5, 2.0)
        self._is_pressed = pressure > 0.03


def _leap_length(elapsed: float, due: Floats, left: float) -> float:
    """The shortest leap that leaves the rest to the fewest: early windows are the small ones."""
    end, first = elapsed + left, elapsed + (due[0] if due.size else left)
    while end > _LEAP_RATIO * first > 0:
        end /= _LEAP_RATIO
    return left if end == elapsed + left else end - elapsed
