"""Finds where, within one step, the state first crosses a threshold, however briefly."""

from itertools import compress

import numpy as np

from rxnlang.network.expressions import Expr
from rxnlang.network.operations import COMPARISONS
from rxnlang.network.parts import INSTANT
from rxnlang.runtime.interpreter import Floats
from rxnlang.solvers.ode.stepping import Step, Tolerance
from rxnlang.solvers.ode.system import System
from rxnlang.solvers.signals import Piece

_GRID = np.linspace(0.0, 1.0, 13)
# Enough to go down to an instant several times, and an end to searching in rounding noise.
_MOST_LOOKS = 200
# A true crossing, at its pace over all the time so far, covers this many times the tolerance.
_LEAST_HEADWAY = 300


class Watch:
    """Holds which side of each threshold the state is on, from the start of a piece."""

    def __init__(self, system: System, piece: Piece, state: Floats) -> None:
        self._system, self._piece = system, piece
        switches = system.equations.switches
        self._count = len(switches)
        self._rounds = np.array([switch.op not in COMPARISONS for switch in switches])
        self._sides = self.sides(state, piece.start)

    def sides(self, state: Floats, time: float) -> Floats:
        return self._system.run_at(self._system.equations.margins, state, time)[: self._count]

    def distances(self, state: Floats, time: float) -> Floats:
        return self._system.run_at(self._system.equations.margins, state, time)[self._count :]

    def creeps(self, step: Step, flipped: list[int], tolerance: Tolerance, far: Floats) -> bool:
        """Whether the state, once `far` from these thresholds, only came to rest at them.

        Its error alone has then carried it across.
        """
        before, after = step.between(np.array([step.start, step.end])).T
        start, end = self._piece.start + step.start, self._piece.start + step.end
        reached = self.distances(after, end)
        headway = np.abs(reached - self.distances(before, start)) * end / (step.end - step.start)
        if self._rounds[flipped].any() or not (headway < 1e-3 * far)[flipped].all():
            return False
        errors = np.diag(tolerance.absolute + tolerance.relative * np.abs(after))
        doubt = sum(np.abs(self.distances(after + error, end) - reached) for error in errors)
        return bool((headway < _LEAST_HEADWAY * doubt)[flipped].all())

    def flipped(self, state: Floats, time: float) -> list[int]:
        return np.flatnonzero(self.sides(state, time) != self._sides).tolist()

    def first_crossing(self, step: Step) -> Floats | None:
        """The times just before and just after it, since the start of the piece."""
        origin, equations = self._piece.start, self._system.equations
        pending = [(step.start, step.end, False)]
        looks = 0
        while pending:
            start, end, is_certain = pending.pop()
            if end - start <= INSTANT / 16 * (origin + max(end, 1e-6 * step.end)):
                if is_certain:
                    return np.array([start, end])
                continue
            looks += 1
            if looks > _MOST_LOOKS and not is_certain:
                continue
            grid = start + (end - start) * _GRID
            grid[-1] = end
            moments = np.empty((len(grid), equations.size + 1))
            moments[:, :-1] = step.between(grid)[: equations.size].T
            moments[:, -1] = np.minimum(origin + grid, self._piece.latest)
            results = self._system.run(equations.margins, moments)
            crossed = np.abs(results[1:, : self._count] - self._sides) > 0
            crossed = np.logical_or.reduce(crossed, axis=1)
            suspects = np.flatnonzero(crossed | self._near(results[:, self._count :]))
            if crossed.any():
                suspects = suspects[suspects <= crossed.argmax()]
            pending += [(grid[k], grid[k + 1], crossed[k]) for k in suspects[::-1]]
        return None

    def _near(self, margins: Floats) -> np.ndarray:
        """The cells in which a margin bends enough to have reached its threshold and come back."""
        with np.errstate(invalid="ignore"):
            bend = np.abs(margins[2:] - 2 * margins[1:-1] + margins[:-2]).max(0)
            distance = np.abs(margins - np.rint(margins) * self._rounds)
            return (np.minimum(distance[1:], distance[:-1]) < bend / 4).any(1)


def touched(system: System, state: Floats, time: float, tolerance: Tolerance) -> set[Expr]:
    """The switches whose thresholds the state is at, as near as can be told."""
    switches = system.equations.switches
    margins = system.run_at(system.equations.margins, state, time)[len(switches) :]
    slack = 100 * (tolerance.absolute + tolerance.relative * np.abs(state)).max()
    return set(compress(switches, np.abs(margins) <= slack))
