"""Gives each method's kernel its working memory, and moves the direct method onto lanes."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numba import float64, int64, typeof, types

from rxnlang.kernels.addresses import address_of
from rxnlang.kernels.compiling import is_compiled
from rxnlang.kernels.draws import draw
from rxnlang.kernels.simd import LANES, MEMO_SIZE
from rxnlang.network.network import Network, per_structure
from rxnlang.solvers.ssa.codegen.lanes import lanes_source
from rxnlang.solvers.ssa.codegen.loading import load_module
from rxnlang.solvers.ssa.codegen.plan import Compiled, Variant, compile_plan
from rxnlang.solvers.ssa.codegen.scalar import single_source
from rxnlang.solvers.ssa.driver import layout
from rxnlang.solvers.ssa.driver.layout import Job
from rxnlang.solvers.ssa.driver.serve import simple_slow_path
from rxnlang.solvers.ssa.driver.slow_path import full_slow_path
from rxnlang.solvers.ssa.methods import stepping
from rxnlang.solvers.ssa.methods.lanes import run_lanes, run_single
from rxnlang.solvers.ssa.request import Request
from rxnlang.support.arrays import Floats

_STEPPING = {
    "direct": stepping.DIRECT,
    "first_reaction": stepping.FIRST_REACTION,
    "fixed_step": stepping.FIXED_STEP,
}
# Pointers, since the test for a negative index into an array can stop a loop from vectorising.
_SINGLE_TYPES = (types.CPointer(float64), types.CPointer(float64), int64)
_STEP_TYPES = (*_SINGLE_TYPES, int64)
_MOST_SOURCE_LINES = 1500
_SECONDS_TO_LOAD = 0.04


class LaneKernel:
    """A model's generated step. It is compiled once the tables would cost more time than that.

    Both engines give the same bits, so the moment of the switch shows in nothing but the speed.
    """

    def __init__(self, network: Network, variant: Variant, is_single: bool) -> None:
        self._compiled = compile_plan(network, variant)
        self.is_single, self._types = is_single, _SINGLE_TYPES if is_single else _STEP_TYPES
        self._lock = threading.Lock()
        self.address = self.draw = 0
        self.seconds_on_tables = 0.0

    @cached_property
    def source(self) -> str:
        return (single_source if self.is_single else lanes_source)(self._compiled)

    @property
    def library_calls(self) -> int:
        return self.source.count("remembered(") + self.source.count("call_in_lanes(")

    def consider(self, seconds_ahead: float) -> None:
        """Get the kernel ready, if the time on tables, past and to come, would pay for it."""
        seconds = self.seconds_on_tables + seconds_ahead
        if seconds < _SECONDS_TO_LOAD or not 0 < self._compiled.plan.channels.size < 500:
            return
        lines = self.source.count("\n")
        worthwhile = seconds > _seconds_to_compile(lines) and lines < _MOST_SOURCE_LINES
        if worthwhile or is_compiled(load_module(self.source).step, self._types):
            self.compile()

    def compile(self) -> None:
        with self._lock:
            if "call_for_real(draw" in self.source:
                self.draw = address_of(draw, (float64[:], int64, float64, float64), float64)
            self.address = self.address or address_of(load_module(self.source).step, self._types)


def _seconds_to_compile(lines: int) -> float:
    return 0.3 + lines / 200 + (lines / 250) ** 2


@per_structure
def _lane_kernel(network: Network, variant: Variant, is_single: bool) -> LaneKernel:
    return LaneKernel(network, variant, is_single)


def lane_kernel(request: Request) -> LaneKernel:
    # Only the lanes' kernel fires the channels that are not plain.
    plan = request.compiled.plan
    is_single = request.total_runs == 1 and plan.plain == plan.channels.size
    return _lane_kernel(request.network, request.variant, is_single)


class Engine:
    """Advances one job. `state` holds a column of registers for each run under way."""

    def __init__(self, request: Request, job: Job) -> None:
        self._plan = request.compiled.plan
        self._job = job._replace(slow_path=_slow_path(request.compiled, job))
        self.state = idle_state(job.template.size, 1)
        job.cursor[layout.BUSY_LANES] = 1
        self._kernel, self._memory = _scalar_kernel(request)
        on_lanes = request.method == "direct" and not job.log.size
        self._lanes = lane_kernel(request) if on_lanes else None

    def advance(self, steps: int) -> int:
        """Take up to this many steps in each run under way, and give the kernel's status."""
        if self._lanes and self._lanes.address:
            self._move_to_lanes(self._lanes)
        return self._kernel(self._plan, self._job, self.state, steps, *self._memory)

    def note_time(self, spent: float, ahead: float) -> None:
        if self._lanes:
            self._lanes.seconds_on_tables += spent
            self._lanes.consider(ahead)

    def _move_to_lanes(self, lanes: LaneKernel) -> None:
        memo = np.full(MEMO_SIZE * lanes.library_calls, np.nan)
        cursor, self._lanes = self._job.cursor, None
        if lanes.is_single:
            self._kernel, self._memory = run_single, (memo, lanes.address)
            return
        state = idle_state(self._job.template.size, LANES)
        state[:, 0] = self.state[:, 0]
        waiting = cursor[layout.END_RUN] - cursor[layout.NEXT_RUN]
        cursor[layout.BUSY_LANES] = min(LANES, waiting + (state[layout.RUN, 0] >= 0))
        self._kernel, self._memory = run_lanes, (state.reshape(-1), memo, lanes.address, lanes.draw)
        self.state = state


_slow_paths: dict[bool, int] = {}


def _slow_path(compiled: Compiled, job: Job) -> int:
    if compiled.is_simple not in _slow_paths:
        kernel = simple_slow_path if compiled.is_simple else full_slow_path
        argument_types = typeof(compiled.plan), typeof(job), float64[:], int64
        _slow_paths[compiled.is_simple] = address_of(kernel, argument_types)
    return _slow_paths[compiled.is_simple]


def idle_state(registers: int, lanes: int) -> Floats:
    # A vector that straddles two cache lines costs twice as much to move.
    padded = np.zeros(registers * lanes + 8)
    skipped = -padded.ctypes.data % 64 // 8
    state = padded[skipped : skipped + registers * lanes].reshape(registers, lanes)
    state[layout.RUN], state[layout.CHOICE], state[layout.STOP] = -1, layout.NOTHING, -np.inf
    return state


def _scalar_kernel(request: Request) -> tuple[Callable[..., int], tuple[Any, ...]]:
    if request.method in _STEPPING:
        rates = np.zeros(request.compiled.plan.channels.size)
        return stepping.run_stepping, (rates, _STEPPING[request.method], request.dt or 0.0)
    if request.method == "rejection":
        from rxnlang.solvers.ssa.methods import rssa as rejection

        return rejection.run_rejection, rejection.working_memory(request)
    from rxnlang.solvers.ssa.methods import leaping

    return leaping.run_leaping, leaping.working_memory(request)
