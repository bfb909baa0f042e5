"""Leaps in one run, for as long as they pay.

At most one jump fires in a leap, and ends it. Jumps are proposed a little too often and thinned by
their rates at that moment, so that they follow the counts that leap.
"""

import math

import numpy as np

from rxnlang.kernels.compiling import inlined, kernel
from rxnlang.kernels.random import exponential, uniform
from rxnlang.solvers.ssa.driver.layout import (
    AT_CHECKPOINT,
    BUDGET_LEFT,
    CHANGED,
    CHECKPOINT,
    CHOICE,
    CLOCK,
    FINISHED,
    LANE_AT_FAULT,
    NEW_RUN,
    NEXT,
    NOTHING,
    OVERHEAD,
    PAUSE,
    RUN,
    RUNNING,
    STEPS,
    STOP,
    Job,
    Plan,
)
from rxnlang.solvers.ssa.driver.serve import needs_driver
from rxnlang.solvers.ssa.methods.costs import DRAW_COST
from rxnlang.solvers.ssa.methods.leaping.rounding import round_counts, stop_at_zero
from rxnlang.solvers.ssa.methods.leaping.step_size import (
    find_scales,
    leap_length,
    short_of_thresholds,
    sort_channels,
)
from rxnlang.solvers.ssa.methods.leaping.trapezoidal import find_rates, fire_many
from rxnlang.solvers.ssa.methods.leaping.workspace import JUMP, LeapWorkspace
from rxnlang.solvers.ssa.methods.stepping import call_driver, fire_pending, has_condition_changed
from rxnlang.support.arrays import Floats

# Jumps are proposed more often than their rates by this many times epsilon.
_JUMP_MARGIN = 3.0
# Savings worth this many leaps are kept, to pay for short ones, as up to an output.
_MOST_CREDIT = 8.0
# The stretch of exact steps between checkpoints grows with the run's length, to this many times.
_LONGEST_STRETCH = 8.0
# The jumps that follow a leap into an impossible state, where no exact method can take over.
_JUMPS_AFTER_FAILURE = 50
# The nominal nanoseconds for which a leap takes one step from a slice's budget.
_COST_OF_BUDGET_STEP = 64.0


@kernel(no_cpython_wrapper=True)
def run_leaps(plan: Plan, job: Job, state: Floats, budget: int, workspace: LeapWorkspace) -> int:
    """Take over the run that is at its checkpoint. If the budget runs out, it stays there."""
    r, ledger = state[:, np.uint64(job.cursor[LANE_AT_FAULT])], workspace.ledger[0]
    status, charge = RUNNING, 1 + int(workspace.costs.leap / _COST_OF_BUDGET_STEP)
    while budget > 0 and status == RUNNING and r[STEPS] > r[CHECKPOINT]:
        if r[STEPS] > workspace.max_steps:
            return AT_CHECKPOINT
        budget -= charge
        r[STEPS] += 1.0
        r[OVERHEAD] += workspace.costs.leap
        if not _step(plan, job, r, workspace):
            _hand_back(plan, r, workspace)
        elif needs_driver(plan, r):
            is_output = r[NEXT] < r[PAUSE] and r[CHOICE] < plan.plain
            if not is_output or workspace.tables.whole_outputs:
                round_counts(plan, r, workspace, True)
            status = call_driver(plan, job, r)
            if status == FINISHED or r[CHOICE] == NEW_RUN:
                ledger["credit"], ledger["jumps_left"], ledger["has_carry"] = 0.0, 0, 0
                for index in range(plan.plain):
                    workspace.carry[index] = 0.0
            if status == FINISHED:
                # The exact engine will find the lane idle, and close it.
                r[RUN], r[CHOICE], r[STOP], r[CHECKPOINT] = -1.0, NOTHING, -math.inf, math.inf
                status = RUNNING
    job.cursor[BUDGET_LEFT] = budget
    return status


@inlined
def _hand_back(plan: Plan, r: Floats, workspace: LeapWorkspace) -> None:
    round_counts(plan, r, workspace, True)
    workspace.ledger[0]["credit"] = 0.0
    stretch = min(max(r[STEPS], workspace.stretch), _LONGEST_STRETCH * workspace.stretch)
    r[CHOICE], r[CHECKPOINT] = CHANGED, min(r[STEPS] + stretch, workspace.max_steps)


@inlined
def _step(plan: Plan, job: Job, r: Floats, workspace: LeapWorkspace) -> bool:
    """Fire what is pending, leap, and propose any jump. False if exact steps would be better."""
    fine = fire_pending(plan, job, r)
    if not fine and not workspace.whole_counts:
        fine = stop_at_zero(plan, r, int(r[CHOICE]))
    r[CHOICE] = NOTHING
    total = find_rates(plan, r, workspace.rates, workspace.whole_counts)
    if not fine or total != total or has_condition_changed(plan, r):
        # The driver must see the very state that asked for it, so any rounding comes first.
        if not round_counts(plan, r, workspace, True) or not fine:
            r[NEXT] = math.nan
        return True
    tau = r[STOP] - r[CLOCK]
    if not tau > 0.0:
        return True
    tau, ledger = min(tau, workspace.longest), workspace.ledger[0]
    if _credit_after(workspace, total * tau, 0) < 0.0:
        return False
    find_scales(plan, r, workspace)
    while True:
        jump_rate, leaping = sort_channels(plan, r, workspace)
        length = short_of_thresholds(plan, r, workspace, leap_length(plan, workspace, tau))
        if length == length:
            break
    if workspace.diffuses and round_counts(plan, r, workspace, False):
        return True
    credit = _credit_after(workspace, total / (1.0 / length + jump_rate), leaping)
    if credit < 0.0:
        return False
    ledger["credit"] = min(credit, _MOST_CREDIT)
    ledger["jumps_left"] -= ledger["jumps_left"] > 0
    if _leap(plan, r, workspace, length, jump_rate, leaping > 0):
        return True
    # Exact firings will either get past the trouble, or show what it is.
    ledger["jumps_left"] = 0 if workspace.whole_counts else _JUMPS_AFTER_FAILURE
    return not workspace.whole_counts


@inlined
def _credit_after(workspace: LeapWorkspace, firings: float, leaping: int) -> float:
    """The credit after a leap of about this many firings. No leap is taken on debt."""
    costs = workspace.costs
    break_even = min((costs.leap + 2.0 * DRAW_COST * leaping) / costs.firing, costs.enough_firings)
    return workspace.ledger[0]["credit"] + (firings / break_even - 1.0 if break_even else 0.0)


@inlined
def _leap(
    plan: Plan, r: Floats, workspace: LeapWorkspace, tau: float, jump_rate: float, any_leap: bool
) -> bool:
    """Leap and propose any jump; or undo the leap, if it led to an impossible state."""
    margin = 1.0 + _JUMP_MARGIN * workspace.epsilon if any_leap else 1.0
    wait = exponential(r) / (margin * jump_rate) if jump_rate > 0.0 else math.inf
    if any_leap and not fire_many(plan, r, workspace, min(tau, wait)):
        return False
    if not wait < tau:
        r[NEXT] = min(r[CLOCK] + tau, r[STOP]) if tau < r[STOP] - r[CLOCK] else r[STOP]
        return True
    r[NEXT], target = r[CLOCK] + wait, uniform(r) * margin * jump_rate
    later = workspace.later if any_leap else workspace.rates
    for index in range(plan.channels.size):
        if workspace.kinds[index] == JUMP:
            share = margin * workspace.rates[index]
            if target < share:
                r[CHOICE] = index if target < later[index] else NOTHING
                break
            target -= share
    return True
