"""Widens a space where probability presses on its edge."""

import numpy as np

from rxnlang.numerics.ctmc.arrays import extents_of
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.enumeration import explore
from rxnlang.solvers.cme.space.states import ESCAPED, StateSpace
from rxnlang.support.arrays import Floats, States

# A state this far above the threshold, in log, doubles the space along each axis.
_DOUBLING = 25.0
_FIRST_STATES = 1000


def around(
    chain: MarkovChain, known: States, seeds: States, budgets: Floats, centre: Floats | None = None
) -> StateSpace:
    """The space of the known states, the seeds, and what these lead to within their budgets."""
    species = len(chain.network.species)
    unit_costs = np.zeros(len(chain.columns))
    extents = extents_of(known if len(known) else seeds)[:species]
    unit_costs[:species] = _DOUBLING / (extents + _FIRST_STATES ** (1 / max(species, 1.5)))
    budgets = np.minimum(budgets, _DOUBLING)
    return StateSpace(chain, explore(chain, known, seeds, budgets, unit_costs, centre=centre))


def first_space(chain: MarkovChain, states: States) -> StateSpace:
    """A space to begin with: these states and their surroundings."""
    return around(chain, states[:0], states, np.full(len(states), _DOUBLING / 2))


def spread_space(chain: MarkovChain, centre: States, reach: Floats) -> StateSpace:
    """A space around one state, out to at most `reach` counts along each axis."""
    unit_costs = np.append(_DOUBLING / (reach + 3), [0.0] * chain.has_phase)
    budgets = np.full(1, _DOUBLING)
    return StateSpace(
        chain, explore(chain, centre[:0], centre, budgets, unit_costs, centre=centre[0] * 1.0)
    )


def widened(
    space: StateSpace, pressures: Floats, allowed: float, centre: Floats | None = None
) -> StateSpace:
    """A wider space, given how much presses on each exit and how much may in all."""
    escaping = np.flatnonzero(space.fates == ESCAPED)
    threshold = _level(pressures[escaping], min(allowed, pressures[escaping].sum()) / 3)
    pressed = escaping[pressures[escaping] >= threshold]
    budgets = 1 + np.log(pressures[pressed] + 1e-300) - np.log(threshold + 1e-300)
    for _, transitions, listing, outcomes in space.drawn:
        # What a draw has beyond its list is lost however wide the space, so the list must grow.
        beyond = transitions.start + np.flatnonzero(listing.beyond[outcomes] >= 0)
        if np.isin(space.exits[pressed], beyond).any():
            space.chain.least_listed = max(space.chain.least_listed, 2 * listing.widest)
    return around(space.chain, space.states, space.ends[pressed], budgets, centre)


def _level(amounts: Floats, total: float) -> float:
    """The cap at which the amounts would add up to `total`."""
    rising = np.sort(amounts)
    below = np.cumsum(rising) - rising
    return float(((total - below) / np.arange(rising.size, 0, -1)).max())
