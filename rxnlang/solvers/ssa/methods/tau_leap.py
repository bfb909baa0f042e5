"""Tau-leaping (Gillespie 2001): Poisson numbers of firings, wherever that beats exact steps."""

from rxnlang.network.network import Network
from rxnlang.solvers.capabilities import PATH_FEATURES
from rxnlang.solvers.ssa.methods import direct, rssa
from rxnlang.solvers.ssa.methods.costs import direct_cost, low_share, model_size, rejection_cost
from rxnlang.solvers.ssa.methods.leaping.leap import run_leaps
from rxnlang.solvers.ssa.methods.leaping.workspace import OPTIONS, leap_workspace
from rxnlang.solvers.ssa.methods.method import Method


def faster_exact_method(network: Network, runs: int) -> Method:
    size = model_size(network)
    is_direct_faster = direct_cost(size, runs) <= rejection_cost(size, low_share(network))
    return direct.METHOD if is_direct_faster else rssa.METHOD


METHOD = Method(
    "tau_leap",
    is_exact=False,
    features=PATH_FEATURES,
    kernel=run_leaps,
    workspace=leap_workspace,
    step_cost=direct_cost,
    options=OPTIONS,
    between_leaps=faster_exact_method,
)
