"""The lane engine: the direct method in many runs at once, with vector instructions.

The model's step is a generated kernel, called by its address. The draws and the driver around it
are the same for every model, so they are compiled only once.
"""

import numpy as np

from rxnlang.kernels.addresses import call_at
from rxnlang.kernels.compiling import inlined, kernel
from rxnlang.kernels.random import finish_minus_log, split_for_log, uniform
from rxnlang.kernels.simd import LANES, trailing_zeros
from rxnlang.solvers.ssa.driver.layout import (
    BURST,
    BUSY_LANES,
    FINISHED,
    FIRED,
    LANE_AT_FAULT,
    PICK,
    RUNNING,
    WAIT,
    Job,
    Plan,
)
from rxnlang.solvers.ssa.driver.serve import needs_driver, serve
from rxnlang.support.arrays import Floats


@kernel
def run_lanes(
    plan: Plan,
    job: Job,
    state: Floats,
    budget: int,
    flat: Floats,
    memo: Floats,
    step: int,
    draw: int,
) -> int:
    """`flat` is `state` in one dimension. The busy lanes are kept at the front.

    `step` and `draw` are addresses: of the model's step, and of `laws.draw` if the step calls it.
    """
    lanes = job.cursor[BUSY_LANES]
    for _ in range(budget):
        # Stepping a few idle lanes as well is quicker than a scalar loop for the remainder.
        padded = lanes if lanes == 1 else (lanes + 3) & ~3
        _draw(flat, padded, plan.has_bursts)
        waiting = call_at(step, (flat.ctypes.data, memo.ctypes.data, padded, draw))
        waiting &= ~(-2 << (lanes - 1))
        emptied = 0
        while waiting:
            lane = trailing_zeros(waiting)
            waiting &= waiting - 1
            status = serve(plan, job, state[:, np.uint64(lane)])
            if status == FINISHED:
                emptied |= 1 << lane
            elif status != RUNNING:
                job.cursor[LANE_AT_FAULT] = lane
                return status
        if emptied:
            lanes = job.cursor[BUSY_LANES] = _close_ranks(state, lanes, emptied)
            if not lanes:
                return FINISHED
    return RUNNING


@kernel
def run_single(plan: Plan, job: Job, state: Floats, budget: int, memo: Floats, step: int) -> int:
    """A run with no others beside it has nothing to gain from lanes, and a kernel of its own."""
    r = state[:, 0]
    while budget > 0:
        budget = call_at(step, (state.ctypes.data, memo.ctypes.data, budget))
        if needs_driver(plan, r):
            status = serve(plan, job, r)
            if status != RUNNING:
                return status
    return RUNNING


@inlined
def _draw(flat: Floats, lanes: int, has_bursts: bool) -> None:
    # Short loops let the processor overlap many lanes, which one long loop would not.
    # FIRED is free to borrow, since the step that follows sets it.
    burst, wait, pick, spare = BURST * LANES, WAIT * LANES, PICK * LANES, FIRED * LANES
    if has_bursts:
        for lane in range(lanes):
            flat[burst + lane], flat[spare + lane] = split_for_log(uniform(flat, lane, LANES))
        for lane in range(lanes):
            flat[burst + lane] = finish_minus_log(flat[burst + lane], flat[spare + lane])
    for lane in range(lanes):
        flat[wait + lane] = uniform(flat, lane, LANES)
        flat[pick + lane] = uniform(flat, lane, LANES)
    for lane in range(lanes):
        flat[wait + lane], flat[spare + lane] = split_for_log(flat[wait + lane])
    for lane in range(lanes):
        flat[wait + lane] = finish_minus_log(flat[wait + lane], flat[spare + lane])


@inlined
def _close_ranks(state: Floats, lanes: int, emptied: int) -> int:
    for lane in range(lanes - 1, -1, -1):
        if emptied >> lane & 1:
            lanes -= 1
            for slot in range(state.shape[0]):
                state[slot, lane] = state[slot, lanes]
    return lanes
