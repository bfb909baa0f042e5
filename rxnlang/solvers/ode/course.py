"""Follows a system through time: its pieces, its events and its outputs."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from rxnlang.expr.nodes import Expr
from rxnlang.expr.operations import evaluate
from rxnlang.network.counts import NOT_FINITE
from rxnlang.network.statements import INSTANT
from rxnlang.solvers.discontinuities import Piece
from rxnlang.solvers.ode.bdf import TERMS, interpolate, note_state
from rxnlang.solvers.ode.crossings import Watch, touched
from rxnlang.solvers.ode.failures import Breakdown, explain, negative_amount
from rxnlang.solvers.ode.rewriting import exponent
from rxnlang.solvers.ode.stepping import Report, Stepper, Tolerance
from rxnlang.solvers.ode.system import System
from rxnlang.solvers.ssa.driver.events import MAX_CASCADE
from rxnlang.solvers.timeline import Instant, instants, outputs_before
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import SimulationError

# This many crossings within this share of the time so far will not come to an end.
_CHATTER_COUNT, _CHATTER_SPAN = 40, 1e-5
_MANY_STEPS = 256


class Stuck(Exception):
    """The course cannot go on. It may be held at the thresholds of `switches`, or where `roots` of
    species are infinitely steep."""

    def __init__(
        self, error: SimulationError, switches: set[Expr], roots: Sequence[Expr] = ()
    ) -> None:
        self.error, self.switches, self.roots = error, switches, roots


class Course:
    """After `run`, `states` and `parameters` (those that events set) have a row for each time."""

    def __init__(
        self,
        system: System,
        times: Floats,
        tolerance: Tolerance,
        allow_negative: bool,
        report: Report,
    ) -> None:
        self.system, self.times = system, np.array(times, np.float64)
        self._equations, self._tolerance = system.equations, tolerance
        self._events = self._equations.network.events
        self._counts = 0 if allow_negative else len(self._equations.network.species)
        # Linear noise is not run again with softened roots.
        self._softens = system.size == self._equations.size
        self._until = float(times[-1])
        self._watch = Watch(system)
        self._stepper = Stepper(system, self._watch, tolerance, self._until, report)
        self.states = np.empty((len(times), system.size))
        self.parameters = np.empty((len(times), len(self._equations.assigned)))
        self._time, self._state, self._done = system.start_time, system.start, 0
        self.peaks = np.abs(system.start)
        # By how much each tolerance was lowered, because its entry faded.
        self.depths = np.ones(system.size)
        self._were_true = [0.0] * len(self._equations.watched)
        self._spent: set[int] = set()
        self._crossings: deque[tuple[float, list[int]]] = deque(maxlen=_CHATTER_COUNT)
        self._last_fired = (-1.0, 0)
        # Until this time, steps must be this short, since a longer one may have hidden a peak.
        self._caution = (-1.0, np.inf)

    def run(self) -> "Course":
        schedule = instants(self._equations.network, self._until)
        try:
            with np.errstate(all="ignore"):
                for instant in chain(schedule, [Instant(self._until, ())]):
                    while self._time < instant.time:
                        self._react(())
                        self._run_to(instant.time)
                    self._react(instant.events)
        except Breakdown as breakdown:
            self._check_signs(breakdown.state[None], [breakdown.time])
            error = explain(self.system, breakdown)
            held = touched(self.system, breakdown.state, breakdown.time, self._tolerance)
            raise Stuck(error, held, self._steep_roots(breakdown.state)) from None
        self._record(self._state, len(self.times))
        return self

    def faded(self) -> NDArray[np.bool_]:
        return self._stepper.faded()

    def _steep_roots(self, state: Floats, *, is_crawling: bool = False) -> list[Expr]:
        """Those of species that are all but 0.

        A softened root never reaches 0, so one that a switch may wait for is the last resort.
        """
        is_low = np.abs(state) < 100 * self._tolerance.absolute
        if is_crawling:
            is_low &= state != 0
            is_low[self._equations.switching] = False
        roots = [root for root, used in self._equations.roots.items() if is_low[used].any()]
        values = self.system.values_at(state, self._time) if roots else {}
        return [root for root in roots if 0 < evaluate(exponent(root), values) < 1]

    def _run_to(self, end: float) -> None:
        """Stops early if an event changes a signal, since the pieces are then out of date."""
        signals = self._equations.signals
        values = self.system.values_at(self._state, self._time) if signals.inputs else {}
        shaping = [k for k, key in enumerate(self._equations.assigned) if key in signals.inputs]
        before = self.system.assigned_parameters() if shaping else None
        for _, stop, longest, latest in signals.pieces(values, self._time, end):
            while self._time < stop:
                self._advance(Piece(self._time, stop, longest, max(latest, self._time)))
                if self._time >= end * (1 - INSTANT):
                    self._time = end
                    return
                self._react(())
                if shaping and (self.system.assigned_parameters() != before)[shaping].any():
                    return

    def _advance(self, piece: Piece) -> None:
        """Go to the end of the piece, or to the first crossing in it."""
        until, longest = self._caution
        if piece.start < until:
            end, latest = min(piece.end, until), min(piece.latest, until)
            piece = Piece(piece.start, end, min(piece.longest_step, longest), latest)
        due = outputs_before(self.times, piece.end)
        at_start = min(due, int(self.times.searchsorted(piece.start, "right")))
        self._record(self._state, at_start if self.system.size else due)
        if self.system.size:
            self._step_through(piece, due)
        else:
            self._time = piece.end

    def _step_through(self, piece: Piece, due: int) -> None:
        """`due` outputs come before the end of the piece."""
        equations, origin, state = self._equations, piece.start, self._state
        watch, peaks, reached, taken = self._watch, equations.peaks, 0.0, 0
        watch.begin(state, origin)
        if peaks.exist:
            held = dict(zip(equations.held[1:], watch.sides, strict=True))
            registers = peaks.registers(self.system.values_at(state, origin) | held)
            clock = float(origin), float(piece.latest), self._until
        for history, is_stopped in self._stepper.steps(piece, state):
            kept = len(history)
            if peaks.exist:
                kept = peaks.first_missed(registers, history, clock, self._tolerance)
            if is_stopped and kept == len(history):
                crossing = origin + float(watch.times[1])
                self._sample(history, origin, crossing * (1 - INSTANT), due)
                self._cross(min(max(crossing, math.nextafter(origin, math.inf)), piece.end))
                return
            if kept:
                reached, state = history[kept - 1, -2], history[kept - 1, :-2:TERMS].copy()
                self._sample(history, origin, origin + reached, due)
            if kept < len(history):
                self._caution = origin + history[kept, -2], history[kept, -1] / 4
                self._arrive(origin + reached, state)
                return
            taken += kept
            is_long = taken >= _MANY_STEPS and self._softens and equations.roots
            if is_long and self._steep_roots(state, is_crawling=True):
                raise Breakdown(origin + reached, state)
        self._arrive(piece.end, state)

    def _cross(self, time: float) -> None:
        watch = self._watch
        flipped = watch.flipped(watch.states[1], time)
        self._note_crossing(time, flipped)
        self._arrive(time, self.system.cross(flipped, watch.states, watch.times).copy())

    def _sample(self, history: Floats, origin: float, end: float, due: int) -> None:
        """Record the outputs up to `end`, of the first `due`."""
        rows = slice(self._done, min(due, int(self.times.searchsorted(end, "right"))))
        if rows.start < rows.stop:
            times, states = self.times[rows], self.states[rows]
            if interpolate(history, float(origin), times, states, self.peaks, self._counts):
                self._check_signs(states, times)
            self._record(states, rows.stop)

    def _arrive(self, time: float, state: Floats) -> None:
        self._time, self._state = float(time), state
        if note_state(state, self.peaks, self._counts):
            self._check_signs(state[None], [time])

    def _record(self, states: Floats, stop: int) -> None:
        """Fill the rows that are left before `stop`."""
        if stop > self._done:
            self.states[self._done : stop] = states
            if self._equations.assigned:
                self.parameters[self._done : stop] = self.system.assigned_parameters()
            self._done = stop

    def _check_signs(self, states: Floats, times: Floats | list[float]) -> None:
        """Refuse a species that the model drives below zero, and round a mere overshoot to 0."""
        self.peaks = np.fmax(self.peaks, np.abs(states).max(0, initial=0.0))
        counts = states[:, : self._counts]
        if counts.size and counts.min() < 0:
            slack = 10 * (self._tolerance.absolute + self._tolerance.relative * self.peaks)
            below = counts < -slack[: self._counts]
            suspects = below.any(0) & self._equations.may_run_out[: self._counts]
            for position in np.flatnonzero(suspects).tolist():
                for row in {below[:, position].argmax(), counts[:, position].argmin()}:
                    error = negative_amount(self.system, states[row], times[row], position)
                    if error:
                        raise error
            counts[(counts < 0) & ~below] = 0.0

    def _react(self, timed: Iterable[int]) -> None:
        """All events that are due fire, in file order; then the conditions are looked at again."""
        due = sorted([*timed, *self._turned_true()])
        firings = 0
        while firings + len(due) <= len(self._events) + MAX_CASCADE:
            if not due:
                return
            firings += len(due)
            for position in due:
                self._fire(position)
            due = self._turned_true()
        raise SimulationError(
            f"events set each other off without end at t = {self._time:.6g}",
            "Make sure that the assignments leave the conditions false, or use `once`.",
            self._events[self._last_fired[1]].span,
        )

    def _turned_true(self) -> list[int]:
        watched = self._equations.watched
        if not watched:
            return []
        for k in self._watch.undecided(self._state, self._time, self._were_true):
            if k not in self._spent:
                raise SimulationError(
                    f"near t = {self._time:.6g} the state comes to rest at this condition's "
                    "threshold, so the solver's error would decide whether it is met",
                    "Move the threshold clear of the resting value, as from `x <= 0` to "
                    "`x < 0.5`, or lower rtol and atol.",
                    self._events[watched[k]].span,
                )
        are_true = self.system.run_at(self._equations.conditions, self._state, self._time).tolist()
        were_true, self._were_true = self._were_true, are_true
        if are_true == were_true:
            return []
        turned = [k for k, now in enumerate(are_true) if now and not were_true[k]]
        turned = [k for k in turned if k not in self._spent]
        self._spent.update(k for k in turned if self._events[watched[k]].kind == "once")
        return [watched[k] for k in turned]

    def _fire(self, position: int) -> None:
        state = self.system.fire(position, self._state, self._time)
        self._last_fired = self._time, position
        for key in self._equations.outcomes[position]:
            index = self._equations.index.get(key)
            value = self.system.parameter(key) if index is None else state[index]
            if math.isnan(value) or (index is not None and math.isinf(value)):
                remedy = NOT_FINITE
            elif index is not None and index < self._counts and value < -1e-9 * self.peaks[index]:
                remedy = "Write max(0, ...). If negative values are meant, use allow_negative=True."
            else:
                continue
            cause = f"this event sets '{key}' to {value:.6g} at t = {self._time:.6g}"
            raise SimulationError(cause, remedy, self._events[position].span)
        self._arrive(self._time, state)

    def _note_crossing(self, time: float, flipped: list[int]) -> None:
        self._crossings.append((time, flipped))
        since = self._crossings[0][0]
        span = _CHATTER_SPAN * max(time, 1e-4 * self._until)
        if len(self._crossings) < _CHATTER_COUNT or time - since > span:
            return
        by_event = self._last_fired[0] >= since
        error = SimulationError(
            f"{'this event' if by_event else 'a rate'} switches ever faster near t = {time:.6g}",
            "Leave a gap between the thresholds that switch on and off, or use a steep hill().",
            self._events[self._last_fired[1]].span if by_event else None,
        )
        switches = self._equations.switches
        raise Stuck(error, {switches[k] for _, flips in self._crossings for k in flips})
