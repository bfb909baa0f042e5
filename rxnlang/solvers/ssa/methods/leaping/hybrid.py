"""Joins an exact engine and the leaps. Both are called by address, so neither compiles again."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.kernels.addresses import call_at
from rxnlang.kernels.compiling import kernel
from rxnlang.solvers.ssa.driver.layout import AT_CHECKPOINT, BUDGET_LEFT, RUNNING, Job, Plan
from rxnlang.support.arrays import Floats

EXACT_STEPS, LEAP_STEPS = range(2)


class HybridWorkspace(NamedTuple):
    """Each kernel's address and workspace, and how much of the budgets each has used."""

    exact: int
    exact_workspace: tuple[object, ...]
    leaps: int
    leap_workspace: tuple[object, ...]
    tally: NDArray[np.int64]


@kernel
def run_hybrid(plan: Plan, job: Job, state: Floats, budget: int, workspace: HybridWorkspace) -> int:
    while budget > 0:
        status = call_at(workspace.exact, (plan, job, state, budget, workspace.exact_workspace))
        if status != AT_CHECKPOINT:
            workspace.tally[EXACT_STEPS] += budget if status == RUNNING else 0
            return status
        left = job.cursor[BUDGET_LEFT]
        status = call_at(workspace.leaps, (plan, job, state, left, workspace.leap_workspace))
        if status != RUNNING:
            return status
        workspace.tally[EXACT_STEPS] += budget - left
        budget = job.cursor[BUDGET_LEFT]
        workspace.tally[LEAP_STEPS] += left - budget
    return RUNNING
