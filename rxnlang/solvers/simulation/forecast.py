"""Foresees, from the rate equations, a run that grows past any number of firings within reach."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rxnlang.network.errors import RxnError
from rxnlang.network.expressions import ZERO, names_in, total
from rxnlang.network.kinetics import flux
from rxnlang.network.network import Network, per_structure
from rxnlang.network.parts import Quantity

# With fewer molecules than this of something that a rate reads, chance may yet turn the run.
_ABUNDANT = 1000
_FIRINGS = "#firings"


def firings_ahead(network: Network, values: Mapping[str, float], until: float) -> float:
    """The firings from the moment in `values` on, in a model with no events; 0 if not known."""
    if any(values[key] < _ABUNDANT for key in _deciding(network)):
        return 0.0
    from rxnlang.solvers.ode import integrate

    start = {**values, _FIRINGS: 1.0}
    try:
        return integrate(_counting(network), np.array([until]), values=start)[_FIRINGS][0]
    except RxnError:
        return 0.0


@per_structure
def _deciding(network: Network) -> frozenset[str]:
    """The species that change, and that a rate or a step reads."""
    read, changed = [], set[str]()
    for reaction in network.reactions:
        read += [flux(network, reaction), *map(network.inline, reaction.change.values())]
        changed.update(reaction.change)
    read += [network.inline(variable.rate or ZERO) for variable in network.variables]
    return frozenset(changed & names_in(*read))


@per_structure
def _counting(network: Network) -> Network:
    pace = total(flux(network, reaction) for reaction in network.reactions)
    return replace(network, variables=(*network.variables, Quantity(_FIRINGS, ZERO, pace)))
