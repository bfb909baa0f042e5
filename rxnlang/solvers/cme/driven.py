"""Carries a window through a stretch in which rates vary smoothly with t.

Each step is the two exponentials of `magnus`, each by uniformization. Two half steps against one
give the error estimate.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from rxnlang.network.errors import SimulationError
from rxnlang.runtime.interpreter import Floats
from rxnlang.solvers.cme.outlook import Outlook
from rxnlang.solvers.cme.space import ESCAPED, TALLIES, WALLED
from rxnlang.solvers.cme.window import Window
from rxnlang.solvers.magnus import LEAN, NODES
from rxnlang.solvers.signals import Piece

# The halves' error is 1/15 of the difference in the limit; this leaves room for short of it.
_ERROR_SHARE = 1 / 8
_MOST_JUMPS = 1000
_ROUNDING = 1e-15
# At the very end, rounding can take a rate that falls to 0 just below it.
_INSIDE = 1e-9


class Drive:
    def __init__(self, window: Window, outlook: Outlook) -> None:
        self._window, self._outlook = window, outlook
        self._limits = window.space.chain.limits
        self._step, self._fitted_at = math.inf, 0.0

    def run(
        self, outputs: Floats, piece: Piece, allowed: float, report: Callable[[float], None]
    ) -> Iterator[Floats]:
        """Like `March.run`, for a piece of time."""
        elapsed, span = 0.0, piece.end - piece.start
        self._check_rates(piece, piece.start + _INSIDE * span)
        for number, stop in enumerate([*outputs.tolist(), span]):
            while elapsed < stop:
                left = stop - elapsed
                duration = left / max(
                    1, math.ceil(left / min(self._step, piece.longest_step) - 0.01)
                )
                if self._try(piece, elapsed, duration, allowed * max(duration / span, 1e-4)):
                    elapsed = stop if duration == left else elapsed + duration
                    report(elapsed)
            if number < len(outputs):
                yield self._window.vector
        self._check_rates(piece, piece.end * (1 - _INSIDE))

    def _check_rates(self, piece: Piece, time: float) -> None:
        """No node of a step lies at its ends, where a rate may be the first to go negative."""
        self._window.space.rates_at({"t": piece.inside(time)})

    def _try(self, piece: Piece, elapsed: float, duration: float, allowed: float) -> bool:
        window, start = self._window, piece.start + elapsed
        window.space.chain.values["t"] = piece.inside(start + NODES[1] * duration)
        if self._limits.spent > self._fitted_at + 2e7 + 4000 * window.space.size:
            window.refit(duration, allowed / 4, 4.0)
            self._fitted_at = self._limits.spent
        self._outlook.review(window.space)
        stages = [
            self._stages(piece, start + offset * duration, share * duration)
            for offset, share in ((0, 1), (0, 0.5), (0.5, 0.5))
        ]
        self._flows, self._jumps = np.zeros(window.space.exits.size), 0
        busiest = max(float(rates.max(initial=0.0)) for pair in stages for rates in pair)
        if busiest * duration > _MOST_JUMPS:
            return self._shorten(0.8 * _MOST_JUMPS / busiest, elapsed, start)
        fine = self._apply([*stages[1], *stages[2]], duration / 4, allowed / 100)
        if fine[ESCAPED - TALLIES] - window.tallies[ESCAPED] > allowed / 4:
            window.widen(self._flows, allowed / 100)
            return False
        difference = np.abs(fine - self._apply(stages[0], duration / 2, allowed / 100))
        difference[WALLED - TALLIES] *= not window.space.chain.bounds.reflect
        error = _ERROR_SHARE * float(difference.sum())
        target = allowed / 2 + _ROUNDING * self._jumps
        proposed = duration * min(3.0, max(0.2, 0.85 * (target / (error + 1e-300)) ** 0.25))
        if error > target:
            return self._shorten(proposed, elapsed, start)
        self._step = max(proposed, self._step) if proposed > 2 * duration else proposed
        window.vector, window.is_bound = fine, False
        window.slack += error + allowed / 25
        return True

    def _shorten(self, step: float, elapsed: float, time: float) -> bool:
        if step < 1e-15 * elapsed or step < 1e-200:
            raise SimulationError(
                f"the rates change too fast to follow near t = {time:.6g}",
                "Look for a propensity that becomes infinite there.",
            )
        self._step = step
        return False

    def _stages(self, piece: Piece, start: float, duration: float) -> list[Floats]:
        """The rates to hold for each half of a step."""
        early, late = (
            self._window.space.rates_at({"t": piece.inside(start + node * duration)})
            for node in NODES
        )
        mean = (early + late) / 2
        lean = np.clip(LEAN * (late - early), -mean, mean)
        return [mean - lean, mean + lean]

    def _apply(self, stages: list[Floats], duration: float, tail: float) -> Floats:
        vector, stepper = self._window.vector, self._window.stepper
        for rates in stages:
            stepper.set_rates(rates)
            jumps = 10 + 1.5 * stepper.pace * duration
            self._limits.spend(3e5 + 10 * rates.size + jumps * stepper.step_work)
            (vector,) = stepper.advance(vector, np.array([duration]), tail)
            self._flows += stepper.flows
            self._jumps += stepper.jumps
        return vector
