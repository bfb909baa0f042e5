"""The distribution that a chain settles into, on a space that grows until its edge is empty."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.solvers.cme.divergence import runaway
from rxnlang.solvers.cme.space.bounds import UNBOUNDED
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.enumeration import reachable
from rxnlang.solvers.cme.space.expansion import widened
from rxnlang.solvers.cme.space.states import ESCAPED, WALLED, StateSpace
from rxnlang.solvers.cme.stationary.classes import Classes
from rxnlang.solvers.cme.stationary.modes import Landscape, Points
from rxnlang.support.arrays import Floats, States
from rxnlang.support.errors import SimulationError, UnsupportedError

# A finite chain up to this size is solved whole, and any chain this small gets its far tails.
SMALL = 3000
_FAR_TAIL = 1e-30
# After this many jumps on the way to the only closed class, the edge counts by its share of them.
_MANY_JUMPS = 1e12
_TRAPPED, _ROUNDING = 1e-6, 1e-14


class Steady(NamedTuple):
    space: StateSpace
    probabilities: Floats
    error: float


def stationary(
    chain: MarkovChain,
    start: tuple[States, Floats],
    tol: float,
    report: Callable[[float], None] = lambda fraction: None,
    points: Points | None = None,
) -> Steady:
    """The limit of the distribution from `start`, with an estimate of its L1 error."""
    states, weights = chain.as_rows(start[0]), start[1]
    boxed = (chain.bounds.high < UNBOUNDED).all()
    most = math.inf if boxed else SMALL + len(states)
    whole = reachable(chain, states, most)
    if whole is not None:
        space = StateSpace(chain, whole)
        steady, _ = _settle(
            space, space.vector(states, weights), np.ones(space.size), tol / 4, True
        )
        return steady._replace(error=steady.error + _beyond_walls(steady))
    return _grow(chain, Landscape(chain, states, weights, points), weights, tol, report)


def _grow(
    chain: MarkovChain,
    landscape: Landscape,
    weights: Floats,
    tol: float,
    report: Callable[[float], None],
) -> Steady:
    space, states = landscape.first_space()
    guess, accuracy = np.ones(space.size), 0.1
    while True:
        supply = space.vector(states, weights)
        steady, pressures = _settle(space, supply, guess, accuracy, landscape.has_valleys)
        pressure = float(pressures.sum())
        allowed = tol / 2 * min(1.0, 200 * landscape.valley(space, steady.probabilities))
        wanted = min(allowed, _FAR_TAIL) if space.size < SMALL else allowed
        report(min(1.0, math.log(pressure + 1e-300) / math.log(wanted)) if pressure < 1 else 0.0)
        if pressure <= wanted and steady.error <= tol / 2:
            if key := landscape.way_out(space):
                raise _no_steady_state(chain, key)
            error = steady.error + pressure + _beyond_walls(steady)
            return steady._replace(error=error)
        accuracy = max(tol / 2, min(0.1, 1e4 * pressure)) if pressure > wanted else tol / 2
        guess = steady.probabilities
        if pressure > wanted:
            if key := runaway(space, pressures):
                raise _no_steady_state(chain, key)
            wider = widened(space, pressures, wanted, guess @ space.states)
            guess, space = wider.vector(space.states, guess), wider
        guess = guess + 1e-30


def _settle(
    space: StateSpace, supply: Floats, guess: Floats, accuracy: float, tails: bool
) -> tuple[Steady, Floats]:
    """The limit with the edge reflecting, and the error that each exit may be causing."""
    classes = Classes(space, accuracy, tails)
    times = classes.time_spent(supply)
    arrivals, flows = classes.arrivals(supply, times), classes.flows(times)
    ends = np.unique(classes.labels[classes.closed])
    if ends.size == 1:
        arrivals[ends] = 1.0
        flows /= max(1.0, classes.jumps(times) / _MANY_JUMPS)
    elif abs(arrivals.sum() - 1) > max(accuracy, 1e-9):
        pressures = flows * (space.fates == ESCAPED)
        if pressures.sum() > _TRAPPED * classes.jumps(times):
            # It is the window's edge that holds the paths up.
            return Steady(space, times / times.sum(), 2.0), pressures
        raise UnsupportedError(
            "this model takes too long to settle for its possible ends to be weighed",
            "Give the times to solve for (--until).",
        )
    limit = classes.settled(arrivals / arrivals.sum(), guess)
    pressures = flows + _tail_mass(space, limit)
    steady = Steady(space, limit * space.real, classes.error + _ROUNDING)
    return steady, pressures * (space.fates == ESCAPED)


def _tail_mass(space: StateSpace, limit: Floats) -> Floats:
    """Twice the mass beyond each exit, for a tail that is exponential on the scale of the space.

    It goes by probability and not by flow, so that a slow move from a likely state is followed.
    """
    sources = space.sources[space.exits]
    moved = space.ends != space.states[sources]
    lengths = 2 + (moved * space.extents).max(axis=1, initial=0) / 8
    return 2 * limit[sources] * space.shares[space.exits] * lengths


def _beyond_walls(steady: Steady) -> float:
    """Twice the mass past the user's bounds, if each marginal went on falling as it does there."""
    space, beyond = steady.space, 0.0
    walls, bounds = space.ends[space.fates == WALLED], space.chain.bounds
    for column in range(bounds.low.size):
        counts = space.states[:, column]
        for depths, is_met in (
            (bounds.high[column] - counts, (walls[:, column] > bounds.high[column]).any()),
            (counts - bounds.low[column], (walls[:, column] < bounds.low[column]).any()),
        ):
            if is_met:
                layers = np.unique(depths, return_inverse=True)[1]
                outer, inner = sums(layers, steady.probabilities, 2)[:2]
                beyond += outer**2 / (inner - outer) if outer < inner else float(outer > 0)
    return 2 * beyond / (1 + beyond) if beyond < 1 else 2.0


def _no_steady_state(chain: MarkovChain, key: str) -> SimulationError:
    return SimulationError(
        f"this model has no steady state: '{key}' can grow without bound",
        "Give the times to solve for (--until), or add what limits it, such as a decay.",
        chain.network.quantities[key].span,
    )
