"""How much each exit of a reflecting truncation may be changing its stationary distribution."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.solvers.cme.space.states import ESCAPED, WALLED, StateSpace
from rxnlang.solvers.cme.tails import Spread
from rxnlang.support.arrays import Floats

# A light tail falls by a factor of e within this share of the space's extent.
_LIGHT_TAIL = 1 / 8
# A heavy tail's power is read from two shells of counts, each this many times as far out as the
# last, once the edge is this many counts from the mean.
_SHELL, _LEAST_REACH = 1.3, 50
# A tail that does not converge is given this power, which makes it many times the space's extent.
_LEAST_POWER = 0.05
# The reactions of a species are ordinarily up to this many times busier at the edge than in all.
_ORDINARY_ACTIVITY = 40
# The edge is not held to a share of any smaller probability than this, or no space would fit.
DEEPEST_VALLEY = 1e-100


class Ends(NamedTuple):
    """The states of the closed classes that paths have `reached`, however unlikely each is."""

    reached: NDArray[np.bool_]
    are_several: bool


class Pressures(NamedTuple):
    """For each exit: the L1 error, and the relative error of each mean and variance.

    `moments` has a row for each order, then for each exit.
    """

    l1: Floats
    moments: Floats

    @property
    def moment_errors(self) -> Floats:
        return self.moments.sum(axis=1)


def pressures_on(space: StateSpace, limit: Floats, flows: Floats, ends: Ends) -> Pressures:
    """`limit` is the distribution, and `flows` how often each exit is tried on the way to it.

    It goes by probability and not by flow, so that a slow move from a likely state is followed.
    """
    species, escapes = len(space.chain.network.species), space.fates == ESCAPED
    probabilities, sources = limit * space.real, space.sources[space.exits]
    spread = Spread(space.chain, space.states, probabilities)
    at_edge = limit[sources] * space.shares[space.exits] * escapes
    steps = space.ends - space.states[sources]
    light = 2 + _LIGHT_TAIL * ((steps != 0) * space.extents).max(axis=1, initial=0)
    reaches, powers = _tail_powers(space, probabilities, spread.means)
    # A state that can hardly be left but outwards, as under resets, has gathered the tail itself.
    inward = sums(space.sources[space.inner], space.rates[space.inner], space.size)[sources]
    outward = space.rates[space.exits] * escapes
    ungathered = np.divide(inward, outward, out=np.ones(inward.size), where=inward < outward)
    masses = np.empty((3, at_edge.size))
    for order, row in enumerate(masses):
        heavy = (steps[:, :species] > 0) * (reaches / np.maximum(powers - order, _LEAST_POWER))
        lengths = np.maximum(light, heavy.max(axis=1, initial=0))
        row[:] = at_edge * (2 + (lengths - 2) * ungathered)
    # On the way to a single end, no detour changes the limit.
    astray = flows * escapes
    moments = (masses[1:] + astray * ends.are_several)[:, :, None] * spread.weights(space.ends)
    # Cutting off a mass and scaling up the rest each count once.
    l1 = astray + 2 * masses[0] * _excess_activity(space, probabilities, spread)
    l1 += escapes * _blocked_shares(space, limit, ends.reached) / _ORDINARY_ACTIVITY
    return Pressures(l1, moments)


def beyond_walls(space: StateSpace, probabilities: Floats) -> float:
    """Twice the mass past the user's bounds, if each marginal went on falling as it does there."""
    walls, bounds, beyond = space.ends[space.fates == WALLED], space.chain.bounds, 0.0
    for column in range(bounds.low.size):
        counts = space.states[:, column]
        for depths, is_met in (
            (bounds.high[column] - counts, (walls[:, column] > bounds.high[column]).any()),
            (counts - bounds.low[column], (walls[:, column] < bounds.low[column]).any()),
        ):
            if is_met:
                layers = np.unique(depths, return_inverse=True)[1]
                outer, inner = sums(layers, probabilities, 2)[:2]
                beyond += outer**2 / (inner - outer) if outer < inner else float(outer > 0)
    return 2 * beyond / (1 + beyond) if beyond < 1 else 2.0


def _tail_powers(space: StateSpace, probabilities: Floats, means: Floats) -> tuple[Floats, Floats]:
    """How far each count reaches past its mean, and the power by which the mass beyond falls."""
    reaches, powers = np.zeros(means.size), np.full(means.size, np.inf)
    for column in np.flatnonzero(space.extents[: means.size] > _LEAST_REACH):
        counts = np.ascontiguousarray(space.states[:, column])
        reach = counts.max() - means[column]
        near, middle, far = (means[column] + reach / _SHELL ** np.array([3, 2, 1])).astype(np.int64)
        inner = probabilities[(counts > near) & (counts <= middle)].sum()
        outer = probabilities[(counts > middle) & (counts <= far)].sum()
        if reach > _LEAST_REACH and inner > 0 and outer > 0:
            reaches[column] = reach
            powers[column] = (np.log(inner) - np.log(outer)) / np.log(_SHELL)
    return reaches, powers


def _blocked_shares(space: StateSpace, limit: Floats, reached: NDArray[np.bool_]) -> Floats:
    """The share of its reaction's firings that each exit blocks.

    A reaction that fires only far out can still, given time, carry all the probability away.
    """
    table, reactions = space.generator.propensities, space.reactions[space.exits]
    sources, firings = space.sources[space.exits], table @ limit
    blocked = limit[sources] * space.rates[space.exits]
    for reaction in np.flatnonzero(firings == 0):
        # Its states are too unlikely for a float, so it counts only if it is blocked in them all.
        own = (reactions == reaction) & reached[sources]
        firings[reaction] = space.shares[space.exits[own]].sum()
        is_stopped = firings[reaction] > np.count_nonzero(table[reaction, reached]) - 0.5
        blocked[own] = space.shares[space.exits[own]] * is_stopped
    return blocked / np.where(firings > 0, firings, np.inf)[reactions]


def _excess_activity(space: StateSpace, probabilities: Floats, spread: Spread) -> Floats:
    """How many times over each exit counts, because a slow species changes only in rare states.

    The weights of a switch that flips at high counts are no better than that tail's own digits.
    """
    chain, index = space.chain, space.chain.network.species_index
    changes = np.array([[key in steps for steps in chain.steps] for key in index], np.float64)
    excess = np.ones(space.exits.size)
    rates = space.generator.propensities[: len(chain.steps)]
    for activity, variance in zip(changes @ rates, spread.variances.tolist(), strict=True):
        usual = float(activity @ probabilities)
        if usual > 0:
            relative = np.minimum(activity, usual / DEEPEST_VALLEY) / usual
            # One over the probability of the states in which the species mostly changes.
            rarity = float((relative * probabilities) @ relative)
            times = np.maximum(relative[space.sources[space.exits]], rarity)
            excess = np.maximum(excess, min(variance, 1.0) * times / _ORDINARY_ACTIVITY)
    return excess
