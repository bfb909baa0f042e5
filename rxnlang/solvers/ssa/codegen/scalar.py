"""The direct method in one run, whose state lies in local variables between calls of the driver.

This serves a job of one run on a processor, and each thread of a GPU.
"""

from rxnlang.solvers.ssa.codegen.lanes import IMPORTS
from rxnlang.solvers.ssa.codegen.plan import Compiled
from rxnlang.solvers.ssa.codegen.step import direct_step
from rxnlang.solvers.ssa.codegen.syntax import (
    Assign,
    KernelSource,
    LibraryCall,
    Printer,
    Statement,
    Suite,
    Term,
    call,
    infix,
    inputs_of,
    negated,
    opcode_name,
)
from rxnlang.solvers.ssa.driver import layout

_HEADER = f'''\
"""Steps of the direct method in one run, until it needs the driver. Gives the steps left."""

{IMPORTS}

@kernel(no_cpython_wrapper=True)
def step(r, memo, left):'''


class _MemoPrinter(Printer):
    def library_call(self, term: LibraryCall) -> Term:
        site = str(self.new_call_site())
        return call("remembered", "memo", site, opcode_name(term.opcode), *term.operands)


def single_source(compiled: Compiled) -> KernelSource:
    return _MemoPrinter().source(_HEADER, ["stream = r", *single_loop(compiled), "return left"])


def single_loop(compiled: Compiled) -> list[Statement]:
    """Step the registers `r` with draws from `stream`, until `is_due` or no steps are `left`."""
    plan, step = compiled.plan, direct_step(compiled)
    # In the order in which the other engines draw.
    draws = [Assign(layout.BURST, "exponential(stream)")] if plan.has_bursts else []
    draws += [Assign(layout.WAIT, "exponential(stream)"), Assign(layout.PICK, "uniform(stream)")]
    goes_on = infix("<", layout.NEXT, layout.STOP), infix("<", layout.CHOICE, f"{plan.plain}.0")
    is_due = Assign("is_due", negated(infix("and", *goes_on)))
    body = [*draws, *step.firing, *step.proposal, is_due]
    return [
        *(Assign(slot, f"r[{slot}]") for slot in sorted({*inputs_of(body), *step.results})),
        "is_due = False",
        Suite("while", "not is_due and left > 0", ["left -= 1", *body]),
        *(Assign(f"r[{slot}]", slot) for slot in sorted(step.results)),
    ]
