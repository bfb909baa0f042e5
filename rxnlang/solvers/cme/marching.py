"""Carries a window through a stretch of constant rates, by whichever method is cheaper."""

from collections.abc import Callable, Iterator

import numpy as np

from rxnlang.runtime.interpreter import Floats
from rxnlang.solvers.cme.krylov import leap
from rxnlang.solvers.cme.outlook import Outlook
from rxnlang.solvers.cme.space import ESCAPED, TALLIES
from rxnlang.solvers.cme.window import Window

_FEWEST_JUMPS, _MOST_JUMPS = 200, 20_000
_LEAP_JUMPS = 2000
# How far past the time so far a leap may go: the distribution changes ever more slowly.
_LEAP_RATIO = 40
_ROUNDING = 2.3e-16


class March:
    """The step lengths and margins that have worked so far. Choices follow counts, never clocks."""

    def __init__(self, window: Window, outlook: Outlook) -> None:
        self._window, self._outlook = window, outlook
        self._limits = window.space.chain.limits
        self._stretching, self._margin = 1.0, 4.0
        self._fitted_at = self._leap_after = 0.0

    def run(
        self, outputs: Floats, span: float, allowed: float, report: Callable[[float], None]
    ) -> Iterator[Floats]:
        """Go on for `span`, adding at most `allowed` to the error, and give each output's vector."""
        window, elapsed, reach, may_reach = self._window, 0.0, 0.0, _LEAP_RATIO
        ceiling = window.error + allowed
        while elapsed < span:
            left, spare = span - elapsed, max(ceiling - window.error, 1e-3 * allowed)
            due = np.maximum(outputs - elapsed, 0.0)
            duration = left if left < 2 * reach else reach
            vectors = None
            if self._may_leap(duration):
                share = spare * max(duration / left, 0.05)
                vectors = self._leap(np.append(due[due < duration], duration), share)
                may_reach = _LEAP_RATIO if vectors is not None else may_reach / 4
                if vectors is None:
                    reach = duration / 4
                    continue
            if vectors is None:
                duration, vectors = self._step(due, left, spare, lambda done: report(elapsed + done))  # noqa: B023
            yield from vectors[:-1]
            window.vector = vectors[-1].copy()
            outputs = outputs[len(vectors) - 1 :]
            elapsed = span if duration == left else elapsed + duration
            reach = max(may_reach * elapsed, 2 * duration)
            report(elapsed)
        for _ in outputs:
            yield window.vector

    def _may_leap(self, duration: float) -> bool:
        long = self._window.stepper.pace * duration > _LEAP_JUMPS
        return long and self._limits.spent >= self._leap_after

    def _leap(self, durations: Floats, allowed: float) -> Floats | None:
        window, before = self._window, self._limits.spent
        found = leap(window, durations, allowed)
        if not found:
            # Failed leaps take a bounded share of the work.
            self._leap_after = self._limits.spent + 2 * (self._limits.spent - before)
            return None
        window.move_to(found.space)
        window.slack, window.is_bound = window.slack + found.error, False
        self._outlook.review(window)
        return found.vectors

    def _step(
        self, due: Floats, left: float, spare: float, report: Callable[[float], None]
    ) -> tuple[float, Floats]:
        window = self._window
        duration, allowed = self._plan(left, spare)
        refit_work = 2e6 + 400 * window.space.size
        if self._limits.spent > self._fitted_at + 10 * refit_work:
            window.refit(duration, allowed, self._margin)
            self._fitted_at = self._limits.spent
        retried = False
        while True:
            self._outlook.review(window)
            duration, allowed = self._plan(left, spare)
            stepper = window.stepper
            ahead = min(stepper.pace * left, 2 * _LEAP_JUMPS) * stepper.step_work
            self._limits.spend(1.3 * stepper.pace * duration * stepper.step_work, ahead)
            durations = np.append(due[due < duration], duration)
            self._limits.need(8 * window.space.size * len(durations), "room for its outputs")
            vectors = stepper.advance(
                window.vector, durations, allowed / 8, lambda part: report(part * duration)  # noqa: B023
            )
            escaped = vectors[-1, ESCAPED - TALLIES] - window.tallies[ESCAPED]
            if escaped <= allowed / 2:
                break
            window.widen(stepper.flows, allowed / 50)
            retried = True
        window.slack += allowed / 8 + _ROUNDING * stepper.jumps
        self._learn(retried, escaped / allowed)
        return duration, vectors

    def _plan(self, left: float, spare: float) -> tuple[float, float]:
        """The next step's duration, and its share of the error."""
        stepper = self._window.stepper
        jumps = max(_FEWEST_JUMPS, 3e5 / stepper.step_work) * self._stretching
        duration = min(jumps, _MOST_JUMPS) / stepper.pace
        duration = left if left < 1.3 * duration else duration
        return duration, spare * max(duration / left, 1e-4)

    def _learn(self, retried: bool, pressure: float) -> None:
        if retried:
            self._stretching = max(1.0, self._stretching / 2)
            self._margin = min(self._margin + 2, 16.0)
        elif pressure < 1e-3:
            self._stretching = min(1.4 * self._stretching, 100.0)
            self._margin = max(self._margin - 0.5, 2.0)
        if pressure > 1e-2:
            self._fitted_at = -np.inf
