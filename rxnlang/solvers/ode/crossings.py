"""Finds where, within a step, the state first crosses a threshold, however briefly."""

from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from rxnlang.expr.nodes import Expr
from rxnlang.kernels.addresses import address_of
from rxnlang.kernels.compiling import helper, kernel
from rxnlang.kernels.interpreter import execute
from rxnlang.network.statements import INSTANT
from rxnlang.solvers.ode import bdf
from rxnlang.solvers.ode.bdf import CELLS, STOPPED, value_at
from rxnlang.solvers.ode.stepping import ENTRIES, HISTORY, STEP_CONTROLS, WATCHED, Tolerance
from rxnlang.solvers.ode.system import System
from rxnlang.support.arrays import Floats

# Enough to go down to an instant several times, and an end to searching in rounding noise.
_MOST_LOOKS = 400
# More than the times that a step can be cut into cells before they are shorter than an instant.
_DEEPEST = 24
# A true crossing, at its pace over all the time so far, covers this many times the tolerance.
_LEAST_HEADWAY = 300


class Watch:
    """Holds which side of each threshold the state is on, and whether it has come to rest there.

    When the kernel stops, `states` are those at the `times` just before and just after a crossing.
    """

    def __init__(self, system: System) -> None:
        equations = system.equations
        self._system, self._count = system, len(equations.switches)
        self._marks = marks = np.zeros(self._count, bdf.MARK)
        marks["rounds"], marks["decides"] = equations.rounding, equations.deciding
        self.sides, self._doubts = marks["side"], marks["doubt"]
        self.states, cells = np.empty((2, system.size)), np.empty((CELLS * _DEEPEST, 3))
        self.times = cells[0, :2]
        code, outputs = equations.code_of(equations.margins)
        model = code, outputs, equations.switching, system.registers, equations.size
        self.tables = (*model, marks, cells, self.states)
        self.address = _address() if self._count else 0

    def begin(self, state: Floats, time: float) -> None:
        if self._count:
            self.sides[:] = self._measure(state, time)[: self._count]

    def flipped(self, state: Floats, time: float) -> list[int]:
        return (self._measure(state, time)[: self._count] != self.sides).nonzero()[0].tolist()

    def undecided(self, state: Floats, time: float, were_true: list[float]) -> list[int]:
        """The conditions that would change across a threshold at which the state is resting.

        If it stopped there as it crossed, they count only when they turn true.
        """
        if not np.count_nonzero(self._doubts):
            return []
        system, conditions = self._system, self._system.equations.conditions
        sides, distances = self._measure(state, time).reshape(2, -1)
        self._doubts[np.abs(distances) > _LEAST_HEADWAY * self._doubts] = 0.0
        are_true = system.run_at(conditions, state, time) != 0
        changes = np.zeros(len(are_true), np.bool_)
        for k in np.flatnonzero(self._doubts):
            system.hold(np.where(np.arange(self._count) == k, 1 - sides, sides))
            differ = (system.run_at(conditions, state, time) != 0) != are_true
            system.release()
            has_left = self._marks[k]["excursion"] > _LEAST_HEADWAY * self._doubts[k]
            changes |= differ & (has_left | (are_true > were_true))
        return np.flatnonzero(changes).tolist()

    def _measure(self, state: Floats, time: float) -> Floats:
        return self._system.run_at(self._system.equations.margins, state, time)


def touched(system: System, state: Floats, time: float, tolerance: Tolerance) -> set[Expr]:
    """The switches whose thresholds the state is at, as near as can be told."""
    switches = system.equations.switches
    margins = system.run_at(system.equations.margins, state, time)[len(switches) :]
    slack = 100 * (tolerance.absolute + tolerance.relative * np.abs(state)).max()
    return set(compress(switches, np.abs(margins) <= slack))


@cache
def _address() -> int:
    return address_of(_look_over, (WATCHED, STEP_CONTROLS, ENTRIES, HISTORY))


@kernel
def _look_over(watched: Any, controls: Any, entries: Any, history: Floats) -> int:
    """Stop at the first crossing in the last step, or at its end if it has come to rest.

    `cells` is a stack of (start, end, whether it is certain to hold a crossing), earliest on top.
    """
    _, _, _, registers, _, marks, cells, states = watched
    now = controls[0]
    row, origin = now.taken - 1, registers[-2]
    start, end, certain = now.last_time, now.time, 0.0
    depth = looks = 0
    has_settled = False
    while True:
        if looks and end - start <= INSTANT / 16 * (origin + max(end, 1e-6 * now.time)):
            if certain:
                break
        elif looks < _MOST_LOOKS or certain:
            crossed = _sample(watched, history, row, start, end)
            if looks == 0:
                has_settled = _settles(watched, now, entries)
            looks += 1
            suspects = _near_misses(marks) | 1 << crossed
            for cell in range(min(crossed, CELLS - 1), -1, -1):
                if suspects >> cell & 1 and depth < len(cells):
                    cells[depth, 0] = _point(start, end, cell)
                    cells[depth, 1], cells[depth, 2] = _point(start, end, cell + 1), cell == crossed
                    depth += 1
        if depth == 0:
            if not has_settled:
                return row
            start = end = now.time
            break
        depth -= 1
        start, end, certain = cells[depth, 0], cells[depth, 1], cells[depth, 2]
    now.status, cells[0, 0], cells[0, 1] = STOPPED, start, end
    for side in range(2):
        for i in range(entries.size):
            states[side, i] = value_at(history, row, i, (cells[0, side] - now.time) / now.last_step)
    return row


@helper
def _point(start: float, end: float, point: int) -> float:
    return end if point == CELLS else start + (end - start) * (point / CELLS)


@helper
def _sample(watched: Any, history: Floats, row: int, start: float, end: float) -> int:
    """Note the margins on a grid. It gives the first cell to end across a threshold, or CELLS."""
    code, outputs, used, registers, count, marks, _, _ = watched
    crossed, length = CELLS, history[row, -1]
    for point in range(CELLS + 1):
        elapsed = _point(start, end, point)
        for i in used:
            registers[i] = value_at(history, row, i, (elapsed - history[row, -2]) / length)
        registers[count] = min(registers[-2] + elapsed, registers[-1])
        execute(code, 0, code.shape[0], registers)
        for k in range(marks.size):
            marks[k].margins[point] = registers[outputs[marks.size + k]]
            if point and abs(registers[outputs[k]] - marks[k].side) > 0:
                crossed = min(crossed, point - 1)
    return crossed


@helper
def _near_misses(marks: Any) -> int:
    """A bit for each cell in which a margin bends enough to reach its threshold and come back."""
    cells = 0
    for k in range(marks.size):
        margins, bend = marks[k].margins, 0.0
        for point in range(1, CELLS):
            bend = max(bend, abs(margins[point + 1] - 2 * margins[point] + margins[point - 1]))
        for point in range(CELLS + 1):
            margin = margins[point]
            if abs(margin - np.rint(margin) if marks[k].rounds else margin) < bend / 4:
                cells |= 3 << point >> 1
    return cells


@helper
def _settles(watched: Any, now: Any, entries: Any) -> bool:
    """Whether the step has crept up to an event's threshold, so that error alone could cross it.

    The registers hold its end. `doubt` is then how far the margin may be out, and `excursion`
    is how far it has been since it last crossed.
    """
    code, outputs, used, registers, _, marks, _, _ = watched
    has_settled = False
    for k in range(marks.size):
        mark, margin = marks[k], outputs[marks.size + k]
        before, after = mark.margins[0], mark.margins[CELLS]
        mark.farthest = max(mark.farthest, abs(before))
        if abs(after) > _LEAST_HEADWAY * mark.doubt:
            mark.doubt = 0.0
        headway = abs(after - before) * (registers[-2] + now.time) / now.last_step
        has_passed = before * after <= 0 and before != 0
        mark.excursion = max(mark.excursion, abs(before))
        is_closing = has_passed or abs(after) < abs(before)
        is_slow = max(headway, abs(after)) < 1e-3 * mark.farthest
        if mark.decides and not mark.doubt and is_closing and is_slow:
            doubt = 0.0
            for i in used:
                exact = registers[i]
                registers[i] += entries[i].scale
                execute(code, 0, code.shape[0], registers)
                registers[i], doubt = exact, doubt + abs(registers[margin] - after)
            is_back = abs(after) < doubt < mark.excursion / _LEAST_HEADWAY
            if headway < _LEAST_HEADWAY * doubt and (has_passed or is_back):
                mark.doubt, has_settled = doubt, True
        if has_passed and not mark.doubt:
            mark.excursion = 0.0
    return has_settled
