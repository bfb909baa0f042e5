"""One step of the direct method for one model, as straight-line statements.

They do what `methods.stepping` does from tables, operation for operation, so that both
give the same bits. They hold only register numbers: none of the model's text or values.
"""

from collections.abc import Iterable
from typing import NamedTuple

from rxnlang.kernels.arithmetic import ADD, DIV, FIRST_DRAW, FIRST_LIBRARY, MUL, OPCODES, SUB
from rxnlang.solvers.ssa.codegen.plan import Compiled
from rxnlang.solvers.ssa.driver import layout
from rxnlang.solvers.ssa.driver.layout import Plan

_NAMES = [f"op.{key.upper()}" for key in OPCODES]
_INFIX = {ADD: "+", SUB: "-", MUL: "*", DIV: "/"}
# Smaller steps than this cannot pass the largest count and return between two outputs.
_SMALL_STEP = 1e6


class Statement(NamedTuple):
    """`r{target} = text`, which reads the `operands` registers; `op` marks a call or a draw."""

    target: int
    text: str
    operands: tuple[int, ...]
    op: int | None = None


class Step(NamedTuple):
    """Firing and rates, then `proposal` lines that read some registers and set NEXT and CHOICE."""

    statements: list[Statement]
    proposal: list[str]
    proposal_reads: set[int]
    # The registers that must be kept when the step is over.
    results: set[int]


def direct_step(compiled: Compiled) -> Step:
    plan = compiled.plan
    firing = [
        *block_statements(plan, layout.AMOUNTS),
        Statement(layout.CLOCK, f"r{layout.NEXT}", (layout.NEXT,)),
        Statement(layout.FIRED, f"r{layout.CHOICE}", (layout.CHOICE,)),
    ]
    updates = _updates(plan)
    rates = [*block_statements(plan, layout.RATES), *block_statements(plan, layout.WATCH)]
    proposal, reads = _proposal(compiled)
    results = {layout.CLOCK, layout.FIRED, layout.NEXT, layout.CHOICE}
    results |= {statement.target for statement in updates}
    # An error tells the state before a burst, for which it needs the burst's size.
    results |= {statement.target for statement in firing} & set(plan.changes["amount"].tolist())
    return Step([*firing, *updates, *dict.fromkeys(rates)], proposal, reads, results)


def block_statements(plan: Plan, index: int) -> list[Statement]:
    start, stop, _ = plan.blocks[index].tolist()
    statements = []
    for op, target, *slots in plan.code[start:stop].tolist():
        # Unused operands name the target.
        operands = tuple(slot for slot in slots if slot != target)
        a, b, c = (f"r{slot}" if slot != target else "0.0" for slot in slots)
        if op >= FIRST_DRAW:
            statements.append(Statement(target, f"{op}, {a}, {b}, {c}", operands, op))
        elif op >= FIRST_LIBRARY:
            statements.append(Statement(target, f"{_NAMES[op]}, {a}, {b}", operands, op))
        else:
            text = (
                f"{a} {_INFIX[op]} {b}" if op in _INFIX else f"simple({_NAMES[op]}, {a}, {b}, {c})"
            )
            statements.append(Statement(target, text, operands))
    return statements


def _plain_changes(plan: Plan) -> dict[int, list[tuple[int, int]]]:
    """For each count, the (channel, amount register) of the plain channels that change it."""
    by_count: dict[int, list[tuple[int, int]]] = {}
    for index, channel in enumerate(plan.channels[: plan.plain]):
        for slot, amount in plan.changes[channel["first_change"] : channel["last_change"]].tolist():
            by_count.setdefault(slot, []).append((index, amount))
    return by_count


def _updates(plan: Plan) -> list[Statement]:
    updates = []
    for slot, changes in _plain_changes(plan).items():
        terms = [f"only_if(r{layout.FIRED} == {index}.0, r{amount})" for index, amount in changes]
        operands = (slot, layout.FIRED, *(amount for _, amount in changes))
        updates.append(Statement(slot, f"r{slot} + from_bits({' | '.join(terms)})", operands))
    return updates


def _proposal(compiled: Compiled) -> tuple[list[str], set[int]]:
    plan = compiled.plan
    reads = {layout.CLOCK, layout.WAIT, layout.PICK}
    lines, fine = [], []
    for index, channel in enumerate(plan.channels):
        factors = plan.factors[channel["first_factor"] : channel["last_factor"]].tolist()
        terms = [f"(r{slot} - {offset!r})" if offset else f"r{slot}" for slot, offset in factors]
        reads |= {int(channel["coefficient"]), *(slot for slot, _ in factors)}
        lines.append(f"rate{index} = " + " * ".join([f"r{channel['coefficient']}", *terms]))
        lines.append(f"sum{index} = rate{index}" + (f" + sum{index - 1}" if index else ""))
    last = plan.channels.size - 1
    total = f"sum{last}" if last >= 0 else "0.0"
    signed = [f"rate{index}" for index in range(last + 1)] or ["0.0"]
    for slot, changes in _plain_changes(plan).items():
        sizes = [compiled.literals.get(amount) for _, amount in changes]
        reads.add(slot)
        if any(size is None or not abs(size) < _SMALL_STEP or size % 1 for size in sizes):
            fine.append(f"is_count(r{slot})")
        elif any(size < 0 for size in sizes if size):
            signed.append(f"r{slot}")
    fine += [f"({_least(signed)} >= 0.0)", f"({total} < inf)"]
    start, stop, watch = plan.blocks[layout.WATCH].tolist()
    if stop > start:
        fine.append(f"(r{watch} == 0.0)")
        reads.add(watch)
    passed = " + ".join(f"int(sum{index} <= target)" for index in range(last)) or "0"
    return [
        *lines,
        f"target = r{layout.PICK} * {total}",
        f"r{layout.CHOICE} = small_to_float({passed})",
        f"following = r{layout.CLOCK} + r{layout.WAIT} / abs({total})",
        f"r{layout.NEXT} = following if {' & '.join(fine)} else nan",
    ], reads


def _least(values: list[str]) -> str:
    """In pairs, so that no comparison waits for a long chain of others."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return f"lesser({_least(values[:half])}, {_least(values[half:])})"


def inputs_of(statements: list[Statement], read_after: Iterable[int]) -> list[int]:
    """The registers that are read before these statements have set them."""
    made: set[int] = set()
    needed: set[int] = set()
    for statement in statements:
        needed |= set(statement.operands) - made
        made.add(statement.target)
    return sorted(needed | (set(read_after) - made))
