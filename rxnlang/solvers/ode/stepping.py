"""Carries a state across one smooth piece of time, with SciPy's stiff solvers."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import BDF, LSODA, ODEintWarning, OdeSolver, odeint
from scipy.sparse import csc_array

from rxnlang.network.parts import INSTANT
from rxnlang.runtime.interpreter import Floats
from rxnlang.solvers.ode.failures import Breakdown
from rxnlang.solvers.ode.newton import Solve
from rxnlang.solvers.ode.system import System
from rxnlang.solvers.signals import Piece

# Past this many equations, factorising a dense Jacobian costs more than all the rest.
DENSE_LIMIT = 150
REPORT_EVERY = 64
_WINDOW = 512 * REPORT_EVERY
_MOST_EVALUATIONS = 2e9
# Steps in a row, each shorter than an instant.
_MOST_CREEPING = 3000
_NEARLY_OVERFLOWING = 1e280


class Tolerance(NamedTuple):
    relative: float
    absolute: Floats


class Step(NamedTuple):
    """Times count from the start of the piece. `between` gives one column for each time."""

    start: float
    end: float
    state: Floats
    between: Callable[[Floats], Floats]


class Stepper:
    """`until` is the end of the whole job, and `report` is told the time now and then."""

    def __init__(
        self, system: System, tolerance: Tolerance, until: float, report: Callable[[float], None]
    ) -> None:
        self._system, self._tolerance = system, tolerance
        self._rates = system.derivative
        self._until, self._report = until, report
        self._origin = self._window_start = 0.0
        self._slow_windows = self._reports = 0
        self._countdown = REPORT_EVERY

    def sample(self, piece: Piece, state: Floats, elapsed: Floats) -> Floats:
        """The state at each of these times since the piece's start. The last must be its end."""
        if self._system.size <= DENSE_LIMIT:
            self._enter(piece)
            with warnings.catch_warnings(action="ignore", category=ODEintWarning):
                states, outcome = odeint(
                    self._derivative,
                    state,
                    np.append(0.0, elapsed),
                    Dfun=self._system.jacobian,
                    full_output=True,
                    rtol=self._tolerance.relative,
                    atol=self._tolerance.absolute,
                    tcrit=elapsed[-1:],
                    h0=self._first_step(state, elapsed[-1], piece.longest_step),
                    hmax=0.0 if math.isinf(piece.longest_step) else piece.longest_step,
                    mxstep=2**31 - 1,
                )
            # At a blow-up LSODA's step shrinks to 0, and it reports success without arriving.
            arrived = outcome["tcur"][-1] >= elapsed[-1] * (1 - INSTANT)
            if "successful" in outcome["message"] and arrived and np.isfinite(states[-1]).all():
                return states[1:]
        states, done = np.empty((len(elapsed), len(state))), 0
        for step in self.steps(piece, state):
            reached = np.searchsorted(elapsed, step.end, "right")
            if reached > done:
                states[done:reached] = step.between(elapsed[done:reached]).T
                done = int(reached)
        return states

    def steps(self, piece: Piece, state: Floats) -> Iterator[Step]:
        """LSODA is quicker, but only BDF backs away from a trial step that gives NaN.

        After a failure the next solver counts time afresh, and so can resolve a sudden collapse.
        """
        usual = LSODA if self._system.size <= DENSE_LIMIT else _StructuredBDF
        elapsed, span, creeping = 0.0, piece.end - piece.start, 0
        untried = [_StructuredBDF, usual]
        while untried:
            method, base = untried.pop(), elapsed
            self._enter(piece._replace(start=piece.start + base))
            if not np.abs([state, self._rates(state, 0.0)]).max() < _NEARLY_OVERFLOWING:
                break
            solver = method(
                lambda time, state: self._derivative(state, time).copy(),
                0.0,
                state,
                span - base,
                first_step=self._first_step(state, span - base, piece.longest_step),
                max_step=piece.longest_step,
                rtol=self._tolerance.relative,
                atol=self._tolerance.absolute,
                jac=self._system.shifted if method is _StructuredBDF else self._jacobian,
            )
            while creeping < _MOST_CREEPING and _advances(solver):
                before, state = elapsed, solver.y
                elapsed = span if solver.status == "finished" else min(base + solver.t, span)
                yield Step(before, elapsed, state, _interpolant(solver, base))
                if elapsed == span:
                    return
                creeping = creeping + 1 if elapsed - before < INSTANT * elapsed else 0
            if elapsed - base > 1e-6 * elapsed:
                untried = [_StructuredBDF, usual]
        raise Breakdown(piece.inside(piece.start + elapsed), state)

    def _first_step(self, state: Floats, span: float, longest: float) -> float:
        """LSODA's own choice, but within the quickest time scale, which it cannot see at rest."""
        rtol, atol = self._tolerance
        pace = np.abs(self._rates(state, 0.0) / (atol + rtol * np.abs(state))).max()
        stiffness = np.abs(self._system.slopes(state[: self._system.equations.size], 0.0)).max()
        step = min(rtol**0.5 * span, longest)
        rate = max(2 * stiffness, rtol**0.5 * pace)
        return step if not step * rate > 1 else max(1 / rate, 1e-300 * span)

    def _enter(self, piece: Piece) -> None:
        self._origin = piece.start
        self._system.enter(piece.start, piece.latest)

    def _jacobian(self, elapsed: float, state: Floats) -> Floats:
        return self._system.jacobian(state, elapsed)

    def _derivative(self, state: Floats, elapsed: float) -> Floats:
        self._countdown -= 1
        if not self._countdown:
            self._check_pace(self._origin + elapsed, state)
        return self._rates(state, elapsed)

    def _check_pace(self, time: float, state: Floats) -> None:
        self._report(time)
        self._countdown, self._reports = REPORT_EVERY, self._reports + 1
        if self._reports * REPORT_EVERY % _WINDOW:
            return
        gained, self._window_start = abs(time - self._window_start), time
        is_slow = not gained * _MOST_EVALUATIONS > (self._until - time) * _WINDOW
        self._slow_windows = self._slow_windows + 1 if is_slow else 0
        if self._slow_windows == 2:
            raise Breakdown(time, state.copy())


def _interpolant(solver: OdeSolver, base: float) -> Callable[[Floats], Floats]:
    """Built only if it is needed, which must be before the next step."""
    return lambda elapsed: solver.dense_output()(elapsed - base)


def _advances(solver: OdeSolver) -> bool:
    before = solver.t
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "lsoda")
        try:
            solver.step()
        except RuntimeError:
            # SuperLU refuses a matrix that is singular.
            return False
    return solver.status != "failed" and solver.t > before and np.isfinite(solver.y).all()


class _StructuredBDF(BDF):
    """SciPy's BDF, with `jac(state, time)(c)` giving the system's own solver of (I - c J) x = b.

    BDF forms `I - c*J` only to hand it to `lu`, so with I = 0 and J = -1, `lu` is handed c.
    """

    def __init__(self, *arguments: Any, jac: Callable[..., Any], **options: Any) -> None:
        super().__init__(*arguments, jac=csc_array((len(arguments[2]),) * 2), **options)

        def relinearise(elapsed: float, state: Floats) -> float:
            self._shifted = jac(state, elapsed)
            return -1.0

        self.I, self.J, self.jac = 0.0, relinearise(self.t, self.y), relinearise
        self.lu = lambda shift: self._shifted(shift)
        self.solve_lu, self._corrected = self._correction, math.nan
        # CVODE's choice. SciPy's own is far tighter than the error test needs.
        self.newton_tol = 0.1

    def _correction(self, solve: Solve, b: Floats) -> Floats:
        """BDF always iterates twice, though the first correction mostly leaves nothing to do."""
        scale = self.atol + self.rtol * np.abs(self.y)
        is_repeat, self._corrected = self._corrected == self.t, self.t
        residual = b / scale
        if is_repeat and residual @ residual < self.newton_tol**2 * len(b):
            return np.zeros(len(b))
        return solve(b, scale)
