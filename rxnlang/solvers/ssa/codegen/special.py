"""The lanes' own firing of channels that are thinned or draw their amounts.

It gives the bits that `driver.slow_path` would, at a tenth of the cost of a call to the driver,
to which it leaves all that is rare: outputs, pauses, spent windows and faults.
"""

from typing import Any

from rxnlang.kernels.arithmetic import FIRST_DRAW
from rxnlang.kernels.simd import LANES
from rxnlang.solvers.ssa.codegen.step import Statement, block_statements, inputs_of
from rxnlang.solvers.ssa.driver import layout
from rxnlang.solvers.ssa.driver.layout import Plan
from rxnlang.solvers.ssa.driver.windows import MAX_MISSES

_LOOP = f"""\
left = waiting
while left:
    lane = trailing_zeros(left)
    left &= left - 1
    r = strided(state, lane, {LANES})
    time, choice = r[{layout.NEXT}], r[{layout.CHOICE}]
    if not (time < r[{layout.STOP}] and r[{layout.MISSES}] < {MAX_MISSES}):
        continue
    r[{layout.TIME}] = time
{{moves}}
{{firings}}
    else:
        continue
    r[{layout.CLOCK}], r[{layout.FIRED}] = time, choice
    if fine:
        r[{layout.CHOICE}] = {layout.SERVED}
        waiting ^= 1 << lane
    else:
        r[{layout.NEXT}] = nan"""


def special_lines(plan: Plan) -> list[str]:
    """A loop over the lanes in `waiting`, which clears the bits of those that it has seen to."""
    firings: list[str] = []
    for index in range(plan.plain, plan.channels.size):
        if not plan.channels[index]["moves_slopes"]:
            firings.append(f"    {'elif' if firings else 'if'} choice == {index}.0:")
            firings += [f"        {line}" for line in _firing(plan, plan.channels[index])]
    if not firings:
        return []
    moves = [
        f"    move_variable({variable['slot']}, {variable['memory']}, r, time)"
        for variable in plan.variables
    ]
    text = _LOOP.format(moves="\n".join(moves), firings="\n".join(firings))
    return [line for line in text.split("\n") if line]


def _firing(plan: Plan, channel: Any) -> list[str]:
    amounts = block_statements(plan, channel["amounts"])
    changes = plan.changes[channel["first_change"] : channel["last_change"]].tolist()
    has_draws = any((statement.op or 0) >= FIRST_DRAW for statement in amounts)
    lines = _computing(amounts, {amount for _, amount in changes})
    for slot, amount in changes:
        # Whether a candidate is kept cannot be guessed, so only a draw is worth a branch.
        step = f"r{amount} if kept else 0.0" if channel["chance"] else f"r{amount}"
        lines += [
            f"r[{amount}] = r{amount}",
            f"r[{slot}] += {step}",
            f"fine &= is_count(r[{slot}])",
        ]
    if not channel["chance"]:
        return ["fine = True", *lines]
    chance = plan.blocks[channel["chance"]]["output"]
    return [
        *_computing(block_statements(plan, channel["chance"]), {chance}),
        *(f"if r{chance} != r{chance}:", "    continue"),
        f"r[{layout.MISSES}] += 1.0",
        f"fine, kept = True, uniform(r) < r{chance}",
        *(["if kept:", *(f"    {line}" for line in lines)] if has_draws else lines),
    ]


def _computing(statements: list[Statement], results: set[int]) -> list[str]:
    lines = [f"r{slot} = r[{slot}]" for slot in inputs_of(statements, results)]
    for target, text, _, op in statements:
        if op is None or op < FIRST_DRAW:
            lines.append(f"r{target} = {text if op is None else f'library({text})'}")
        else:
            # The other ways to draw would take seconds to compile again for each model.
            slow = f"call_for_real(draw, (r, {text.rpartition(', ')[0]}))"
            lines += [
                f"small = draw_small(r, {text})",
                f"r{target} = small if small >= 0.0 else {slow}",
            ]
    return lines
