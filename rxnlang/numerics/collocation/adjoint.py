"""The discrete adjoint: goes back over a batch's tape, and gives the exact derivative of its steps.

Every formula is holomorphic, so a cotangent is a complex derivative, and is never conjugated.
"""

from rxnlang.kernels.compiling import helper, kernel
from rxnlang.numerics.collocation import lanes
from rxnlang.numerics.collocation.integrate import (
    Workspace,
    is_map,
    run_map,
    set_coefficients,
    stage_time,
)
from rxnlang.numerics.collocation.lanes import LANES, ROW
from rxnlang.numerics.collocation.problem import ErrorControl, Schedule, Tape
from rxnlang.numerics.collocation.program import run, run_back
from rxnlang.numerics.collocation.radau import WEIGHTS, collocate, factor, solve
from rxnlang.numerics.collocation.system import QUADRATURE, STAGES, BlockSystem
from rxnlang.support.arrays import Floats


@kernel
def pull_back(
    system: BlockSystem,
    schedule: Schedule,
    control: ErrorControl,
    tape: Tape,
    tol: float,
    space: Workspace,
    cotangent: Floats,
    times: Floats,
    by_coefficient: Floats,
) -> None:
    """Turn the `cotangent` of the last state into that of the first.

    For each step and stage it gives the time, and the real part of each coefficient's cotangent,
    summed over the lanes.
    """
    layout, work = system.layout, space.work
    count, mirror = layout.variables, layout.cotangents
    for place in range(len(tape.steps) - 1, -1, -1):
        index, elapsed, step = int(tape.steps[place, 0]), tape.steps[place, 1], tape.steps[place, 2]
        stretch = schedule.stretches[index]
        rule = stretch["rule"]
        stages = 1 if is_map(system, rule) else STAGES
        for row in range(mirror, len(work)):
            lanes.copy(work, row, layout.zero, layout.zero)
        for part in range(ROW):
            for variable in range(count):
                work[layout.state + variable, part] = tape.states[place, variable, part]
                work[mirror + variable * STAGES + stages - 1, part] = cotangent[variable, part]
            for stage in range(STAGES):
                work[count * STAGES + stage, part] = tape.states[place, count, part]
        set_coefficients(space, system, schedule, index, STAGES, elapsed, step)
        if stages == 1:
            _through_map(work, system, control, rule)
        else:
            collocate(work, system, rule, control.active, STAGES, step, tol)
            _through_step(work, system, control, rule)
        for variable in range(count):
            is_scaled = control.scaling.first <= variable < control.scaling.end
            for part in range(ROW):
                total = 0.0
                for stage in range(stages):
                    total += work[mirror + variable * STAGES + stage, part]
                cut = tape.states[place, count + 1, part % LANES] if is_scaled else 1.0
                cotangent[variable, part] = total * cut
        for stage in range(STAGES):
            times[place, stage] = stage_time(stretch, STAGES, stage, elapsed, step)
            for row in range(system.rules[rule]["first_input"], system.rules[rule]["end_input"]):
                given, total = system.inputs[row], 0.0
                for lane in range(LANES):
                    total += work[mirror + given["slot"] * STAGES + stage, lane]
                by_coefficient[place, stage, given["coefficient"]] = total


@helper
def _through_map(work: Floats, system: BlockSystem, control: ErrorControl, rule: int) -> None:
    layout, block = system.layout, system.blocks[system.rules[rule]["first_block"]]
    mirror, first = layout.cotangents, block["first_member"]
    run_map(work, system, rule)
    # All the new values are set at once, so their cotangents are put aside before any is passed on.
    for position in range(block["size"]):
        variable = system.members[first + position]["variable"]
        own = mirror + variable * STAGES if control.active[variable] else layout.zero
        lanes.copy(work, layout.residuals + position, own, layout.zero)
        lanes.copy(work, own, layout.zero, layout.zero)
    for position in range(block["size"]):
        into = mirror + system.members[first + position]["slot"] * STAGES
        lanes.add(work, into, into, layout.residuals + position)
    run_back(work, layout, system.code, block["first_row"], block["end_row"], 1)


@helper
def _through_step(work: Floats, system: BlockSystem, control: ErrorControl, rule: int) -> None:
    layout, blocks = system.layout, system.rules[rule]
    mirror = layout.cotangents
    for index in range(blocks["end_block"] - 1, blocks["first_block"] - 1, -1):
        block = system.blocks[index]
        first = block["first_member"]
        if not control.active[system.members[first]["variable"]]:
            continue
        run(work, system.code, block["first_row"], block["end_row"], STAGES)
        for position in range(block["size"]):
            own = mirror + system.members[first + position]["variable"] * STAGES
            for stage in range(STAGES):
                into = layout.residuals + position * STAGES + stage
                if block["kind"] == QUADRATURE:
                    weight = layout.tableau + WEIGHTS * STAGES + stage
                    lanes.multiply(work, into, weight, own + STAGES - 1)
                else:
                    lanes.copy(work, into, own + stage, layout.zero)
        if block["kind"] != QUADRATURE:
            factor(work, layout, block, system.entries, STAGES, True)
            solve(work, layout, block, STAGES)
        for position in range(block["size"]):
            into = mirror + system.members[first + position]["slot"] * STAGES
            for stage in range(STAGES):
                source = layout.residuals + position * STAGES + stage
                lanes.add(work, into + stage, into + stage, source)
        run_back(work, layout, system.code, block["first_row"], block["jacobian_row"], STAGES)
