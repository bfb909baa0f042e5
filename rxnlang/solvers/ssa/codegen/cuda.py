"""The source of a GPU kernel that advances one run of the direct method in each thread."""

from rxnlang.solvers.ssa.codegen.plan import Compiled
from rxnlang.solvers.ssa.codegen.scalar import single_loop
from rxnlang.solvers.ssa.codegen.step import Statement
from rxnlang.solvers.ssa.driver.layout import Job

_SOURCE = '''\
"""Up to `budget` steps in each thread. Register k of a thread's run is state[k, thread]."""

from math import inf, nan

from numba import cuda, float64

from rxnlang.kernels import arithmetic as op
from rxnlang.kernels.arithmetic import library, simple
from rxnlang.solvers.ssa.driver.channels import is_count
from rxnlang.solvers.ssa.gpu.device import multiply
from rxnlang.solvers.ssa.driver.serve import serve
from rxnlang.solvers.ssa.driver.layout import RUNNING, Job
from rxnlang.kernels.random import exponential, from_bits, uniform
from rxnlang.kernels.simd import lesser, only_if, small_to_float


def advance(plan, shared, cursors, statuses, state, budget):
    thread = cuda.grid(1)
    if thread >= statuses.size or statuses[thread] != RUNNING:
        return
    job = Job({job})
    r = state[:, thread]
    stream = cuda.local.array(4, float64)
    status = RUNNING
    while status == RUNNING and budget > 0:
        for word in range(4):
            stream[word] = r[word]
{loop}
        for word in range(4):
            r[word] = stream[word]
        if is_due:
            status = serve(plan, job, r)
    statuses[thread] = status
'''


def cuda_source(compiled: Compiled) -> str:
    """Between calls of the driver, a run's state lies in local variables: the GPU's registers."""
    fields = ("cursors[thread]" if key == "cursor" else f"shared.{key}" for key in Job._fields)
    return _SOURCE.format(
        job="".join(f"\n        {field}," for field in fields) + "\n    ",
        loop="\n".join(f"        {line}" for line in single_loop(compiled, _text)),
    )


def _text(statement: Statement) -> str:
    if statement.op is not None:
        return f"library({statement.text})"
    first, is_product, second = statement.text.partition(" * ")
    return f"multiply({first}, {second})" if is_product else statement.text
