"""Where paths end up: the closed classes of a space, and the way there.

Moves that leave the space are blocked unless stated, and `flows` says how often they were tried.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.numerics.ctmc.classes import communicating_classes
from rxnlang.solvers.cme.space.states import StateSpace
from rxnlang.solvers.cme.stationary.balance import Balance
from rxnlang.support.arrays import Floats

# Paths are given up after about 1/_GIVE_UP jumps, so that no time overflows.
_GIVE_UP = 1e-200
# The rounding of an answer by elimination, and of the sum of the probabilities of all ends.
ELIMINATION_ROUNDING, ENDS_ROUNDING = 1e-14, 1e-9


class Classes:
    """`labels` names each state's communicating class, and `closed` says if it can never be left.

    A transition whose fate is in `ending` ends a path. `error` is that of any iterative solves.
    """

    def __init__(
        self, space: StateSpace, accuracy: float, tails: bool, ending: tuple[int, ...] = ()
    ) -> None:
        self._space, self._accuracy, self._tails = space, accuracy, tails
        size = space.size
        inner = (space.targets < size) & (space.rates > 0)
        sources, targets = space.sources[inner], space.targets[inner]
        rates = space.rates[inner]
        self._transitions = sources, targets, rates
        self._ending = sum((space.exit_rates(space.rates, fate) for fate in ending), np.zeros(size))
        self.labels, self.closed = communicating_classes(size, sources, targets, self._ending > 0)
        self._balances: list[Balance] = []

    @property
    def error(self) -> float:
        return max((balance.error for balance in self._balances), default=0.0)

    def time_spent(self, supply: Floats) -> Floats:
        """The time in each state outside the closed classes; in a passing state, the visits."""
        times = np.zeros(supply.size)
        if supply[~self.closed].any():
            times[~self.closed] = self._solve_transient(supply[~self.closed])
        return times

    def arrivals(self, supply: Floats, times: Floats) -> Floats:
        """The probability of entering each closed class (by label), given `time_spent`."""
        sources, targets, rates = self._transitions
        if times.any():
            supply = supply + sums(targets, times[sources] * rates, supply.size)
        return sums(self.labels, supply * self.closed)

    def flows(self, times: Floats) -> Floats:
        """How often each of the space's exits is tried, in these times."""
        space = self._space
        return times[space.sources[space.exits]] * space.rates[space.exits]

    def jumps(self, times: Floats) -> float:
        sources, _, rates = self._transitions
        return float(times[sources] @ rates) if times.any() else 0.0

    def settled(self, arrivals: Floats, guess: Floats) -> Floats:
        """Each class's stationary distribution times its weight. Only real states are summed."""
        sizes = np.bincount(self.labels)
        limit = arrivals[self.labels]
        for label in np.flatnonzero((arrivals > 0) & (sizes > 1)):
            members = self.labels == label
            inside = self._balance(members).stationary(guess[members])
            limit[members] = inside * (arrivals[label] / inside[self._space.real[members]].sum())
        return limit

    @cached_property
    def _solve_transient(self) -> Callable[[Floats], Floats]:
        sources, targets, rates = self._transitions
        leaving = np.where(self.closed[targets], rates, _GIVE_UP * rates)
        kill = self._ending + sums(sources, leaving, self.closed.size)
        return self._balance(~self.closed).time_spent(kill[~self.closed], self.labels[~self.closed])

    def _balance(self, members: NDArray[np.bool_]) -> Balance:
        states, transitions = self._space.states, self._transitions
        if not members.all():
            sources, targets, rates = transitions
            rows, kept = np.cumsum(members, dtype=np.int32) - 1, members[sources] & members[targets]
            transitions = rows[sources[kept]], rows[targets[kept]], rates[kept]
            states = states[members]
        limits = self._space.chain.limits
        self._balances.append(Balance(states, transitions, limits, self._accuracy, self._tails))
        return self._balances[-1]
