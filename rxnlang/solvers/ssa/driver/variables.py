"""The paths of continuous variables, from one change of the state to the next.

A variable whose equation is linear in itself and reads nothing else that moves follows an exact
exponential, at any rate. The others, which come first in the plan, follow the cubics of `radau`.
"""

import math

from rxnlang.kernels.compiling import inlined, kernel
from rxnlang.kernels.interpreter import Index
from rxnlang.solvers.ssa.driver.layout import (
    BAD_VARIABLE,
    EVENT,
    EXPONENTIALS,
    FIRED,
    FROM,
    RUNNING,
    STEP_FROM,
    STEP_TO,
    TIME,
    TO,
    UNDERFLOWED,
    Job,
    Plan,
    run_block,
)
from rxnlang.support.arrays import Floats

# A path's registers, from the variable's `memory`. With an EXPONENT of 0 it is a cubic in the time
# since STEP_FROM. With any other, it runs from START towards or away from REST, and LINEAR is the
# signed distance between them. Either way, what the model sees is kept within LEAST and MOST.
START, LINEAR, SQUARE, CUBE, EXPONENT, REST, LEAST, MOST = range(8)
# This holds the variable's sign once it has fallen too far for floats to follow, and is 0 before.
_LOST = 8
PATH_REGISTERS = 9

# The smallest size that keeps all its digits through a step's arithmetic.
TINY = 1e-290
# A lost variable is kept from reaching 0, to show if it ever climbs back to where it matters.
_KEPT_AT, _MATTERS_FROM = 1e-303, 1e-100
# A variable never arrives at its resting value: it stops this share short, past the rounding in it.
_SHORT_OF_REST = 1e-15
# An exponent under this is 0 over any time, and dividing by it could overflow.
_LEAST_EXPONENT = 1e-100
# The e-foldings of growth between looks for an overflow.
_MOST_GROWTH = 8.0


@inlined
def least_width(time: float) -> float:
    """A stretch of time that cannot be divided further."""
    return max(time * 1.2e-16, 1e-20)


@inlined
def on_path(memory: Index, r: Floats, elapsed: float) -> float:
    if r[memory + EXPONENT] == 0.0:
        rise = r[memory + LINEAR] + elapsed * (r[memory + SQUARE] + elapsed * r[memory + CUBE])
        return r[memory + START] + elapsed * rise
    power = r[memory + EXPONENT] * elapsed
    # Each form is free of cancellation where it is used.
    if power < -1.0:
        return r[memory + REST] + r[memory + LINEAR] * math.exp(power)
    return r[memory + START] + r[memory + LINEAR] * math.expm1(power)


@inlined
def on_tangent(memory: Index, r: Floats, elapsed: float) -> float:
    """The derivative of a cubic path."""
    curvature = 2.0 * r[memory + SQUARE] + 3.0 * elapsed * r[memory + CUBE]
    return r[memory + LINEAR] + elapsed * curvature


@inlined
def as_seen(memory: Index, r: Floats, value: float) -> float:
    return min(max(value, r[memory + LEAST]), r[memory + MOST])


@inlined
def move_to(plan: Plan, r: Floats, time: float) -> None:
    """Let expressions see this time, and the variables' values at it."""
    r[TIME] = time
    for index in range(plan.variables.size):
        move_variable(plan.variables[index]["slot"], plan.variables[index]["memory"], r, time)


@inlined
def move_variable(slot: Index, memory: Index, r: Floats, time: float) -> None:
    if r[STEP_TO] > r[STEP_FROM]:
        r[slot] = as_seen(memory, r, on_path(memory, r, time - r[STEP_FROM]))


@inlined
def drop_paths(r: Floats) -> None:
    """Call this when the variables or their derivatives have been changed from outside."""
    r[STEP_TO] = r[STEP_FROM]


@inlined
def bound_variables(plan: Plan, r: Floats) -> None:
    """Find each variable's range in the window.

    An exponential never turns, and a cubic stays within its Bézier points.
    """
    begun, ended = r[FROM] - r[STEP_FROM], r[TO] - r[STEP_FROM]
    for index in range(plan.variables.size):
        variable = plan.variables[index]
        memory = variable["memory"]
        first, last = on_path(memory, r, begun), on_path(memory, r, ended)
        low, high = min(first, last), max(first, last)
        if index < plan.integrated:
            third = (ended - begun) / 3.0
            second = first + third * on_tangent(memory, r, begun)
            before_last = last - third * on_tangent(memory, r, ended)
            low, high = min(low, min(second, before_last)), max(high, max(second, before_last))
        r[variable["low"]], r[variable["high"]] = as_seen(memory, r, low), as_seen(memory, r, high)


@kernel(no_cpython_wrapper=True)
def start_exact_paths(plan: Plan, job: Job, r: Floats, time: float) -> int:
    """For a model whose variables all have one. Gives a status."""
    if has_resurfaced(plan, r, time):
        return UNDERFLOWED
    until = start_exponentials(plan, r, time)
    r[STEP_FROM], r[STEP_TO] = time, until
    return RUNNING if until == until else BAD_VARIABLE


@inlined
def has_resurfaced(plan: Plan, r: Floats, time: float) -> bool:
    """Whether a variable has grown back from an unknown depth. If so, FIRED has its register."""
    for index in range(plan.variables.size):
        variable = plan.variables[index]
        memory, seen = variable["memory"], r[variable["slot"]]
        if variable["loop"] and 0.0 < abs(seen) <= TINY and _whole_loop(plan, r, index, False):
            r[memory + _LOST] = math.copysign(1.0, seen)
        if not r[memory + _LOST]:
            continue
        was_assigned = seen != as_seen(memory, r, on_path(memory, r, time - r[STEP_FROM]))
        if was_assigned and (seen == 0.0 or abs(seen) > _MATTERS_FROM):
            r[memory + _LOST] = 0.0
        elif abs(seen) > _MATTERS_FROM:
            if _whole_loop(plan, r, index, True):
                r[FIRED] = variable["slot"]
                return True
            # An event has given another of its loop a known value, from which it is fed.
            r[memory + _LOST] = 0.0
        elif abs(seen) < _KEPT_AT:
            r[variable["slot"]] = _KEPT_AT * r[memory + _LOST]
    return False


@inlined
def _whole_loop(plan: Plan, r: Floats, member: int, is_marked: bool) -> bool:
    """Whether all of a variable's loop are tiny, or with `is_marked` have been marked as lost."""
    for index in range(plan.variables.size):
        other = plan.variables[index]
        is_lost = r[other["memory"] + _LOST] != 0.0 if is_marked else abs(r[other["slot"]]) <= TINY
        if other["loop"] == plan.variables[member]["loop"] and not is_lost:
            return False
    return True


@inlined
def start_exponentials(plan: Plan, r: Floats, time: float) -> float:
    """Start the paths that are exact. Give the time until which they hold, or NaN if one cannot."""
    run_block(plan, EXPONENTIALS, r)
    until = r[EVENT]
    for index in range(plan.integrated, plan.variables.size):
        variable = plan.variables[index]
        memory, start = variable["memory"], r[variable["slot"]]
        derivative, exponent = r[variable["derivative"]], r[variable["exponent"]]
        if not abs(start) + abs(derivative) < math.inf:
            return math.nan
        r[memory + START], r[memory + LEAST], r[memory + MOST] = start, -math.inf, math.inf
        if derivative == 0.0 or abs(exponent) < _LEAST_EXPONENT:
            r[memory + EXPONENT], r[memory + LINEAR] = 0.0, derivative
            continue
        rest = r[variable["rest"]]
        r[memory + EXPONENT], r[memory + REST], r[memory + LINEAR] = exponent, rest, start - rest
        margin = _SHORT_OF_REST * abs(rest) + TINY
        if exponent > 0.0:
            if not abs(start - rest) * math.exp(_MOST_GROWTH) < math.inf:
                r[variable["slot"]] = math.inf * derivative
                return math.nan
            until = min(until, time + max(_MOST_GROWTH / exponent, least_width(time)))
        elif start > rest:
            r[memory + LEAST] = min(start, rest + margin)
        else:
            r[memory + MOST] = max(start, rest - margin)
    return until
