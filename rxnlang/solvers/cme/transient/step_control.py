"""Keeps a window ahead of the probability, so that few steps leak and must be taken again."""

import math

import numpy as np

from rxnlang.solvers.cme.space.states import ESCAPED, TALLIES
from rxnlang.solvers.cme.transient.projection import Window
from rxnlang.support.arrays import Floats

_FEWEST_JUMPS, _MOST_JUMPS = 200, 20_000
# Past this much work in a step, a longer one saves little and would hold up the progress bar.
_LONG_WORK = 5e8
# A peak this many counts wide that travels gets this share of its width, as room ahead of it.
_WIDE, _LEAD = 500, 0.4


class Pacing:
    """The step lengths and margins that have worked so far. Choices follow counts, never clocks."""

    def __init__(self, window: Window) -> None:
        self._window, self._limits = window, window.space.chain.limits
        self._stretching, self._margin, self._fitted_at = 1.0, 4.0, 0.0
        self._is_pressed, self._retries = False, 0
        # Along each axis, the room to make ahead of the peak, and the time that it will last.
        self._lead, self._lasts = np.zeros(0), math.inf

    def duration(self, pace: float) -> float:
        """That of the next step, if it has jumps at this pace."""
        work = self._window.stepper.step_work
        jumps = min(max(_FEWEST_JUMPS, 3e5 / work) * self._stretching, self._lasts * pace)
        return max(_FEWEST_JUMPS, min(jumps, _MOST_JUMPS, _LONG_WORK / work)) / pace

    def prepare(self, duration: float, allowed: float) -> None:
        """Refit the window if it is pressed, or if that costs little beside the steps since."""
        window, travels = self._window, duration > self._lasts / 4
        is_due = self._limits.spent > self._fitted_at + 2e7 + 4000 * window.space.size
        if not self._retries and (self._is_pressed or is_due or travels):
            lead = self._lead * min(1.1 * duration / self._lasts, 3.0) if travels else None
            window.refit(duration, allowed, self._margin if self._is_pressed else 1.0, lead)
            self._fitted_at, self._is_pressed = self._limits.spent, False

    def accepts(self, after: Floats, duration: float, flows: Floats, allowed: float) -> bool:
        """Whether a step lost little enough. If not, the window is widened for another try."""
        window = self._window
        escaped = after[ESCAPED - TALLIES] - window.tallies[ESCAPED]
        if escaped > allowed / 2:
            self._retries += 1
            window.widen(flows, allowed / 20 ** min(self._retries + 1, 10))
            return False
        if self._retries:
            self._stretching = max(1.0, self._stretching / 2)
            self._margin = min(self._margin + 2, 16.0)
        elif escaped < 1e-3 * allowed:
            self._stretching = min(1.4 * self._stretching, 100.0)
            self._margin = max(self._margin - 0.5, 2.0)
        self._is_pressed, self._retries = escaped > 0.03 * allowed, 0
        self._watch(after[:-TALLIES], duration)
        return True

    def _watch(self, after: Floats, duration: float) -> None:
        """See how fast the mean moves. Only where it outruns the spread is a peak travelling."""
        space, before = self._window.space, self._window.probabilities
        extents = space.extents[: len(space.chain.network.species)]
        self._lead, self._lasts = np.zeros(extents.size), math.inf
        for axis in np.flatnonzero(extents > _WIDE) if after.sum() > 1e-100 else ():
            counts = space.states[:, axis]
            start, end = (p @ counts / p.sum() for p in (before, after))
            earlier, later = (
                math.sqrt(p @ (counts - mean) ** 2 / p.sum())
                for p, mean in ((before, start), (after, end))
            )
            if abs(end - start) > 10 * abs(later - earlier) + 1:
                self._lead[axis] = (end - start) / duration
                self._lasts = min(self._lasts, _LEAD * (12 * later + 1) / abs(self._lead[axis]))
        self._lead *= self._lasts if self._lead.any() else 0.0
