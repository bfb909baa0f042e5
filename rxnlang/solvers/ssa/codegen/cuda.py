"""The source of a GPU kernel that advances one run of the direct method in each thread."""

from functools import reduce

from rxnlang.solvers.ssa.codegen.plan import Compiled
from rxnlang.solvers.ssa.codegen.scalar import single_loop
from rxnlang.solvers.ssa.codegen.syntax import KernelSource, Printer, Statement, Suite
from rxnlang.solvers.ssa.driver.layout import Job

_HEADER = '''\
"""Up to `budget` steps in each thread. Register k of a thread's run is state[k, thread]."""

from math import inf, nan

from numba import cuda, float64

from rxnlang.kernels import arithmetic as op
from rxnlang.kernels.arithmetic import library, simple
from rxnlang.kernels.random import exponential, from_bits, uniform
from rxnlang.kernels.simd import lesser, only_if, small_to_float
from rxnlang.solvers.ssa.driver.channels import is_count
from rxnlang.solvers.ssa.driver.layout import AT_CHECKPOINT, RUNNING, STEPS, Job
from rxnlang.solvers.ssa.driver.serve import serve
from rxnlang.solvers.ssa.gpu.device import multiply
from rxnlang.solvers.ssa.methods.stepping import steps_allowed


def advance(plan, shared, cursors, statuses, state, budget):'''


class _CudaPrinter(Printer):
    def product(self, factors: list[str]) -> str:
        """A GPU would fuse a plain product with the sum after it, and so round differently."""
        return reduce("multiply({}, {})".format, factors)


def cuda_source(compiled: Compiled) -> KernelSource:
    """Between calls of the driver, a run's state lies in local variables: the GPU's registers."""
    fields = ("cursors[thread]" if key == "cursor" else f"shared.{key}" for key in Job._fields)
    stretch: list[Statement] = [
        "allowed = left = steps_allowed(r, budget)",
        Suite("if", "allowed == 0", ["status = AT_CHECKPOINT", "break"]),
        Suite("for word in", "range(4)", ["stream[word] = r[word]"]),
        *single_loop(compiled),
        Suite("for word in", "range(4)", ["r[word] = stream[word]"]),
        "r[STEPS] += allowed - left",
        "budget -= allowed - left",
        Suite("if", "is_due", ["status = serve(plan, job, r)"]),
    ]
    body: list[Statement] = [
        "thread = cuda.grid(1)",
        Suite("if", "thread >= statuses.size or statuses[thread] != RUNNING", ["return"]),
        *("job = Job(", *(f"    {field}," for field in fields), ")"),
        "r = state[:, thread]",
        "stream = cuda.local.array(4, float64)",
        "status = RUNNING",
        Suite("while", "status == RUNNING and budget > 0", stretch),
        "statuses[thread] = status",
    ]
    return _CudaPrinter().source(_HEADER, body)
