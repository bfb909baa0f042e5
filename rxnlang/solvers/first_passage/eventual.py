"""Whether a condition is ever met, and the mean time until it is, by absorbing its states."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.solvers.cme.divergence import drifts_outward
from rxnlang.solvers.cme.initial import InitialDistribution
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.enumeration import bytes_per_state, reachable
from rxnlang.solvers.cme.space.expansion import first_space, widened
from rxnlang.solvers.cme.space.states import ESCAPED, HIT, TALLIES, WALLED, StateSpace, fates_of
from rxnlang.solvers.cme.stationary.classes import ELIMINATION_ROUNDING, ENDS_ROUNDING, Classes
from rxnlang.solvers.cme.stationary.modes import Modes
from rxnlang.solvers.cme.stationary.solve import SMALL
from rxnlang.solvers.first_passage.beyond import are_gone_for_good, ends_of_trapped
from rxnlang.support.arrays import Floats
from rxnlang.support.budget import Budget
from rxnlang.support.errors import UnsupportedError

# Nothing is solved for beyond states this unlikely.
_UNSEEN = 1e-180
# The paths that leave the space are the long ones, which weigh more in the mean.
_MEAN_MARGIN = 0.01
# One widening aims to cut the pressure by no more than this, as it is only a guide that far.
_DEEPEST_WIDENING = 1e-12
# Paths that run away are followed over this many states before it is judged whether they end.
_TRIAL_STATES = 1_000_000


class Passage(NamedTuple):
    """`pressures` says how much each exit from the space may be changing the answer.

    `trapped` is the probability that settles in each state, held there by the space's edge alone.
    """

    probability: float
    mean_time: float
    error: float
    pressures: Floats
    centre: Floats
    trapped: Floats


def eventual_passage(
    chain: MarkovChain, first: InitialDistribution, tol: float, report: Callable[[float], None]
) -> Passage:
    """A far mode that few paths reach can hold them so long that it decides the mean time."""
    states = chain.as_rows(first.states)
    fates = fates_of(chain, states)
    at_once = sums(fates, first.probabilities, TALLIES)
    states, weights = states[fates == ESCAPED], first.probabilities[fates == ESCAPED]

    def solve(space: StateSpace, escapes: bool) -> Passage:
        return _solve(space, space.vector(states, weights), at_once, tol, escapes)

    whole = reachable(chain, states, SMALL + len(states))
    if whole is not None:
        return solve(StateSpace(chain, whole), False)
    modes = Modes(chain, states, weights)
    space, found = _converge(modes.cover(states) or first_space(chain, states), solve, tol, report)
    if wider := modes.extend(space):
        space, found = _converge(wider, solve, tol, report)
    return _with_trapped(space, found, tol)


def _converge(
    space: StateSpace,
    solve: Callable[[StateSpace, bool], Passage],
    tol: float,
    report: Callable[[float], None],
) -> tuple[StateSpace, Passage]:
    """Widen the space until its edge is seldom tried, relative to the answer."""
    chain, escapes, earlier = space.chain, False, None
    budget = Budget(chain.limits.memory / bytes_per_state(chain), _TRIAL_STATES)
    while True:
        found = solve(space, escapes)
        pressure = float(found.pressures.sum())
        allowed = max(tol * _MEAN_MARGIN * found.probability, _UNSEEN)
        if pressure <= allowed:
            return space, found._replace(error=found.error + pressure)
        progress = min(1.0, max(0.0, math.log(pressure) / math.log(allowed)))
        # What has run away comes back ever less often, so the answer settles though it leaks.
        change = _change(earlier, found) if earlier else math.inf
        is_met = found.probability > 0
        if change <= tol and are_gone_for_good(space, found.pressures, found.centre, is_met):
            return space, found._replace(error=found.error + change * found.probability)
        if escapes and budget.is_hopeless(space.size, progress, 1.0):
            raise UnsupportedError(
                f"the answer has not settled on {space.size:,} states: the probability so far is "
                f"{found.probability:.6g}, and {pressure:.2g} more goes on to higher counts",
                "Give the times to solve for, or `before` to end those paths; or raise max_memory.",
            )
        earlier = found if escapes else None
        escapes = escapes or drifts_outward(space, found.pressures)
        report(progress)
        aim = max(allowed, _DEEPEST_WIDENING * pressure)
        space = widened(space, found.pressures, aim, found.centre)


def _change(earlier: Passage, found: Passage) -> float:
    """The greater relative change, of the probability or of the mean time."""
    if not earlier.probability:
        return float(found.probability > 0)
    later = abs(found.mean_time / earlier.mean_time - 1) if earlier.mean_time else 0.0
    return max(abs(found.probability / earlier.probability - 1), later)


def _with_trapped(space: StateSpace, found: Passage, tol: float) -> Passage:
    """Paths that leave a peak too seldom to be solved for still go wherever they can."""
    share = float(found.trapped.sum())
    if share <= tol * found.probability:
        return found
    ends = ends_of_trapped(space.chain, space.states[found.trapped > 0])
    if HIT not in ends:
        return found
    if WALLED in ends:
        raise _too_slow()
    return found._replace(probability=min(found.probability + share, 1.0), mean_time=math.inf)


def _too_slow() -> UnsupportedError:
    return UnsupportedError(
        "the paths take too long to end for their possible ends to be weighed",
        "Give the times to solve for.",
    )


def _solve(
    space: StateSpace, supply: Floats, at_once: Floats, tol: float, escapes: bool
) -> Passage:
    """With `escapes`, a path that leaves the space never returns; otherwise it is held back."""
    ending = (HIT, WALLED, ESCAPED) if escapes else (HIT, WALLED)
    classes = Classes(space, tol / 2, True, ending)
    times = classes.time_spent(supply)
    flows, arrivals = classes.flows(times), classes.arrivals(supply, times)
    ends = sums(space.fates, flows, TALLIES)[:TALLIES] + at_once
    probability = float(ends[HIT])
    unfinished = 1 - arrivals.sum() - ends[list(ending)].sum() - _unstarted(supply, at_once)
    if unfinished > max(tol, ENDS_ROUNDING):
        if classes.closed.any() or (space.fates == WALLED).any():
            raise _too_slow()
        probability, mean_time = probability + unfinished, math.inf
    elif probability > 0:
        # Each moment counts by the probability of going on from there to meet the condition.
        total = float(times @ space.real) or 1.0
        onward = classes.flows(classes.time_spent(times * space.real / total))
        mean_time = total * float(onward[space.fates == HIT].sum()) / probability
    else:
        mean_time = math.nan
    # A class that only the space's edge closes may lead on to the condition, however slowly.
    leaving, sources = space.fates == ESCAPED, space.sources[space.exits]
    labels = classes.labels[sources]
    is_open = sums(labels, leaving, arrivals.size) > 0
    trapped = classes.settled(arrivals * is_open, np.ones(space.size))
    on_edge = sums(labels, trapped[sources] * leaving, arrivals.size)[labels]
    lingering = np.where(on_edge > _UNSEEN, trapped[sources] / np.maximum(on_edge, _UNSEEN), 0.0)
    pressures = (flows + lingering * arrivals[labels]) * leaving
    weights = trapped if trapped.sum() > 0.5 else times + supply
    centre = weights @ space.states / max(weights.sum(), 1e-300)
    error = classes.error + ELIMINATION_ROUNDING * probability
    return Passage(min(probability, 1.0), mean_time, error, pressures, centre, trapped * space.real)


def _unstarted(supply: Floats, at_once: Floats) -> float:
    """What the start lacks of a total of 1."""
    return float(1 - supply.sum() - at_once[HIT] - at_once[WALLED])
