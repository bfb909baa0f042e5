"""The events of one instant, in a run."""

import math
from typing import Any

from rxnlang.kernels.compiling import inlined
from rxnlang.network.statements import INSTANT
from rxnlang.solvers.ssa.driver.channels import run_random_block
from rxnlang.solvers.ssa.driver.layout import (
    AT,
    BAD_EVENT,
    BAD_SCHEDULE,
    CONSTANTS,
    DERIVED,
    ENDLESS_EVENTS,
    EVENT,
    EVERY,
    FIRED,
    HALT,
    HALTED,
    ONCE,
    RUNNING,
    TRIGGERS,
    Job,
    Plan,
    run_block,
)
from rxnlang.solvers.ssa.driver.recording import log_change
from rxnlang.solvers.ssa.driver.variables import drop_cubics
from rxnlang.support.arrays import Floats

# The firings at one instant, beyond one for each event, that mean an endless cascade.
MAX_CASCADE = 1000
FIRINGS, LAST_VALUE, DUE = 0, 1, 2
SPENT = 2.0


@inlined
def _next_time(event: Any, r: Floats) -> float:
    firings = r[event["memory"] + FIRINGS]
    if event["kind"] == AT:
        return math.inf if firings else r[event["trigger"]]
    return r[event["first"]] + firings * r[event["trigger"]]


@inlined
def check_schedule(plan: Plan, r: Floats) -> int:
    run_block(plan, TRIGGERS, r)
    for index in range(plan.events.size):
        event = plan.events[index]
        never_moves = event["kind"] == EVERY and not 0.0 < r[event["trigger"]] < math.inf
        if never_moves or (event["kind"] <= EVERY and not _next_time(event, r) >= 0.0):
            r[FIRED] = index
            return BAD_SCHEDULE
    return RUNNING


@inlined
def _mark_due(plan: Plan, r: Floats, time: float) -> bool:
    """Mark the events whose time has come or whose condition has turned true."""
    run_block(plan, TRIGGERS, r)
    any_due, r[EVENT] = False, math.inf
    for index in range(plan.events.size):
        if plan.events[index]["kind"] <= EVERY:
            r[EVENT] = min(r[EVENT], _next_time(plan.events[index], r))
    for index in range(plan.events.size):
        event = plan.events[index]
        memory = event["memory"]
        if event["kind"] <= EVERY:
            # A pause just short of the first must not fire it ahead of a condition on that time.
            due = r[EVENT] <= time and _next_time(event, r) <= time * (1.0 + INSTANT)
        else:
            due = r[event["trigger"]] > r[memory + LAST_VALUE]
            if r[memory + LAST_VALUE] != SPENT:
                r[memory + LAST_VALUE] = r[event["trigger"]]
        r[memory + DUE] = due
        any_due |= due
    return any_due


@inlined
def fire_events(plan: Plan, job: Job, r: Floats, time: float) -> int:
    """Fire all that is due, in file order; then look again, until nothing is."""
    firings = 0
    while _mark_due(plan, r, time):
        for index in range(plan.events.size):
            event = plan.events[index]
            if not r[event["memory"] + DUE]:
                continue
            if event["kind"] == HALT:
                return HALTED
            r[FIRED], firings = index, firings + 1
            if firings > plan.events.size + MAX_CASCADE:
                return ENDLESS_EVENTS
            r[event["memory"] + FIRINGS] += 1.0
            if event["kind"] == ONCE:
                r[event["memory"] + LAST_VALUE] = SPENT
            if not run_random_block(plan, event["action"], r):
                return BAD_EVENT
            run_block(plan, DERIVED, r)
            run_block(plan, CONSTANTS, r)
            drop_cubics(r)
            if job.log.size:
                log_change(plan, job, r, time, -1.0 - index)
    return RUNNING
