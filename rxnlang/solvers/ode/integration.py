"""Integrates any network in time, with tolerances that follow the size of its amounts."""

from collections.abc import Callable, Mapping

import numpy as np

from rxnlang.network.network import Network
from rxnlang.solvers.ode.course import Course, Stuck
from rxnlang.solvers.ode.equations import Equations, equations_of
from rxnlang.solvers.ode.fading import require_no_return, worth_following
from rxnlang.solvers.ode.rewriting import with_ramps, with_soft_roots
from rxnlang.solvers.ode.stepping import Report, Tolerance
from rxnlang.solvers.ode.system import System
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import DivergenceError, ModelError, SimulationError
from rxnlang.support.memory import fits_in_memory
from rxnlang.support.progress import progress

DEFAULT_RTOL = 1e-9
# An amount is followed to its relative tolerance down to this share of its scale.
DEPTH = 1e-6
# And further by each of these in turn, for as long as it fades and could multiply again.
_DEEPER = 1e-12, 1e-38, 1e-50
_CHECKPOINTS = 201
# The later solutions may take this many times the evaluations of the first, and this many more.
_MOST_TIMES, _MOST_MORE = 30, 1_000_000


class OutOfPatience(Exception):
    """A course has used up its `Budget`."""


class Budget:
    """A `Report` that ends a course once the rates have been evaluated over `most` times."""

    def __init__(self, most: float, tell: Callable[[float], None] = lambda time: None) -> None:
        self.most, self.spent, self._tell = most, 0, tell

    def __call__(self, time: float, evaluations: int) -> None:
        self.spent += evaluations
        self._tell(time)
        if self.spent > self.most:
            raise OutOfPatience


def integrate(
    network: Network,
    times: Floats,
    *,
    rtol: float = DEFAULT_RTOL,
    atol: float | Floats | None = None,
    values: Mapping[str, float] | None = None,
    allow_negative: bool = False,
) -> dict[str, Floats]:
    """Each species, variable, changing parameter and observable at `times`.

    `values` replaces `network.values()`. An array `atol` runs over the species, then the variables,
    and is lowered for any that fade.
    """
    values = network.values() if values is None else values
    equations = equations_of(network)
    require_room(len(times), equations.size + len(equations.reported))
    course = solve_course(equations, values, times, rtol, atol, allow_negative)
    return named_columns(course.system, course.states, times, course.parameters)


def solve_course(
    equations: Equations,
    values: Mapping[str, float],
    times: Floats,
    rtol: float,
    atol: float | Floats | None = None,
    allow_negative: bool = False,
) -> Course:
    """Unless `atol` is one number, it solves again if some amount proves too small for it."""
    with progress("Solving the ODE") as report:
        budget = Budget(np.inf, lambda time: report(time / times[-1]))

        def attempt(absolute: float | Floats) -> Course:
            tolerance = Tolerance(rtol, np.full(equations.size, absolute))
            return follow(equations, values, times, tolerance, allow_negative, budget)

        if atol is not None and np.ndim(atol) == 0:
            return attempt(atol)
        if atol is None:
            atol = rtol * DEPTH * start_scale(System(equations, values), times[-1])
            course = attempt(atol)
            too_coarse = (course.peaks > 0) & (rtol * course.peaks < atol)
            finer = np.maximum(1e3 * rtol * DEPTH * course.peaks, 1e-30 * atol)
            finer = np.where(too_coarse, finer, atol)
        else:
            course, finer = attempt(atol), np.asarray(atol)
        budget.most, depths = _MOST_TIMES * budget.spent + _MOST_MORE, course.depths
        faded = worth_following(equations, course.faded())
        for deeper in _DEEPER:
            if not (faded | (finer < atol)).any():
                break
            depths = np.where(faded, deeper * depths, depths)
            atol = finer = np.where(faded, np.clip(deeper * atol, 1e-290, finer), finer)
            try:
                course = attempt(atol)
            except DivergenceError:
                raise
            except (SimulationError, OutOfPatience):
                # An amount that is only rounding noise cannot be followed more closely.
                break
            course.depths, faded = depths, worth_following(equations, course.faded())
        require_no_return(course, faded)
        return course


def follow(
    equations: Equations,
    values: Mapping[str, float],
    times: Floats,
    tolerance: Tolerance,
    allow_negative: bool,
    report: Report,
) -> Course:
    """Run a course. If it sticks at a threshold or a root, smooth that and run it again."""
    while True:
        try:
            return Course(System(equations, values), times, tolerance, allow_negative, report).run()
        except Stuck as stuck:
            if stuck.roots:
                floors = dict(zip(equations.names, (10 * tolerance.absolute).tolist(), strict=True))
                smoothed = with_soft_roots(equations.network, stuck.roots, floors)
            elif held := stuck.switches & equations.slides:
                floor = 1e3 * tolerance.absolute.max()
                smoothed = with_ramps(equations.network, held, tolerance.relative, floor)
            else:
                raise stuck.error from None
            equations = type(equations)(smoothed)


def with_checkpoints(times: Floats) -> Floats:
    """These times and more, since a solution may go wrong and recover between two outputs."""
    return np.union1d(times, np.linspace(0.0, times[-1], _CHECKPOINTS))


def require_room(times: int, columns: int) -> None:
    if not fits_in_memory(3 * 8 * times * columns):
        raise SimulationError(
            f"{columns:,} values at each of {times:,} times would not fit in memory",
            "Ask for fewer times.",
        )


def named_columns(
    system: System, states: Floats, times: Floats, parameters: Floats
) -> dict[str, Floats]:
    equations = system.equations
    columns = dict(zip(equations.names, states.T, strict=False))
    columns.update(zip(equations.assigned, parameters.T, strict=True))
    if equations.reported:
        moments = np.column_stack([states[:, : equations.size], times])
        reports = system.run(equations.reports, moments, parameters)
        columns.update(zip(equations.reported, reports.T, strict=True))
    return columns


def start_scale(system: System, until: float) -> Floats:
    """A first guess at how small each amount may be: the least that any starts at."""
    equations, sizes = system.equations, np.abs(system.start)
    for position in np.flatnonzero(~np.isfinite(sizes)):
        quantity = equations.network.quantities[equations.names[position]]
        cause = f"'{quantity.name}' starts at {system.start[position]}"
        raise ModelError(cause, "Give it a finite start value.", quantity.span)
    known = sizes[sizes > 0]
    if not known.size:
        gains = np.abs(system.derivative(system.start, 0.0)) * until
        known = np.append(gains[gains > 0], 1.0)
    scale = np.full(len(sizes), known.min())
    variables = slice(len(equations.network.species), None)
    scale[variables] = np.where(sizes > 0, sizes, scale)[variables]
    # A few Euler steps show which absent species will only ever be made in traces.
    reach = system.start.copy()
    for _ in range(3):
        reach = np.where(reach == 0, np.abs(system.derivative(reach, 0.0)) * until, reach)
    in_traces = (sizes == 0) & (reach > 0) & (reach < DEPTH * scale)
    return np.maximum(np.where(in_traces, np.maximum(reach, 1e-30 * scale), scale), 1e-200)
