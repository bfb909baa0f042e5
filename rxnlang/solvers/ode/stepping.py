"""Carries a state across one smooth piece of time, in batches of steps."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numba import float64, from_dtype, int64, types, uint32
from numpy.typing import NDArray

from rxnlang.kernels.addresses import address_of
from rxnlang.kernels.compiling import compiled_for
from rxnlang.solvers.discontinuities import Piece
from rxnlang.solvers.ode import bdf
from rxnlang.solvers.ode.elimination import FACTORS, Layout, factorise, substitute
from rxnlang.solvers.ode.failures import Breakdown
from rxnlang.solvers.ode.sums import ADD_UP, TABLES, VECTOR, add_up
from rxnlang.solvers.ode.system import COUPLING, System
from rxnlang.support.arrays import Floats

if TYPE_CHECKING:
    from rxnlang.solvers.ode.crossings import Watch

# Takes the time reached, and how often the rates were evaluated since it was last told.
Report = Callable[[float, int], None]

STEP_CONTROLS, ENTRIES, _MARKS = (from_dtype(d)[::1] for d in (bdf.CONTROL, bdf.ENTRY, bdf.MARK))
HISTORY = float64[:, ::1]
WATCHED = types.Tuple(
    [uint32[:, ::1], uint32[::1], uint32[::1], VECTOR, int64, _MARKS, HISTORY, HISTORY]
)

_WINDOW, _MOST_EVALUATIONS = 32_768, 2e9
# A batch ends soon enough for Ctrl-C, and fits in the processor's cache. The first is short, since
# whatever follows a missed peak is thrown away.
_BATCH_WORK, _BATCH_FLOATS, _FIRST_BATCH = 2e7, 2**17, 256
_MOST_REUSES = 2
_NO_LAYOUT = Layout(*[np.empty(0, np.uint32)] * 6)


class Tolerance(NamedTuple):
    relative: float
    absolute: Floats


class Stepper:
    """`until` is the end of the whole job."""

    def __init__(
        self, system: System, watch: "Watch", tolerance: Tolerance, until: float, report: Report
    ) -> None:
        self._system, self._watch, self._until, self._report = system, watch, until, report
        self._window_start, self._in_window, self._slow_windows = 0.0, 0, 0
        layout, width = system.layout(), bdf.TERMS * system.size + 2
        controls, self._entries = np.zeros(1, bdf.CONTROL), np.zeros(system.size, bdf.ENTRY)
        self._entries["absolute"] = tolerance.absolute
        self._now = now = controls[0]
        self._take_steps, now["add_up"], *solvers = _compiled()
        if layout:
            now["factorise"], now["substitute"] = solvers
        now["couple"], coupling = system.coupling()
        now["rtol"], now["is_wary"] = tolerance.relative, system.equations.has_formulas
        now["look_over"] = watch.address
        self._state, self._delta = np.empty(system.size), np.empty(system.size)
        self._history = np.empty((max(1, _BATCH_FLOATS // width), width))
        factors = (layout or _NO_LAYOUT).blank_factors()
        rates, slopes = system.rates.tables, system.slopes.tables
        self._arguments = (
            *(controls, self._entries, self._state, self._delta, self._history, rates, slopes),
            *(coupling, factors, np.empty(len(system.equations.jacobian.rows)), watch.tables),
        )
        work = sum([part.size for part in (*rates[:4], *slopes[:4], *factors)])
        work += bdf.CELLS * watch.tables[0].size
        self._allowance = int(_BATCH_WORK // (work + width)) + 1

    def faded(self) -> NDArray[np.bool_]:
        """The entries that have at some time fallen too low to be followed."""
        return self._entries["has_faded"] > 0

    def steps(self, piece: Piece, state: Floats) -> Iterator[tuple[Floats, bool]]:
        """Rows of history, which overwrite the last, and whether the watch has stopped them.

        The switches keep their sides throughout.
        """
        self._system.enter(piece.start, piece.latest)
        now, room, status = self._now, _FIRST_BATCH, bdf.GOING
        now["span"], now["longest"] = piece.end - piece.start, piece.longest_step
        now["order"], now["status"] = 0, status
        self._state[:], self._reuses = state, _MOST_REUSES
        while status == bdf.GOING:
            now["taken"], now["room"] = 0, min(room, len(self._history))
            now["evaluations"], room = self._allowance, min(4 * room, _BATCH_FLOATS)
            self._system.hold(self._watch.sides)
            self._fill_batch(now)
            self._system.release()
            status, taken = int(now["status"]), now["taken"]
            spent = self._allowance - int(now["evaluations"])
            is_slow = self._is_too_slow(piece.start + now["time"], spent)
            if taken:
                yield self._history[:taken], status == bdf.STOPPED
            if is_slow:
                break
        if status != bdf.ARRIVED:
            raise Breakdown(piece.inside(piece.start + now["time"]), self._entries["past"][:, 0])

    def _fill_batch(self, now: Any) -> None:
        self._take_steps(*self._arguments)
        while now["status"] == bdf.WANTS_SOLUTION:
            if now["age"] == now["iteration"] == 0:
                self._renew(now)
            self._delta[:] = self._solve(self._delta, self._entries["scale"])
            self._take_steps(*self._arguments)

    def _renew(self, now: Any) -> None:
        """A large system's Jacobian is costly to take apart, so it serves for several shifts."""
        self._reuses += 1
        if now["failures"] or self._reuses > _MOST_REUSES:
            self._shifted = self._system.shifted(self._state, now["time"] + now["step"])
            self._reuses = 0
        self._solve = self._shifted(now["shift"])

    def _is_too_slow(self, time: float, evaluations: int) -> bool:
        self._report(time, evaluations)
        self._in_window += evaluations
        if self._in_window >= _WINDOW:
            gained, left = abs(time - self._window_start), self._until - time
            is_slow = not gained * _MOST_EVALUATIONS > left * self._in_window
            self._slow_windows = self._slow_windows + 1 if is_slow else 0
            self._window_start, self._in_window = time, 0
        return self._slow_windows >= 2


@cache
def _compiled() -> tuple[Any, int, int, int]:
    """The kernel is called directly, since numba's look at so many types would take long."""
    model = TABLES, TABLES, COUPLING, FACTORS, VECTOR, WATCHED
    return (
        compiled_for(bdf.take_steps, (STEP_CONTROLS, ENTRIES, VECTOR, VECTOR, HISTORY, *model)),
        address_of(add_up, ADD_UP),
        address_of(factorise, (FACTORS, VECTOR, float64)),
        address_of(substitute, (FACTORS, VECTOR)),
    )
