"""The source of a kernel that takes one step of the direct method in many runs at once."""

from rxnlang.kernels.simd import LANES
from rxnlang.solvers.ssa.codegen.plan import Compiled
from rxnlang.solvers.ssa.codegen.special import special_firings
from rxnlang.solvers.ssa.codegen.step import direct_step
from rxnlang.solvers.ssa.codegen.syntax import (
    Assign,
    KernelSource,
    LibraryCall,
    Printer,
    Statement,
    Suite,
    call,
    infix,
    inputs_of,
    negated,
    registers_in,
    targets_of,
)
from rxnlang.solvers.ssa.driver import layout
from rxnlang.solvers.ssa.driver.layout import Plan

IMPORTS = """\
from math import inf, nan

from rxnlang.kernels import arithmetic as op
from rxnlang.kernels.addresses import align_stack, call_for_real, strided
from rxnlang.kernels.arithmetic import library, simple
from rxnlang.kernels.compiling import kernel
from rxnlang.kernels.draws import draw_small
from rxnlang.kernels.random import exponential, from_bits, uniform
from rxnlang.kernels.simd import call_in_lanes, lesser, only_if, remembered
from rxnlang.kernels.simd import small_to_float, trailing_zeros
from rxnlang.solvers.ssa.driver.channels import is_count
from rxnlang.solvers.ssa.driver.variables import move_variable
"""
_HEADER = f'''\
"""One step of the direct method in each lane. Register k of a lane is at k*{LANES} + lane."""

{IMPORTS}

@kernel(no_cpython_wrapper=True)
def step(state, memo, lanes, draw):'''


def lanes_source(compiled: Compiled) -> KernelSource:
    """Loops over the lanes: vectorised ones, and between them the library calls."""
    step, printer = direct_step(compiled), Printer()
    loops = _split_into_loops(step.firing)
    if len(loops) == 1:
        # Even without library calls, two short loops overlap better than one long one.
        loops += [[], []]
    loops[-1] += [*step.proposal, _mark_waiting(compiled.plan)]
    body: list[Statement] = ["align_stack()", "waiting = 0  # a bit for each that needs the driver"]
    for position, statements in enumerate(loops):
        if position % 2:
            body += [_call_in_lanes(statement, printer) for statement in statements]
        elif statements:
            later = inputs_of(statement for loop in loops[position + 1 :] for statement in loop)
            body.append(_loop(statements, targets_of(statements) & {*step.results, *later}))
    return printer.source(_HEADER, [*body, *special_firings(compiled.plan), "return waiting"])


def _mark_waiting(plan: Plan) -> Assign:
    reasons = [negated(infix("<", layout.NEXT, layout.STOP))]
    if plan.plain < plan.channels.size:
        reasons.append(infix(">=", layout.CHOICE, f"{plan.plain}.0"))
    return Assign("waiting", infix("<<", call("int", infix("|", *reasons)), "lane"), "|=")


def _loop(statements: list[Assign], kept: set[int]) -> Suite:
    loads = (Assign(slot, f"state[{slot * LANES} + lane]") for slot in inputs_of(statements))
    stores = (Assign(f"state[{slot * LANES} + lane]", slot) for slot in sorted(kept))
    return Suite("for lane in", "range(lanes)", [*loads, *statements, *stores])


def _call_in_lanes(statement: Assign, printer: Printer) -> str:
    assert isinstance(statement.value, LibraryCall)
    (target,), operands = registers_in(statement.target), [*registers_in(statement.value)]
    rows = ", ".join(str(slot * LANES) for slot in (target, operands[0], operands[-1]))
    site, opcode = printer.new_call_site(), statement.value.opcode
    return f"call_in_lanes(state, memo, lanes, {site}, {opcode}, {rows})"


def _split_into_loops(statements: list[Assign]) -> list[list[Assign]]:
    """Put each statement in the first loop that it can run in. Odd loops make library calls."""
    loop_of: dict[int | str, int] = {}
    loops: list[list[Assign]] = [[]]
    for statement in statements:
        position = max((loop_of.get(slot, 0) for slot in registers_in(statement.value)), default=0)
        position += position % 2 != isinstance(statement.value, LibraryCall)
        loop_of[statement.target] = position
        while len(loops) <= position + position % 2:
            loops.append([])
        loops[position].append(statement)
    return loops
