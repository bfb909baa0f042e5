"""The distribution that a chain settles into, on a space that grows until its edge is empty."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rxnlang.solvers.cme import costs
from rxnlang.solvers.cme.divergence import (
    drifts_outward,
    rate_equations_diverge,
    refuse_if_transient,
    refuse_if_unbounded,
    refuse_way_out,
)
from rxnlang.solvers.cme.limits import TooLong
from rxnlang.solvers.cme.space.bounds import UNBOUNDED
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.enumeration import reachable
from rxnlang.solvers.cme.space.expansion import widened
from rxnlang.solvers.cme.space.states import ESCAPED, WALLED, StateSpace
from rxnlang.solvers.cme.stationary.balance_points import distances
from rxnlang.solvers.cme.stationary.classes import ELIMINATION_ROUNDING, ENDS_ROUNDING, Classes
from rxnlang.solvers.cme.stationary.first_space import first_stationary_space
from rxnlang.solvers.cme.stationary.modes import Modes, Points, just_beyond
from rxnlang.solvers.cme.stationary.pressure import (
    DEEPEST_VALLEY,
    Ends,
    Pressures,
    beyond_walls,
    pressures_on,
)
from rxnlang.solvers.cme.tails import MOMENT_TOLERANCE
from rxnlang.support.arrays import Floats, States
from rxnlang.support.errors import UnsupportedError

# A finite chain up to this size is solved whole, and any chain this small gets its far tails.
SMALL = 3000
_FAR_TAIL = 1e-30
# After this many jumps on the way to the only closed class, the edge counts by its share of them.
_MANY_JUMPS = 1e12
# Paths that try the edge in this share of their jumps are held up by it.
_TRAPPED = 1e-6
# While the edge is pressed, a solve need only be within this many times that pressure, and this.
_ROUGH_PER_PRESSURE, _ROUGHEST = 1e4, 0.1
# The edge must be as accurate as a valley this many times less likely.
_VALLEY_MARGIN = 200
# Growth without bound is not suspected while each widening leaves under this share of the pressure.
_RELIEF = 0.1
# A point is reached if a state is within this many Poisson standard deviations of it.
_NEAR = 3
# For its moments alone, a space may grow to this many states, or else this many times over.
_STATES_FOR_MOMENTS, _GROWTH_FOR_MOMENTS = 500_000, 3


class Steady(NamedTuple):
    """With estimates of the L1 `error`, and of the relative error of each mean and variance."""

    space: StateSpace
    probabilities: Floats
    error: float
    moment_errors: Floats


def stationary(
    chain: MarkovChain,
    start: tuple[States, Floats],
    tol: float,
    report: Callable[[float], None] = lambda fraction: None,
    points: Points | None = None,
) -> Steady:
    """The limit of the distribution from `start`.

    A chain made from a simpler model can bring that model's `points`. Its moments are not refined.
    """
    states, weights = chain.as_rows(start[0]), start[1]
    boxed = (chain.bounds.high < UNBOUNDED).all()
    whole = reachable(chain, states, math.inf if boxed else SMALL + len(states))
    if whole is None:
        modes = Modes(chain, states, weights, points)
        steady = _Growth(modes, chain, (states, weights), tol, report).run(points is None)
    else:
        space = StateSpace(chain, whole)
        supply = space.vector(states, weights)
        steady, _ = _settle(space, supply, np.ones(space.size), tol / 4, True)
    if not (steady.space.fates == WALLED).any():
        return steady
    modes = Modes(chain, states, weights, points) if whole is not None else modes
    # The marginals show nothing of a mode or threshold that lies wholly outside the bounds.
    wanted = np.delete(modes.counts, np.flatnonzero(~modes.may_attract), axis=0)
    is_cut_off = modes.are_several and not chain.bounds.hold(wanted.round()).all()
    more = 2.0 if is_cut_off else beyond_walls(steady.space, steady.probabilities)
    return steady._replace(error=steady.error + more)


class _Growth:
    """Widens a space and solves on it, in turn."""

    def __init__(
        self,
        modes: Modes,
        chain: MarkovChain,
        start: tuple[States, Floats],
        tol: float,
        report: Callable[[float], None],
    ) -> None:
        self._modes, self._chain, self._tol, self._report = modes, chain, tol, report
        self._spent_before = chain.limits.spent
        self._space, states = first_stationary_space(chain, modes, start[0])
        self._start, self._tails = (states, start[1]), modes.are_several
        self._guess, self._accuracy = np.ones(self._space.size), _ROUGHEST

    def run(self, with_moments: bool) -> Steady:
        steady, pressures = self._converge()
        if wider := self._modes.extend(self._space):
            self._move_to(wider)
            self._tails = True
            steady, pressures = self._converge()
        self._refuse_ways_out(steady)
        return self._refine_moments(steady, pressures) if with_moments else steady

    def _converge(self) -> tuple[Steady, Pressures]:
        """Until the L1 error is within the tolerance."""
        tol, earlier = self._tol, math.inf
        while True:
            space = self._space
            supply = space.vector(*self._start)
            steady, pressures = _settle(space, supply, self._guess, self._accuracy, self._tails)
            self._guess, pressure = steady.probabilities + _FAR_TAIL, float(pressures.l1.sum())
            wanted = tol / 2 * min(1.0, _VALLEY_MARGIN * self._valley(steady))
            wanted = min(wanted, _FAR_TAIL) if space.size < SMALL else wanted
            self._report(min(1.0, math.log(max(min(pressure, 1.0), wanted)) / math.log(wanted)))
            self._accuracy = tol / 2
            if pressure > wanted:
                if pressure > _RELIEF * earlier:
                    self._refuse_endless_growth(steady, pressures.l1)
                earlier = pressure
                self._accuracy = max(tol / 2, min(_ROUGHEST, _ROUGH_PER_PRESSURE * pressure))
                self._widen(pressures.l1, wanted)
            elif steady.error <= tol / 2:
                return steady._replace(error=steady.error + pressure), pressures

    def _refine_moments(self, steady: Steady, pressures: Pressures) -> Steady:
        """Follow heavy tails as far as is affordable. The answer so far stands if that fails."""
        allowed = MOMENT_TOLERANCE * self._tol
        most = max(_STATES_FOR_MOMENTS, _GROWTH_FOR_MOMENTS * self._space.size)
        while steady.moment_errors.max(initial=0.0) > allowed and self._space.size < most:
            self._tails = True
            try:
                self._widen(pressures.moments.max(axis=(0, 2)), allowed / 2)
                steady, pressures = self._converge()
            except UnsupportedError:
                break
        return steady

    def _widen(self, pressures: Floats, allowed: float) -> None:
        self._move_to(widened(self._space, pressures, allowed, self._guess @ self._space.states))

    def _move_to(self, wider: StateSpace) -> None:
        self._guess = np.maximum(wider.vector(self._space.states, self._guess), _FAR_TAIL)
        self._space = wider

    def _valley(self, steady: Steady) -> float:
        """The least probability around an unstable point between modes: paths there weigh them."""
        lowest, points = 1.0, self._modes.points
        for point in points.counts[~points.stable] if self._modes.may_attract.sum() > 1 else ():
            away = distances(steady.space.states, point)
            around = steady.probabilities[away <= away.min() + 1].max()
            lowest = min(lowest, around) if around > DEEPEST_VALLEY else lowest
        return lowest

    def _refuse_endless_growth(self, steady: Steady, pressures: Floats) -> None:
        space, limits = steady.space, self._chain.limits
        refuse_if_unbounded(space, steady.probabilities, pressures)
        if pressures.sum() > 1:
            self._refuse_ways_out(steady)
        is_long = limits.spent > self._spent_before + costs.TRIAL and limits.work < math.inf
        if is_long and drifts_outward(space, pressures):
            raise TooLong(
                f"no steady state was found in {space.size:,} states: the probability still "
                "presses on their edge, and the drift there points outward",
                "Give the times to solve for (--until), or add what limits the counts, or go on "
                "regardless with max_work=inf.",
            )

    def _refuse_ways_out(self, steady: Steady) -> None:
        """Noise must one day cross an unstable point, past which counts may grow for ever."""
        chain, space, (counts, stable, known) = self._chain, steady.space, self._modes.points
        if chain.bounds.are_given or not (space.fates == ESCAPED).any():
            return
        for row in np.flatnonzero(~stable):
            if known is not None:
                if known[row] and distances(space.states, counts[row]).min() < _NEAR:
                    refuse_way_out(space, steady.probabilities, counts[row], is_own=False)
                continue
            # From a state, since no path may be able to get to the point itself.
            away = np.where(space.real, distances(space.states, just_beyond(counts[row])), np.inf)
            state = space.states[away.argmin(), : counts.shape[1]].astype(np.float64)
            if away.min() < _NEAR and rate_equations_diverge(chain, state, None):
                refuse_way_out(space, steady.probabilities, state, is_own=True)
        if self._modes.has_thresholds:
            refuse_if_transient(space, steady.probabilities)


def _settle(
    space: StateSpace, supply: Floats, guess: Floats, accuracy: float, tails: bool
) -> tuple[Steady, Pressures]:
    """The limit with the edge reflecting, and the errors that each exit may be causing."""
    classes = Classes(space, accuracy, tails)
    times = classes.time_spent(supply)
    arrivals, flows = classes.arrivals(supply, times), classes.flows(times)
    ends = np.unique(classes.labels[classes.closed])
    if ends.size == 1:
        arrivals[ends] = 1.0
        flows /= max(1.0, classes.jumps(times) / _MANY_JUMPS)
    elif abs(arrivals.sum() - 1) > max(accuracy, ENDS_ROUNDING):
        if flows[space.fates == ESCAPED].sum() > _TRAPPED * classes.jumps(times):
            pressures = pressures_on(
                space, np.zeros(space.size), flows, Ends(np.zeros(space.size, bool), True)
            )
            return Steady(space, times / times.sum(), 2.0, pressures.moment_errors), pressures
        raise UnsupportedError(
            "this model takes too long to settle for its possible ends to be weighed",
            "Give the times to solve for (--until).",
        )
    limit = classes.settled(arrivals / arrivals.sum(), guess)
    pressures = pressures_on(space, limit, flows, Ends(arrivals[classes.labels] > 0, ends.size > 1))
    error = classes.error + ELIMINATION_ROUNDING
    return Steady(space, limit * space.real, error, pressures.moment_errors), pressures
