"""The distribution at t = 0."""

from typing import NamedTuple

import numpy as np

from rxnlang.network.features import Feature, features_of
from rxnlang.solvers.cme.space.assignments import assign, start_steps
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.stationary.solve import stationary
from rxnlang.solvers.start import Start, finding_stationary_start, is_stationary, start_distribution
from rxnlang.support.arrays import Floats, States

LEAST_TOL = 1e-13
_SHARE = 0.05


class InitialDistribution(NamedTuple):
    states: States
    probabilities: Floats
    error: float = 0.0
    is_bound: bool = True
    moment_error: Floats | float = 0.0


def initial_distribution(chain: MarkovChain, start: Start, tol: float) -> InitialDistribution:
    """What `start` stands for, to a small share of `tol`. A Distribution counts as exact."""
    network, allowed = chain.network, _SHARE * tol
    if is_stationary(start):
        bounds = chain.bounds._replace(reflect=True)
        frozen = MarkovChain(network.frozen(), None, bounds, chain.limits, passing=True)
        with finding_stationary_start():
            first = initial_distribution(frozen, None, tol / 10)
            space, probabilities, error, moment_errors = stationary(
                frozen, first[:2], 0.9 * allowed
            )
        held = probabilities > 0
        counts = space.states[held, : len(network.species)]
        return InitialDistribution(
            counts, probabilities[held], 2 * first.error + error, False, moment_errors
        )
    states, weights = (
        own_start(chain, allowed / 2) if start is None else start_distribution(network, start)
    )
    inside = chain.bounds.hold(states)
    if weights[~inside].sum() > allowed / 2:
        state = states[~inside][weights[~inside].argmax()]
        column = int(((state < chain.bounds.low) | (state > chain.bounds.high)).argmax())
        raise ValueError(
            f"'{chain.columns[column]}' starts at {state[column]}, outside its bounds of "
            f"{chain.bounds.low[column]}..{chain.bounds.high[column]}: widen them, or use set()"
        )
    return InitialDistribution(
        states[inside], weights[inside], max(0.0, 1 - float(weights[inside].sum()))
    )


def own_start(chain: MarkovChain, allowed: float) -> tuple[States, Floats]:
    """The model's start values, less at most `allowed` of the tails of any draws."""
    network = chain.network
    counts = np.rint([[chain.values[key] for key in network.species_index]]).astype(np.int64)
    if Feature.RANDOM_STARTS not in features_of(network):
        return counts, np.ones(1)
    steps = start_steps(network)
    return assign(network, steps, dict(chain.values), (counts, np.ones(1)), chain.limits, allowed)
