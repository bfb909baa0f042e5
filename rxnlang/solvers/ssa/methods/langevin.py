"""The chemical Langevin equation (Gillespie 2000), as a hybrid method.

Only a reaction that is fast, and whose species are all abundant, diffuses. Those of scarce species
stay jumps, and their counts whole. Which is which is decided anew at each step.
"""

from functools import partial

from rxnlang.solvers.capabilities import PATH_FEATURES
from rxnlang.solvers.ssa.methods.costs import direct_cost
from rxnlang.solvers.ssa.methods.leaping.leap import run_leaps
from rxnlang.solvers.ssa.methods.leaping.workspace import OPTIONS, leap_workspace
from rxnlang.solvers.ssa.methods.method import Method
from rxnlang.solvers.ssa.methods.tau_leap import faster_exact_method

# The diffusion was asked for, so it is used wherever it holds, even if exact steps would be faster.
_ENOUGH_FIRINGS = 20.0

METHOD = Method(
    "langevin",
    is_exact=False,
    features=PATH_FEATURES,
    kernel=run_leaps,
    workspace=partial(leap_workspace, diffuses=True, enough_firings=_ENOUGH_FIRINGS),
    step_cost=direct_cost,
    options=OPTIONS,
    real_counts=True,
    between_leaps=faster_exact_method,
)
