"""The table engine: one firing at a time, from tables, with no compile for a new model.

It serves three methods, which differ only in how they propose the next firing: Gillespie's direct
method, his first-reaction method, and a fixed time step.
"""

import math

import numpy as np

from rxnlang.kernels.compiling import inlined, kernel
from rxnlang.kernels.random import exponential, uniform
from rxnlang.solvers.ssa.driver.channels import apply_changes, fill_rates, pick_channel
from rxnlang.solvers.ssa.driver.events import MAX_CASCADE
from rxnlang.solvers.ssa.driver.layout import (
    AMOUNTS,
    BURST,
    CHOICE,
    CLOCK,
    FIRED,
    LOG_FULL,
    NEXT,
    NOTHING,
    RUN,
    RUNNING,
    TOO_COARSE,
    WATCH,
    Job,
    Plan,
    has_block,
    run_block,
)
from rxnlang.solvers.ssa.driver.recording import log_change
from rxnlang.solvers.ssa.driver.serve import needs_driver, serve
from rxnlang.support.arrays import Floats

DIRECT, FIRST_REACTION, FIXED_STEP = range(3)
# A fixed step fires near its middle, clear of the round times that outputs and events have.
_PHASE = 0.4999999371


@kernel
def run_stepping(
    plan: Plan, job: Job, state: Floats, budget: int, rates: Floats, method: int, dt: float
) -> int:
    r = state.reshape(-1)
    for _ in range(budget):
        if job.log.size and job.log[0, 0] + MAX_CASCADE + plan.events.size + 4 > len(job.log):
            return LOG_FULL
        fine = fire_pending(plan, job, r)
        total = fill_rates(plan, r, rates)
        if method == DIRECT:
            propose_direct(r, rates, total)
        elif method == FIRST_REACTION:
            _propose_first(r, rates)
        else:
            _propose_fixed(r, rates, total, dt)
        if not fine or total != total or is_watched(plan, r):
            r[NEXT] = math.nan
        elif method == FIXED_STEP and total * dt > 1.0 and r[RUN] >= 0.0:
            return TOO_COARSE
        if needs_driver(plan, r):
            status = serve(plan, job, state[:, 0])
            if status != RUNNING:
                return status
    return RUNNING


@inlined
def is_watched(plan: Plan, r: Floats) -> bool:
    return has_block(plan, WATCH) and run_block(plan, WATCH, r) != 0.0


@inlined
def fire_pending(plan: Plan, job: Job, r: Floats) -> bool:
    r[CLOCK], r[FIRED] = r[NEXT], r[CHOICE]
    if plan.has_bursts:
        r[BURST] = exponential(r)
        run_block(plan, AMOUNTS, r)
    if r[CHOICE] < 0.0:
        return True
    channel = plan.channels[np.uint32(r[CHOICE])]
    fine = apply_changes(plan, channel, r)
    if job.log.size:
        log_change(plan, job, r, r[CLOCK], channel["reaction"])
    return fine


@inlined
def propose_direct(r: Floats, rates: Floats, total: float) -> None:
    r[NEXT] = r[CLOCK] + exponential(r) / abs(total)
    r[CHOICE] = pick_channel(rates, uniform(r) * total)


@inlined
def _propose_first(r: Floats, rates: Floats) -> None:
    soonest, r[CHOICE] = math.inf, NOTHING
    for index in range(rates.size):
        wait = exponential(r) / abs(rates[index])
        if wait < soonest:
            soonest, r[CHOICE] = wait, index
    r[NEXT] = r[CLOCK] + soonest


@inlined
def _propose_fixed(r: Floats, rates: Floats, total: float, dt: float) -> None:
    step = np.floor(r[CLOCK] / dt) - 1.0
    for _ in range(3):
        step += (step + _PHASE) * dt <= r[CLOCK]
    r[NEXT] = (step + _PHASE) * dt if total > 0.0 else math.inf
    target = uniform(r) / dt
    r[CHOICE] = pick_channel(rates, target) if target < total else NOTHING
