"""The direct method in one run, whose state lies in local variables between calls of the driver.

This serves a job of one run on a processor, and each thread of a GPU.
"""

from collections.abc import Callable
from itertools import count

from rxnlang.solvers.ssa.codegen.lanes import IMPORTS
from rxnlang.solvers.ssa.codegen.plan import Compiled
from rxnlang.solvers.ssa.codegen.step import Statement, direct_step, inputs_of
from rxnlang.solvers.ssa.driver import layout

_SOURCE = '''\
"""Steps of the direct method in one run, until it needs the driver. Gives the budget left."""

{imports}

@kernel(no_cpython_wrapper=True)
def step(r, memo, budget):
    stream = r
{loop}
    return budget
'''


def single_source(compiled: Compiled) -> str:
    sites = count()

    def text(statement: Statement) -> str:
        is_call = statement.op is not None
        return f"remembered(memo, {next(sites)}, {statement.text})" if is_call else statement.text

    loop = "\n".join(f"    {line}" for line in single_loop(compiled, text))
    return _SOURCE.format(imports=IMPORTS, loop=loop)


def single_loop(compiled: Compiled, text: Callable[[Statement], str]) -> list[str]:
    """Lines that step the registers `r` with draws from `stream`, until `is_due` or no `budget`."""
    plan, step = compiled.plan, direct_step(compiled)
    # In the order in which the other engines draw.
    draws = [Statement(layout.BURST, "exponential(stream)", ())] if plan.has_bursts else []
    draws += [
        Statement(layout.WAIT, "exponential(stream)", ()),
        Statement(layout.PICK, "uniform(stream)", ()),
    ]
    statements = [*draws, *step.statements]
    read = {*inputs_of(statements, step.proposal_reads), *step.results, layout.STOP}
    body = [
        "budget -= 1",
        *(f"r{statement.target} = {text(statement)}" for statement in statements),
        *step.proposal,
        f"is_due = not (r{layout.NEXT} < r{layout.STOP} and r{layout.CHOICE} < {plan.plain}.0)",
    ]
    return [
        *(f"r{slot} = r[{slot}]" for slot in sorted(read)),
        "is_due = False",
        "while not is_due and budget > 0:",
        *(f"    {line}" for line in body),
        *(f"r[{slot}] = r{slot}" for slot in sorted(step.results)),
    ]
