"""The features of a model that not every solver can honour."""

from enum import Enum
from itertools import islice

import numpy as np

from rxnlang.expr.distributions import draws_in
from rxnlang.expr.nodes import TIME, Expr, fold
from rxnlang.network.equalities import tests_of_counts
from rxnlang.network.kinetics import is_constant
from rxnlang.network.network import Network, per_structure
from rxnlang.network.stoichiometry import reaction_arrays
from rxnlang.support.errors import Span


class Feature(Enum):
    BURSTS = "random steps"
    STATE_STEPS = "steps that depend on the state"
    EQUALITIES = "tests for one exact count (==, !=)"
    TIME = "rates that depend on t"
    TIMED_EVENTS = "timed events (at, every)"
    CONDITIONAL_EVENTS = "conditional events (when, once)"
    VARIABLES = "continuous variables (var)"
    RANDOM_STARTS = "random start values"
    RANDOM_PARAMETERS = "random parameters"


# A model with any of these has no steady state.
CHANGING = (Feature.TIME, Feature.TIMED_EVENTS, Feature.CONDITIONAL_EVENTS, Feature.VARIABLES)


@per_structure
def features_of(network: Network) -> dict[Feature, Span | None]:
    """Each feature that the network uses, with the place of its first use."""
    found: dict[Feature, Span | None] = {}
    timed = {TIME: True}

    def uses_time(expr: Expr) -> bool:
        known = timed.get(expr)
        if known is None:
            known = timed[expr] = fold(network.inline(expr), lambda _, args: any(args), timed)
        return known

    arrays = reaction_arrays(network)
    is_timed = np.array([uses_time(rate) for rate in arrays.rates], bool)[arrays.rate]
    for position in sorted({*np.flatnonzero(is_timed)[:1].tolist(), *arrays.updating}):
        reaction = network.reactions[position]
        if uses_time(reaction.rate):
            found.setdefault(Feature.TIME, reaction.span)
        for _, written in reaction.updates:
            if written.op == "number":
                continue
            step = network.inline(written)
            draws = draws_in(step)
            if draws:
                found.setdefault(Feature.BURSTS, reaction.span)
            if uses_time(written):
                found.setdefault(Feature.TIME, reaction.span)
            if not fold(step, lambda node, args: all(args) and _is_fixed(network, node)):
                found.setdefault(Feature.STATE_STEPS, reaction.span)
    for span in islice(tests_of_counts(network), 1):
        found[Feature.EQUALITIES] = span
    for event in network.events:
        kind = Feature.TIMED_EVENTS if event.is_timed else Feature.CONDITIONAL_EVENTS
        found.setdefault(kind, event.span)
    for variable in network.variables:
        found.setdefault(Feature.VARIABLES, variable.span)
        if variable.rate and uses_time(variable.rate):
            found.setdefault(Feature.TIME, variable.span)
    parameters = {parameter.name for parameter in network.parameters}
    for key, formula in network.formulas.items():
        if draws_in(formula):
            kind = Feature.RANDOM_PARAMETERS if key in parameters else Feature.RANDOM_STARTS
            found.setdefault(kind, network.quantities[key].span)
    return found


def _is_fixed(network: Network, node: Expr) -> bool:
    return node.op != "name" or is_constant(network, node)
