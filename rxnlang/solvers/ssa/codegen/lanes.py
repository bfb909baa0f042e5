"""The source of a kernel that takes one step of the direct method in many runs at once."""

from rxnlang.kernels.simd import LANES
from rxnlang.solvers.ssa.codegen.plan import Compiled
from rxnlang.solvers.ssa.codegen.special import special_lines
from rxnlang.solvers.ssa.codegen.step import Statement, direct_step, inputs_of
from rxnlang.solvers.ssa.driver import layout

IMPORTS = """\
from math import inf, nan


from rxnlang.kernels import arithmetic as op
from rxnlang.kernels.addresses import align_stack, call_for_real, strided
from rxnlang.kernels.arithmetic import library, simple
from rxnlang.solvers.ssa.driver.channels import is_count
from rxnlang.kernels.compiling import kernel
from rxnlang.kernels.draws import draw_small
from rxnlang.kernels.random import exponential, from_bits, uniform
from rxnlang.solvers.ssa.driver.variables import move_variable
from rxnlang.kernels.simd import trailing_zeros
from rxnlang.kernels.simd import call_in_lanes, lesser, only_if, remembered, small_to_float
"""
_HEADER = '''\
"""One step of the direct method in each lane. Register k of a lane is at k*{lanes} + lane."""

{imports}

@kernel(no_cpython_wrapper=True)
def step(state, memo, lanes, draw):
    align_stack()
    waiting = 0  # one bit for each lane that needs the driver
'''


def lanes_source(compiled: Compiled) -> str:
    """Loops over the lanes: vectorised ones, and between them the library calls."""
    step = direct_step(compiled)
    loops = _split_into_loops(step.statements)
    if len(loops) == 1:
        # Even without library calls, two short loops overlap better than one long one.
        loops += [[], []]
    final_reads = step.proposal_reads | {layout.STOP}
    lines, sites = [], 0
    for position, statements in enumerate(loops):
        is_last = position == len(loops) - 1
        if position % 2:
            for target, _, operands, op in statements:
                rows = ", ".join(str(slot * LANES) for slot in (target, operands[0], operands[-1]))
                lines.append(f"    call_in_lanes(state, memo, lanes, {sites}, {op}, {rows})")
                sites += 1
            continue
        body = [f"r{target} = {text}" for target, text, *_ in statements]
        made = {statement.target for statement in statements}
        later = {slot for loop in loops[position + 1 :] for s in loop for slot in s.operands}
        kept = made & (step.results | later | (set() if is_last else final_reads))
        loads = inputs_of(statements, final_reads if is_last else ())
        if is_last:
            kept |= {layout.NEXT, layout.CHOICE}
            body += step.proposal
            is_due = f"(not r{layout.NEXT} < r{layout.STOP})"
            if compiled.plan.plain < compiled.plan.channels.size:
                is_due += f" | (r{layout.CHOICE} >= {compiled.plan.plain}.0)"
            body.append(f"waiting |= int({is_due}) << lane")
        if body:
            lines.append("    for lane in range(lanes):")
            lines += [f"        r{slot} = state[{slot * LANES} + lane]" for slot in loads]
            lines += [f"        {line}" for line in body]
            lines += [f"        state[{slot * LANES} + lane] = r{slot}" for slot in sorted(kept)]
    lines += [f"    {line}" for line in special_lines(compiled.plan)]
    header = _HEADER.format(lanes=LANES, imports=IMPORTS)
    return header + "\n".join([*lines, "    return waiting", ""])


def _split_into_loops(statements: list[Statement]) -> list[list[Statement]]:
    """Put each statement in the first loop that it can run in. Odd loops make library calls."""
    loop_of: dict[int, int] = {}
    loops: list[list[Statement]] = [[]]
    for statement in statements:
        position = max((loop_of.get(slot, 0) for slot in statement.operands), default=0)
        position += position % 2 != (statement.op is not None)
        loop_of[statement.target] = position
        while len(loops) <= position + position % 2:
            loops.append([])
        loops[position].append(statement)
    return loops
