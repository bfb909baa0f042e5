"""The lane engine: the direct method in many runs at once, with vector instructions.

The model's step is a generated kernel, called by its address. The draws and the driver around it
are the same for every model, so they are compiled only once.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from rxnlang.codegen.loading import load_module
from rxnlang.runtime.compiling import inlined, is_compiled, kernel
from rxnlang.runtime.driver import serve_and_refill
from rxnlang.runtime.interpreter import Floats
from rxnlang.runtime.layout import (
    BURST,
    BUSY_LANES,
    FINISHED,
    LANE_AT_FAULT,
    PICK,
    RUNNING,
    WAIT,
    Job,
    Plan,
)
from rxnlang.runtime.random import minus_log, uniform
from rxnlang.runtime.vector import LANES

STEP_TYPES = (types.CPointer(types.float64), types.CPointer(types.float64), types.int64)


def step_is_compiled(source: str) -> bool:
    return is_compiled(load_module(source).step, STEP_TYPES)


def step_address(source: str) -> int:
    """Compile a generated step, or load it from the cache."""
    step = load_module(source).step
    step.compile(STEP_TYPES)
    compiled = step.overloads[STEP_TYPES]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)


@intrinsic
def _call_step(context: Any, address: Any, state: Any, memo: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(64)
        function = builder.inttoptr(args[0], ir.FunctionType(word, [word] * 3).as_pointer())
        return builder.call(function, args[1:])

    return types.int64(*[types.int64] * 4), generate


@kernel
def run_lanes(
    plan: Plan, job: Job, state: Floats, budget: int, flat: Floats, memo: Floats, step: int
) -> int:
    """`flat` is `state` in one dimension. The busy lanes are kept at the front."""
    lanes = job.cursor[BUSY_LANES]
    for _ in range(budget):
        _draw(flat, lanes, plan.has_bursts)
        waiting = _call_step(step, flat.ctypes.data, memo.ctypes.data, lanes)
        emptied = 0
        while waiting:
            lane = trailing_zeros(waiting)
            waiting &= waiting - 1
            status = serve_and_refill(plan, job, state[:, np.uint64(lane)])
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


@inlined
def _draw(flat: Floats, lanes: int, has_bursts: bool) -> None:
    # Short loops let the processor overlap many lanes, which one long loop would not.
    if has_bursts:
        for lane in range(lanes):
            flat[BURST * LANES + lane] = uniform(flat, lane, LANES)
        for lane in range(lanes):
            flat[BURST * LANES + lane] = minus_log(flat[BURST * LANES + lane])
    for lane in range(lanes):
        flat[WAIT * LANES + lane] = uniform(flat, lane, LANES)
        flat[PICK * LANES + lane] = uniform(flat, lane, LANES)
    for lane in range(lanes):
        flat[WAIT * LANES + lane] = minus_log(flat[WAIT * LANES + lane])


@inlined
def _close_ranks(state: Floats, lanes: int, emptied: int) -> int:
    for lane in range(lanes - 1, -1, -1):
        if emptied >> lane & 1:
            lanes -= 1
            for slot in range(state.shape[0]):
                state[slot, lane] = state[slot, lanes]
    return lanes
