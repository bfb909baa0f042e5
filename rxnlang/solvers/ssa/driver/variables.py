"""Continuous variables. Each follows a cubic in time, found by a Bogacki-Shampine step."""

import math
from typing import Any

from rxnlang.kernels.compiling import inlined
from rxnlang.kernels.interpreter import Index
from rxnlang.solvers.ssa.driver.layout import (
    EVENT,
    FROM,
    SLOPE_RANGES,
    SLOPES,
    STEP_FROM,
    STEP_TO,
    STEP_WIDTH,
    TIME,
    TO,
    Plan,
    run_block,
)
from rxnlang.support.arrays import Floats

# The error allowed in one step, relative to the variable's size.
TOLERANCE = 1e-7
# A variable's memory: its first value, the slopes at the four stages, and its greatest size yet.
_FIRST, _SLOPE, _PEAK = 0, 1, 5
# Then the slope where Euler's method would have ended.
_ASIDE = 6


@inlined
def least_width(time: float) -> float:
    """A stretch of time that cannot be divided further."""
    return max(time * 1.2e-16, 1e-20)


@inlined
def _on_cubic(memory: Index, r: Floats, time: float) -> tuple[float, float]:
    """The value and the slope."""
    width = r[STEP_TO] - r[STEP_FROM]
    first, last = r[memory + _SLOPE], r[memory + _SLOPE + 3]
    mean = (2.0 * first + 3.0 * r[memory + _SLOPE + 1] + 4.0 * r[memory + _SLOPE + 2]) / 9.0
    square, cube = 3.0 * mean - 2.0 * first - last, first + last - 2.0 * mean
    s = (time - r[STEP_FROM]) / width
    value = r[memory + _FIRST] + width * s * (first + s * (square + s * cube))
    return value, first + s * (2.0 * square + 3.0 * s * cube)


@inlined
def move_to(plan: Plan, r: Floats, time: float) -> None:
    """Let expressions see this time, and the variables' values at it."""
    r[TIME] = time
    for index in range(plan.variables.size):
        move_variable(plan.variables[index]["slot"], plan.variables[index]["memory"], r, time)


@inlined
def move_variable(slot: Index, memory: Index, r: Floats, time: float) -> None:
    if r[STEP_TO] > r[STEP_FROM]:
        r[slot] = _on_cubic(memory, r, time)[0]


@inlined
def drop_cubics(r: Floats) -> None:
    """Call this when the variables or their slopes have been changed from outside."""
    r[STEP_TO] = r[STEP_FROM]


@inlined
def bound_variables(plan: Plan, r: Floats) -> None:
    """Find each variable's range in the window: a cubic stays within its Bézier points."""
    third = (r[TO] - r[FROM]) / 3.0
    for index in range(plan.variables.size):
        variable = plan.variables[index]
        first, rise = _on_cubic(variable["memory"], r, r[FROM])
        last, fall = _on_cubic(variable["memory"], r, r[TO])
        second, before_last = first + third * rise, last - third * fall
        r[variable["low"]] = min(min(first, last), min(second, before_last))
        r[variable["high"]] = max(max(first, last), max(second, before_last))


@inlined
def fit_cubics(plan: Plan, r: Floats, time: float) -> bool:
    """Take one integration step from `time`. False if a variable or its slope is not finite."""
    for index in range(plan.variables.size):
        memory = plan.variables[index]["memory"]
        r[memory + _FIRST] = r[plan.variables[index]["slot"]]
        r[memory + _PEAK] = max(r[memory + _PEAK], abs(r[memory + _FIRST]))
    width = max(r[STEP_WIDTH], least_width(time))
    while True:
        r[STEP_FROM], r[STEP_TO] = time, min(time + width, r[EVENT])
        error = _try_step(plan, r)
        if error <= 1.0 or width <= least_width(time):
            break
        width = max(0.4 * (r[STEP_TO] - time), least_width(time))
    r[STEP_WIDTH] = width * min(5.0, 0.9 / error ** (1.0 / 3.0)) if error <= 1.0 else width
    move_to(plan, r, time)
    return error == error


@inlined
def _try_step(plan: Plan, r: Floats) -> float:
    """Fill in the slopes, and give the error over what is allowed."""
    start, width = r[STEP_FROM], r[STEP_TO] - r[STEP_FROM]
    for stage in (0, 1, 2, _ASIDE - _SLOPE, 3):
        fraction = 0.0 if stage == 0 else min(0.25 * (stage + 1), 1.0)
        r[TIME] = start + fraction * width
        for index in range(plan.variables.size):
            variable = plan.variables[index]
            value = r[variable["memory"] + _FIRST]
            if stage == 3:
                r[variable["memory"] + _SLOPE + 3] = 0.0
                value = _on_cubic(variable["memory"], r, r[STEP_TO])[0]
            elif stage > 3:
                value += width * r[variable["memory"] + _SLOPE]
            elif stage > 0:
                value += fraction * width * r[variable["memory"] + _SLOPE + stage - 1]
            r[variable["slot"]] = value
        run_block(plan, SLOPES, r)
        for index in range(plan.variables.size):
            variable = plan.variables[index]
            r[variable["memory"] + _SLOPE + stage] = r[variable["slope"]]
    r[FROM], r[TO] = start, r[STEP_TO]
    bound_variables(plan, r)
    run_block(plan, SLOPE_RANGES, r)
    worst = 0.0
    for index in range(plan.variables.size):
        error = _relative_error(plan.variables[index], r, width)
        if error != error:
            return math.nan
        worst = max(worst, error)
    return worst


@inlined
def _relative_error(variable: Any, r: Floats, width: float) -> float:
    memory, last = variable["memory"], r[variable["slot"]]
    a, b = r[memory + _SLOPE], r[memory + _SLOPE + 1]
    c, d = r[memory + _SLOPE + 2], r[memory + _SLOPE + 3]
    error = abs(-5.0 * a + 6.0 * b + 8.0 * c - 9.0 * d) / 72.0
    if not error + abs(last) < math.inf:
        return math.nan
    # The slope's range in the step may show a pulse that the four stages fell on either side of.
    possible = r[variable["slope_range"]]
    if not possible <= 4.0 * (max(max(a, b), max(c, d)) - min(min(a, b), min(c, d))):
        error = max(error, possible) if possible == possible else math.inf
    size = max(abs(r[memory + _FIRST]), abs(last)) + 1e-6 * r[memory + _PEAK] + 1e-30
    # A step longer than the time to relax would overshoot a resting value, and cross any
    # threshold there. Two slopes at the step's end show that time.
    apart = last - (r[memory + _FIRST] + width * a)
    relaxations = width * (r[memory + _ASIDE] - d) / apart if apart != 0.0 else 0.0
    error = width * error / (TOLERANCE * size)
    return relaxations**3 if relaxations**3 > error else error
