"""One step of the variables that have no exact path: three-stage Radau IIA collocation.

The step finds the cubic that satisfies the equations at three times. Its end is of order 5, and it
is stable at any length. The stages are found by plain iteration while the step is short beside the
fastest rate, and by Newton's method when it is not; `codegen.newton` writes that linear algebra.

Rates, conditions and outputs all read the cubic, so it is the cubic's own error that is controlled:
by how much it misses the equations at two other times.
"""

import math

import numpy as np

from rxnlang.kernels.compiling import inlined, kernel
from rxnlang.kernels.interpreter import Index
from rxnlang.solvers.ssa.driver.layout import (
    BAD_VARIABLE,
    DERIVATIVES,
    FACTORISE,
    FILTER,
    FROM,
    LINEARISE,
    NEWTON,
    PULSES,
    RUNNING,
    STEP_FROM,
    STEP_TO,
    STEP_WIDTH,
    TIME,
    TO,
    UNDERFLOWED,
    Job,
    Plan,
    has_block,
    run_block,
)
from rxnlang.solvers.ssa.driver.variables import (
    CUBE,
    LEAST,
    LINEAR,
    MOST,
    PATH_REGISTERS,
    SQUARE,
    START,
    TINY,
    as_seen,
    bound_variables,
    has_resurfaced,
    least_width,
    on_path,
    on_tangent,
    start_exponentials,
)
from rxnlang.support.arrays import Floats

# The error allowed anywhere in one step, relative to the variable's size.
TOLERANCE = 1e-7

_ROOT = math.sqrt(6.0)
_NODES = np.array([(4.0 - _ROOT) / 10.0, (4.0 + _ROOT) / 10.0, 1.0])
WEIGHTS = np.array(
    [
        [(88.0 - 7.0 * _ROOT) / 360.0, (296.0 - 169.0 * _ROOT) / 1800.0, (3.0 * _ROOT - 2) / 225.0],
        [(296.0 + 169.0 * _ROOT) / 1800.0, (88.0 + 7.0 * _ROOT) / 360.0, -(3.0 * _ROOT + 2) / 225],
        [(16.0 - _ROOT) / 36.0, (16.0 + _ROOT) / 36.0, 1.0 / 9.0],
    ]
)
# The real eigenvalue of the weights. A defect times this and the width estimates an error.
_GAMMA = (6.0 + 81.0 ** (1 / 3) - 9.0 ** (1 / 3)) / 30.0
# The defect is taken at the start and at this share of the step, where it is a third as large.
_INSIDE, _INSIDE_WEIGHT = 0.4, 2.0

# After the path, a variable's memory holds its rise to each stage, three registers of work, its
# derivative at the start, the sum of the sizes of that derivative's terms, the rounding error of
# the step, the size under which it counts as 0, and the value that the model saw last.
RISE, WORK = PATH_REGISTERS, PATH_REGISTERS + 3
DERIVATIVE, MAGNITUDE, _NOISE, FLOOR, _SEEN = range(WORK + 3, WORK + 8)
STEP_REGISTERS = _SEEN + 1

# Plain iteration gains a digit at each turn while width times fastest rate is under this.
_NEWTON_FROM = 0.3
# Errors of iteration all lean one way, so they must be a small share of the tolerance.
_CONVERGED, _MOST_ITERATIONS = 0.001, 8
# A long step must also get this share of its own change right, or it could overshoot a resting
# value and cross a threshold there.
_SHARE_OF_CHANGE = 0.01
_ROUNDING = 8 * np.finfo(np.float64).eps
# Rounding excuses an error for up to this many of the fastest time scales, and so stays within the
# tolerance in a fast equilibrium.
_MOST_EXCUSED = 1e7
# The model does not see changes under this share of a variable until they add up to it. Rounding
# can then not carry a variable onto its resting value, or past it.
_DEAD_BAND = 1e-13
# A variable that something else feeds is followed down to this share of its peak, and one that
# starts at 0 from this share of the smallest other, which may be what seeds it. Following a fast
# one further would take thousands of steps.
_SHARE_OF_PEAK, _FIRST_FLOOR = 1e-12, 1e-30
# The usual limits on the change of the width, and the factor after a failed iteration.
_SAFETY, _MOST_SHRINKING, _MOST_WIDENING, _RETREAT = 0.85, 0.1, 5.0, 0.25
# After a jump has ended a step, the next is at most this many times as long as the part that was
# used. Another jump will probably end it too, and a short step takes fewer iterations.
_PAST_JUMPS = 10.0


@kernel(no_cpython_wrapper=True)
def start_all_paths(plan: Plan, job: Job, r: Floats, time: float) -> int:
    """Start the exact paths, and fit the cubics for one step from `time`. Gives a status."""
    if has_resurfaced(plan, r, time):
        return UNDERFLOWED
    latest = start_exponentials(plan, r, time)
    if latest != latest:
        return BAD_VARIABLE
    width, widening = r[STEP_WIDTH], _MOST_WIDENING
    if r[STEP_TO] == r[STEP_FROM] < time:
        width = min(width, _PAST_JUMPS * (time - r[STEP_FROM]))
    _start_cubics(plan, r, time)
    r[STEP_FROM] = r[FROM] = r[TIME] = time
    fastest, least = run_block(plan, LINEARISE, r), least_width(time)
    if not has_block(plan, FACTORISE):
        width, fastest = min(width, _NEWTON_FROM / fastest), 0.0
    while True:
        width = max(width, least)
        r[STEP_TO] = r[TO] = min(time + width, latest)
        taken = r[STEP_TO] - time
        is_stiff = taken * fastest > _NEWTON_FROM
        _prepare(plan, r, min(_GAMMA * taken, _MOST_EXCUSED / fastest), is_stiff)
        unsettled = _find_stages(plan, r, is_stiff)
        # At a jump in a derivative the stages never settle. Once they differ by less than the
        # tolerance, a step of Euler's method crosses it.
        if unsettled > (0.0 if is_stiff else 1.0) and width > least:
            width, widening = _RETREAT * min(width, taken), 1.0
            continue
        _fit_cubics(plan, r, unsettled == 0.0)
        error = _error(plan, r, is_stiff)
        factor = _SAFETY / math.sqrt(math.sqrt(error))
        if error <= 1.0 or width <= least:
            break
        # Rounding can make the step taken longer than the one asked for.
        width = min(width, taken) * (factor if factor > _MOST_SHRINKING else _MOST_SHRINKING)
        widening = 1.0
    # A step that an event cut short says nothing against a longer one.
    r[STEP_WIDTH] = max(taken * min(factor, widening), width if r[STEP_TO] == latest else 0.0)
    _hold_still(plan, r)
    r[TIME] = time
    return RUNNING if error == error else BAD_VARIABLE


@inlined
def _start_cubics(plan: Plan, r: Floats, time: float) -> None:
    smallest = 1.0
    for index in range(plan.integrated):
        size = abs(r[plan.variables[index]["slot"]])
        smallest = size if 0.0 < size < smallest else smallest
    for index in range(plan.integrated):
        variable = plan.variables[index]
        memory, seen = variable["memory"], r[variable["slot"]]
        exact = on_path(memory, r, time - r[STEP_FROM])
        # Unless an event has set it, the variable goes on from where its last cubic led.
        start = exact if as_seen(memory, r, exact) == seen else seen
        r[variable["slot"]], r[memory + START], r[memory + _SEEN] = start, start, seen
        r[memory + LEAST], r[memory + MOST] = -math.inf, math.inf
        floor = _SHARE_OF_PEAK * abs(start) if variable["is_fed"] else 0.0
        if r[memory + FLOOR] <= _FIRST_FLOOR and start == 0.0:
            floor = _FIRST_FLOOR * smallest
        elif variable["is_fed"] or abs(start) <= r[memory + FLOOR]:
            floor = max(floor, r[memory + FLOOR])
        r[memory + FLOOR] = max(floor, TINY)


@inlined
def _prepare(plan: Plan, r: Floats, duration: float, is_stiff: bool) -> None:
    """Factorise for this width, and find what rounding the derivatives does to each variable."""
    for index in range(plan.integrated):
        memory = plan.variables[index]["memory"]
        r[memory + WORK] = duration * r[memory + MAGNITUDE]
    if is_stiff:
        run_block(plan, FACTORISE, r)
        run_block(plan, FILTER, r)
    for index in range(plan.integrated):
        memory = plan.variables[index]["memory"]
        size = abs(r[memory + WORK]) + abs(r[memory + START]) + r[memory + FLOOR]
        r[memory + _NOISE] = _ROUNDING * size + TOLERANCE * TINY
        for stage in range(3):
            r[memory + RISE + stage], r[memory + WORK + stage] = 0.0, r[memory + DERIVATIVE]


@inlined
def _find_stages(plan: Plan, r: Floats, is_stiff: bool) -> float:
    """Iterate from the start's derivatives. Gives 0 on converging, or else the last correction."""
    width, last = r[STEP_TO] - r[STEP_FROM], math.inf
    for iteration in range(_MOST_ITERATIONS):
        for stage in range(3 if iteration else 0):
            r[TIME] = r[STEP_FROM] + _NODES[stage] * width
            for index in range(plan.integrated):
                variable = plan.variables[index]
                memory = variable["memory"]
                r[variable["slot"]] = r[memory + START] + r[memory + RISE + stage]
            run_block(plan, DERIVATIVES, r)
            for index in range(plan.integrated):
                variable = plan.variables[index]
                r[variable["memory"] + WORK + stage] = r[variable["derivative"]]
        change = _correct_stages(plan, r, width, is_stiff)
        if not change < math.inf:
            return math.inf
        if iteration:
            # Corrections that fall by a steady ratio leave this much to come.
            if change * change <= _CONVERGED * (last - change):
                return 0.0
            if change >= last and iteration > 1:
                return change
        last = change
    return last


@inlined
def _correct_stages(plan: Plan, r: Floats, width: float, is_stiff: bool) -> float:
    """From the stages' derivatives in WORK. Gives the greatest correction, over what is allowed."""
    for index in range(plan.integrated):
        memory = plan.variables[index]["memory"]
        a, b, c = r[memory + WORK], r[memory + WORK + 1], r[memory + WORK + 2]
        for stage in range(3):
            mean = WEIGHTS[stage, 0] * a + WEIGHTS[stage, 1] * b + WEIGHTS[stage, 2] * c
            r[memory + WORK + stage] = width * mean - r[memory + RISE + stage]
    if is_stiff:
        run_block(plan, NEWTON, r)
    worst = 0.0
    for index in range(plan.integrated):
        memory, change = plan.variables[index]["memory"], 0.0
        for stage in range(3):
            r[memory + RISE + stage] += r[memory + WORK + stage]
            change += abs(r[memory + WORK + stage])
        worst = _worse(worst, _excess(memory, r, change / 3.0, is_stiff))
    return worst


@inlined
def _excess(memory: Index, r: Floats, error: float, is_stiff: bool) -> float:
    """An error over what is allowed. Rounding is excused."""
    start, rise = r[memory + START], r[memory + RISE + 2]
    allowed = TOLERANCE * (max(abs(start), abs(start + rise)) + r[memory + FLOOR])
    if is_stiff:
        allowed = min(allowed, _SHARE_OF_CHANGE * max(abs(rise), abs(r[memory + RISE + 1])))
    return (error - r[memory + _NOISE]) / (allowed + r[memory + _NOISE])


@inlined
def _worse(worst: float, excess: float) -> float:
    """The greater, or NaN if either is."""
    return excess if excess > worst or excess != excess else worst


@inlined
def _fit_cubics(plan: Plan, r: Floats, is_solved: bool) -> None:
    """Through the stages, by divided differences. Without stages, Euler's method moves time on."""
    width = r[STEP_TO] - r[STEP_FROM]
    early, late = _NODES[0] * width, _NODES[1] * width
    for index in range(plan.integrated):
        memory = plan.variables[index]["memory"]
        a = b = c = r[memory + DERIVATIVE]
        if is_solved:
            a, b = r[memory + RISE] / early, r[memory + RISE + 1] / late
            c = r[memory + RISE + 2] / width
        first, second = (b - a) / (late - early), (c - b) / (width - late)
        r[memory + CUBE] = cube = (second - first) / (width - early)
        r[memory + SQUARE] = first - cube * (early + late)
        r[memory + LINEAR] = a - early * (first - cube * late)
        r[memory + RISE + 1], r[memory + RISE + 2] = b * late, c * width


@inlined
def _error(plan: Plan, r: Floats, is_stiff: bool) -> float:
    """The cubics' worst error, over what is allowed. NaN if a derivative is not finite."""
    width, worst = r[STEP_TO] - r[STEP_FROM], 0.0
    r[TIME] = r[STEP_FROM] + _INSIDE * width
    for index in range(plan.integrated):
        variable = plan.variables[index]
        r[variable["slot"]] = on_path(variable["memory"], r, _INSIDE * width)
    run_block(plan, DERIVATIVES, r)
    for index in range(plan.integrated):
        variable = plan.variables[index]
        memory = variable["memory"]
        inside = r[variable["derivative"]] - on_tangent(memory, r, _INSIDE * width)
        r[memory + WORK + 1] = r[memory + DERIVATIVE] - r[memory + LINEAR]
        r[memory + WORK + 2] = _INSIDE_WEIGHT * inside
    # A derivative's range in the step may show a pulse that all those times fell either side of.
    has_pulses = has_block(plan, PULSES)
    if has_pulses:
        bound_variables(plan, r)
        run_block(plan, PULSES, r)
    for check in range(0 if has_pulses else 1, 3):
        for index in range(plan.integrated):
            memory = plan.variables[index]["memory"]
            r[memory + WORK] = r[memory + WORK + check]
        if is_stiff:
            # A fast variable forgets a defect long before the step is over.
            run_block(plan, FILTER, r)
        for index in range(plan.integrated):
            memory = plan.variables[index]["memory"]
            error = _GAMMA * width * abs(r[memory + WORK])
            excess = _excess(memory, r, error, is_stiff)
            worst = _worse(worst, excess if check or excess == excess else math.inf)
    return worst


@inlined
def _hold_still(plan: Plan, r: Floats) -> None:
    """Keep each variable where the model saw it last, if it stays within the dead band of that."""
    for index in range(plan.integrated):
        variable = plan.variables[index]
        memory = variable["memory"]
        seen, offset = r[memory + _SEEN], r[memory + START] - r[memory + _SEEN]
        farthest = max(abs(offset + r[memory + RISE + 1]), abs(offset + r[memory + RISE + 2]))
        if farthest <= _DEAD_BAND * (abs(seen) + r[memory + FLOOR]):
            r[memory + LEAST] = r[memory + MOST] = seen
        r[variable["slot"]] = seen
