"""The states within a box that a model can reach, whatever its free parameters are.

A vector on a lattice has a log-probability for each state, then a sink for each species, which
holds what has left the box along it.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from rxnlang.inference.likelihoods.channels import Channels
from rxnlang.inference.likelihoods.dynamics import Counts, Dynamics, Epoch, Setting, Step
from rxnlang.inference.likelihoods.exponential import Exponential
from rxnlang.inference.likelihoods.steady import Steady
from rxnlang.inference.likelihoods.sums import Positions, log_of, log_sums, tally
from rxnlang.inference.likelihoods.transitions import MAX_TRANSITIONS, Transitions, too_large
from rxnlang.network.network import Network
from rxnlang.numerics.ctmc.arrays import extents_of, sorted_order
from rxnlang.solvers.cme.space.bounds import Bounds
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.enumeration import reachable
from rxnlang.solvers.cme.space.lookup import distinct, rows_of, table_for
from rxnlang.support.arrays import Floats, States

MAX_STATES = 1_000_000

# Takes the pulls on what an operation gave, adds to the gradient, and gives those on what it took.
Back = Callable[[Floats, Floats], Floats]


class Assignment:
    """What one assignment to a species does to a vector. It leads to the states `after`."""

    def __init__(self, network: Network, channels: Channels, states: States, high: States) -> None:
        self._moves = Transitions(network, channels, states, high)
        self._size = len(states)
        self.lead_to(distinct(self._moves.ends[self._moves.inside])[0])

    def lead_to(self, states: States) -> None:
        sinks = np.arange(states.shape[1])
        self.after = states
        self._sources = np.append(self._moves.sources, self._size + sinks)
        self._targets = np.append(_targets(self._moves, states), len(states) + sinks)

    def apply(self, logs: Floats, epoch: Epoch) -> tuple[Floats, Back]:
        weights = self._moves.weigh(epoch.values)
        self._moves.require_sound(weights, logs > -np.inf)
        terms, count = logs[self._sources], weights.rates.size
        terms[:count] += log_of(weights.rates)
        after, shares = log_sums(self._targets, terms, sum(self.after.shape))

        def back(pulls: Floats, gradient: Floats) -> Floats:
            each = pulls[self._targets] * shares
            gains = each[:count] / np.maximum(weights.rates, 1e-290)
            gradient += self._moves.gradient(weights, gains) @ epoch.slopes
            return tally(self._sources, each, logs.size)

        return after, back


Action = Setting | Assignment


class Lattice:
    def __init__(self, dynamics: Dynamics, high: Sequence[int]) -> None:
        self.dynamics, self.high = dynamics, np.array(high, np.int64)
        self.first_draws, starts = self._actions(dynamics.first_draws, dynamics.origin[0])
        self._enumerate(starts)
        for actions in (self.first_draws, *self.events):
            assignments = [action for action in actions if isinstance(action, Assignment)]
            for last in assignments[-1:]:
                last.lead_to(self.states)
        self.length = sum(self.states.shape)
        self._starts = _rows(starts, self.states)
        self._targets = _targets(self.moves, self.states)

    def origin(self) -> Floats:
        """The vector for `first_draws` to act on."""
        states, chances = self.dynamics.origin
        if self.first_draws:
            return log_of(np.append(chances, np.zeros(states.shape[1])))
        return log_of(tally(self._starts, chances, self.length))

    @cached_property
    def counts_in_signals(self) -> Counts:
        return self.dynamics.counts_in_signals(self.states)

    @cached_property
    def steady(self) -> Steady:
        return Steady(self.moves, self._targets, self._starts, self.dynamics.network, self.high)

    @cached_property
    def exponential(self) -> Exponential:
        return Exponential(self.moves.sources, self._targets, self.length)

    def _actions(self, steps: Sequence[Step], states: States) -> tuple[list[Action], States]:
        """The steps as they act on these states, and the states that they lead to."""
        actions: list[Action] = []
        for step in steps:
            if isinstance(step, Setting):
                actions.append(step)
            else:
                actions.append(made := Assignment(self.dynamics.network, step, states, self.high))
                states = made.after
        return actions, states

    def _enumerate(self, seeds: States) -> None:
        """Follow the plain reactions in a kernel, and draws and events in rounds between."""
        dynamics, network = self.dynamics, self.dynamics.network
        chain = MarkovChain(dynamics.plain, None, Bounds(np.zeros_like(self.high), self.high))
        has_draws = len(chain.network.reactions) < len(network.reactions)
        # An `at` event happens once: repeated without end, a replication would fill the box.
        onces = sum(event.kind == "at" for event in network.events)
        most = min(MAX_STATES, MAX_TRANSITIONS // max(1, len(network.reactions)))
        while True:
            found = reachable(chain, seeds, most)
            if found is None:
                raise too_large(network, self.high)
            order = sorted_order(found, np.argsort(extents_of(found), kind="stable"))
            self.states = states = found[order]
            self.moves = Transitions(network, dynamics.reactions, states, self.high)
            outcomes = [self._actions(steps, states) for steps in dynamics.events]
            self.events = [actions for actions, _ in outcomes]
            ends: Mapping[str, list[States]] = {"at": [], "every": []}
            for event, (_, after) in zip(network.events, outcomes, strict=True):
                ends[event.kind].append(after)
            drawn = [self.moves.ends[self.moves.inside]] if has_draws else []
            seeds = distinct(np.concatenate([states, *drawn, *ends["every"]]))[0]
            if len(seeds) == len(states) and onces:
                seeds, onces = distinct(np.concatenate([states, *ends["at"]]))[0], onces - 1
            if len(seeds) == len(states):
                return


def _rows(wanted: States, states: States) -> Positions:
    return rows_of(wanted, states, table_for(states, len(states), len(states))).astype(np.intp)


def _targets(moves: Transitions, states: States) -> Positions:
    """Each transition's end among these states, or else its sink."""
    rows = _rows(moves.ends, states)
    return np.where(rows < 0, len(states) + np.maximum(moves.overflows, 0), rows)
