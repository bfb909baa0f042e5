"""What a step of each engine costs, reckoned from the model's size and never timed.

So the choices that rest on these figures repeat on any machine. They are nominal nanoseconds,
fitted on one core with AVX-512. `benchmarks.leaping` shows how well their ratios hold.
"""

from typing import NamedTuple

from rxnlang.expr.nodes import walk
from rxnlang.expr.operations import expand_macros
from rxnlang.kernels.simd import LANES
from rxnlang.network.kinetics import is_constant, rate_table
from rxnlang.network.network import Network, per_structure

# Beyond this, no kernel is generated for the direct method: it would take minutes to compile.
MOST_LINES_TO_COMPILE = 1500
# One Poisson or normal draw, and its changes of the counts.
DRAW_COST = 35.0


class ModelSize(NamedTuple):
    reactions: int
    species: int
    # The operations in the rates that are not products, not counting work on constants.
    operations: int


@per_structure
def model_size(network: Network) -> ModelSize:
    rates = rate_table(network, True).coefficients
    general = [expand_macros(rate) for rate in rates if not is_constant(network, rate)]
    operations = sum(bool(node.args) and not is_constant(network, node) for node in walk(general))
    return ModelSize(len(network.reactions), len(network.species), operations)


def rates_cost(size: ModelSize) -> float:
    """All the rates, from tables."""
    return 2.5 * size.reactions + 4.0 * size.operations


def table_step_cost(size: ModelSize) -> float:
    return 20.0 + rates_cost(size)


def direct_cost(size: ModelSize, runs: int = 1) -> float:
    """A firing by the direct method, once a kernel has been generated if it can be."""
    if 3 * size.reactions + 4 * size.species + size.operations > MOST_LINES_TO_COMPILE:
        return table_step_cost(size)
    work = size.reactions + size.operations
    alone, in_lanes = 11.0 + 1.2 * work, 2.0 + 0.3 * work
    return max(in_lanes, alone / runs**0.5)


def rejection_cost(size: ModelSize) -> float:
    """A firing by the rejection method, which computes only its candidates' rates."""
    return 30.0 + 8.0 * size.operations / max(size.reactions, 1)


def least_firing_cost(size: ModelSize) -> float:
    return min(direct_cost(size, LANES), rejection_cost(size))


def review_cost(size: ModelSize, probes: int, test_operations: int) -> float:
    """To find how far a run could leap, and to hand it back."""
    products = 200.0 + 12.0 * size.reactions + 10.0 * size.species
    return products + 4.0 * (size.operations * (1 + probes) + 2 * test_operations)


def leap_cost(size: ModelSize, is_simple: bool) -> float:
    """A leap beyond its review and its draws. Unless the plan is simple, the driver may end it."""
    return 2.0 * rates_cost(size) + 4.0 * size.reactions + (0.0 if is_simple else 100.0)
