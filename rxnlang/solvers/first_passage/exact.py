"""First passage by the master equation, in which the states that meet a condition absorb."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rxnlang.network.counts import require_whole_counts
from rxnlang.network.network import Network
from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.results.provenance import provenance
from rxnlang.solvers.capabilities import require
from rxnlang.solvers.cme.divergence import drifts_outward
from rxnlang.solvers.cme.initial import LEAST_TOL, InitialDistribution, initial_distribution
from rxnlang.solvers.cme.limits import DEFAULT_MEMORY, Limits
from rxnlang.solvers.cme.space.chain import MarkovChain, StopConditions
from rxnlang.solvers.cme.space.enumeration import reachable
from rxnlang.solvers.cme.space.expansion import first_space, widened
from rxnlang.solvers.cme.space.states import ESCAPED, HIT, TALLIES, WALLED, StateSpace, fates_of
from rxnlang.solvers.cme.stationary.classes import Classes
from rxnlang.solvers.cme.stationary.solve import SMALL
from rxnlang.solvers.cme.transient.fsp import follow
from rxnlang.solvers.start import Start, start_label
from rxnlang.support.arguments import as_tolerance
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import UnsupportedError
from rxnlang.support.progress import progress

# The probability, its coordinates, and the attributes.
Answer = tuple[Any, dict[str, Any], dict[str, Any]]

# Nothing is looked for beyond states this unlikely.
_UNSEEN = 1e-180
# The paths that leave the window are the long ones, which weigh more in the mean.
_MEAN_MARGIN = 0.01


class Passage(NamedTuple):
    """`pressures` says how much each exit from the window may be changing the answer."""

    probability: float
    mean_time: float
    error: float
    pressures: Floats
    centre: Floats


def by_master_equation(
    network: Network,
    stops: StopConditions,
    times: Floats | None,
    *,
    tol: float = 1e-6,
    start: Start = None,
    max_memory: float = DEFAULT_MEMORY,
    max_work: float | None = None,
) -> Answer:
    require(network, "first_passage")
    require_whole_counts(network)
    tol, limits = as_tolerance(tol, LEAST_TOL), Limits.given(max_memory, max_work)
    chain = MarkovChain(network, limits=limits, stops=stops, passing=True)
    attrs = provenance(network, "first_passage", tol=tol, start=start_label(start))
    with progress("First passage") as report:
        first = initial_distribution(chain, start, tol)
        if times is None:
            found = _ever(chain, first, tol, report)
            more = {"mean_time": found.mean_time, "error": found.error + first.error}
            return found.probability, more, attrs
        reached, errors = np.empty((2, times.size))
        for row, (window, vector) in enumerate(follow(chain, first[:2], times, tol, report)):
            tallies = vector[-TALLIES:]
            reached[row], errors[row] = tallies[HIT], first.error + tallies[ESCAPED] + window.slack
    return np.minimum(np.maximum.accumulate(reached), 1.0), {"error": errors}, attrs


def _ever(
    chain: MarkovChain, first: InitialDistribution, tol: float, report: Callable[[float], None]
) -> Passage:
    """Widen the space until its edge is seldom tried, relative to the answer."""
    states = chain.as_rows(first.states)
    fates = fates_of(chain, states)
    at_once = sums(fates, first.probabilities, TALLIES)
    states, weights = states[fates == ESCAPED], first.probabilities[fates == ESCAPED]
    whole = reachable(chain, states, SMALL + len(states))
    space = first_space(chain, states) if whole is None else StateSpace(chain, whole)
    escapes, earlier = False, None
    while True:
        found = _solve(space, space.vector(states, weights), at_once, tol, escapes)
        pressures = found.pressures
        allowed = max(tol * _MEAN_MARGIN * found.probability, _UNSEEN)
        if pressures.sum() <= allowed:
            return found._replace(error=found.error + float(pressures.sum()))
        if escapes and earlier and found.probability > 0:
            # What has run away comes back ever less often, so the answer settles though it leaks.
            change = max(
                abs(found.probability / earlier.probability - 1) if earlier.probability else 1,
                abs(found.mean_time / earlier.mean_time - 1) if earlier.mean_time else 0,
            )
            if change <= tol:
                return found._replace(error=found.error + change * found.probability)
        earlier = found if escapes else None
        escapes = escapes or drifts_outward(space, pressures)
        report(min(1.0, max(0.0, math.log(pressures.sum()) / math.log(allowed))))
        space = widened(space, pressures, max(allowed, 1e-12 * pressures.sum()), found.centre)


def _solve(
    space: StateSpace, supply: Floats, at_once: Floats, tol: float, escapes: bool
) -> Passage:
    """With `escapes`, a path that leaves the window never returns; otherwise it is held back."""
    ending = (HIT, WALLED, ESCAPED) if escapes else (HIT, WALLED)
    classes = Classes(space, tol / 2, True, ending)
    times = classes.time_spent(supply)
    flows, arrivals = classes.flows(times), classes.arrivals(supply, times)
    ends = sums(space.fates, flows, TALLIES)[:TALLIES] + at_once
    probability = float(ends[HIT])
    unfinished = 1 - arrivals.sum() - ends[list(ending)].sum() - _unstarted(supply, at_once)
    if unfinished > max(tol, 1e-9):
        if classes.closed.any() or (space.fates == WALLED).any():
            raise UnsupportedError(
                "the paths take too long to end for their possible ends to be weighed",
                "Give the times to solve for.",
            )
        probability, mean_time = probability + unfinished, math.inf
    elif probability > 0:
        # Each moment counts by the chance of going on from there to meet the condition.
        total = float(times @ space.real) or 1.0
        onward = classes.flows(classes.time_spent(times * space.real / total))
        mean_time = total * float(onward[space.fates == HIT].sum()) / probability
    else:
        mean_time = math.nan
    # A class that only the window's edge closes may lead on to the condition, however slowly.
    leaving, sources = space.fates == ESCAPED, space.sources[space.exits]
    labels = classes.labels[sources]
    is_open = sums(labels, leaving, arrivals.size) > 0
    trapped = classes.settled(arrivals * is_open, np.ones(space.size))
    on_edge = sums(labels, trapped[sources] * leaving, arrivals.size)[labels]
    lingering = np.where(on_edge > _UNSEEN, trapped[sources] / np.maximum(on_edge, _UNSEEN), 0.0)
    pressures = (flows + lingering * arrivals[labels]) * leaving
    weights = trapped if trapped.sum() > 0.5 else times + supply
    centre = weights @ space.states / max(weights.sum(), 1e-300)
    error = classes.error + 1e-14 * probability
    return Passage(min(probability, 1.0), mean_time, error, pressures, centre)


def _unstarted(supply: Floats, at_once: Floats) -> float:
    """What the start lacks of a total of 1."""
    return float(1 - supply.sum() - at_once[HIT] - at_once[WALLED])
