"""Balance equations on some of a space's states, by whichever method suits their size."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.numerics.ctmc.graphs import FLOOR, Graph, sweep
from rxnlang.numerics.ctmc.gth import Banded, Envelope
from rxnlang.numerics.ctmc.multilevel import aggregate
from rxnlang.solvers.cme import costs
from rxnlang.solvers.cme.limits import INSTEAD, Limits
from rxnlang.support.arrays import Floats, Indices, States
from rxnlang.support.errors import UnsupportedError

# A sweep holds every state at FLOOR or above, so up to this is what that leaves of 0.
_NOTHING = 1e10 * FLOOR
# A larger error than this is not worth accepting.
_USEFUL_ERROR = 1e-3


class Balance:
    """Transitions among `states`, with no loops. `error` is 0 unless a solve had to iterate.

    Where `tails` matter, as between two modes, elimination is preferred even if it is slower.
    """

    def __init__(
        self,
        states: States,
        transitions: tuple[Indices, Indices, Floats],
        limits: Limits,
        accuracy: float,
        tails: bool,
    ) -> None:
        self._size, self._transitions, self._limits = len(states), transitions, limits
        self._accuracy, self._tails, self.error = accuracy, tails, 0.0
        self._states = states

    def stationary(self, guess: Floats) -> Floats:
        """The stationary distribution, for states that all reach each other."""
        envelope = self._envelope()
        # The band of a hub takes few operations, but each of its bytes must be written.
        affordable = costs.affordable_elimination(self._size, False) - envelope.bytes
        if not self._allows(envelope, affordable):
            regenerated = self._from_hub()
            if regenerated is not None:
                return regenerated
        if not self._prefers(envelope):
            found = self._iterated(self._transitions, guess)
            if not isinstance(found, Envelope):
                return found
            envelope = found
        return self._factor(envelope, None).stationary()

    def time_spent(self, kill: Floats, order: Indices) -> Callable[[Floats], Floats]:
        """A function from a start to the time in each state, until a path is killed.

        `order` ranks the states so that, if no path can return, every transition goes down.
        """
        sources, targets, rates = self._transitions
        if (order[sources] > order[targets]).all():
            rank = np.argsort(np.argsort(order, kind="stable"))
            graph = Graph.of(self._size, rank[sources], rank[targets], rates)
            stay = 1 / sums(rank, kill + sums(sources, rates, self._size))
            return lambda supply: _swept(graph, stay, sums(rank, supply))[rank]
        envelope = self._envelope()
        if self._prefers(envelope):
            return self._factor(envelope, kill).solve

        def by_restarting(supply: Floats) -> Floats:
            # One more state takes what is killed and starts it again.
            killed, started = np.flatnonzero(kill), np.flatnonzero(supply)
            transitions = (
                np.concatenate([sources, killed, np.full(started.size, self._size)]),
                np.concatenate([targets, np.full(killed.size, self._size), started]),
                np.concatenate([rates, kill[killed], supply[started] / supply.sum()]),
            )
            found = self._iterated(transitions, np.ones(self._size + 1))
            if isinstance(found, Envelope):
                return self._factor(found, kill).solve(supply)
            return found[:-1] * (supply.sum() / (found[:-1] @ kill))

        return by_restarting

    def _from_hub(self) -> Floats | None:
        """By the time spent between visits to a state that most others lead to, if there is one.

        A reset to 0 makes such a hub, and the band would otherwise be as wide as the space.
        """
        sources, targets, rates = self._transitions
        entries = np.bincount(targets)
        hub = int(entries.argmax())
        if 2 * entries[hub] < self._size:
            return None
        returns = targets == hub
        others = sources[~returns], targets[~returns], rates[~returns]
        rest = Balance(self._states, others, self._limits, self._accuracy, self._tails)
        if not self._prefers(envelope := rest._envelope()):
            return None
        kill = sums(sources[returns], rates[returns], self._size)
        times = rest._factor(envelope, kill).solve((np.arange(self._size) == hub) * 1.0)
        return times / times.sum()

    def _envelope(self, affordable: float | None = None) -> Envelope:
        affordable = affordable or costs.affordable_elimination(self._size, self._tails)
        self._limits.spend(costs.ORDERING * self._size)
        return Envelope(self._size, *self._transitions[:2], self._states, affordable)

    def _prefers(self, envelope: Envelope) -> bool:
        return self._allows(envelope, costs.affordable_elimination(self._size, self._tails))

    def _allows(self, envelope: Envelope, work: float) -> bool:
        return envelope.work < work and envelope.bytes < costs.FACTORS_SHARE * self._limits.free

    def _factor(self, envelope: Envelope, kill: Floats | None) -> Banded:
        self._limits.spend(envelope.work)
        return envelope.factor(self._transitions[2], kill)

    def _iterated(
        self,
        transitions: tuple[NDArray[np.integer], NDArray[np.integer], Floats],
        guess: Floats,
    ) -> Floats | Envelope:
        """The stationary distribution, or if that stalls the envelope to eliminate on."""
        graph = Graph.of(guess.size, *transitions)
        found, error = aggregate(graph, guess, self._accuracy, self._tails, self._limits.spend)
        if error < self._accuracy:
            self.error = max(self.error, error)
            return found
        envelope = self._envelope(costs.MOST_ELIMINATION)
        if self._allows(envelope, costs.MOST_ELIMINATION):
            return envelope
        remedy = INSTEAD + (f"; or raise tol to {10 * error:.1g}" if error < _USEFUL_ERROR else "")
        if envelope.work < costs.MOST_ELIMINATION:
            remedy += f"; or raise max_memory to {self._limits.held + 2 * envelope.bytes:.2g}"
        raise UnsupportedError(
            f"the balance of {self._size:,} states did not settle: its error is about {error:.1g}",
            f"{remedy}.",
        )


def _swept(graph: Graph, stay: Floats, supply: Floats) -> Floats:
    x = np.zeros(graph.size)
    sweep(graph, stay, supply, x, True)
    return np.where(x > _NOTHING, x, 0.0)
