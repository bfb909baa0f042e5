"""A set of states, and the transitions that each reaction makes from them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.kernels.compiling import kernel
from rxnlang.numerics.ctmc.arrays import extents_of, sorted_order, sums
from rxnlang.solvers.cme import costs
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.enumeration import bytes_per_state
from rxnlang.solvers.cme.space.generator import (
    Drawn,
    Generator,
    RatePattern,
    require_propensities,
    table_of,
)
from rxnlang.solvers.cme.space.lookup import is_row, rows_of, slot_of, table_for
from rxnlang.support.arrays import Floats, Indices, States

# A transition that ends in no state has the target `size + fate`. It leaves the solver's own
# truncation, meets the bounds or `before`, meets `hit`, or makes a count negative.
ESCAPED, WALLED, HIT, NEGATIVE = range(4)
TALLIES = 3
_BYTES_PER_TRANSITION = 56


class _Transitions(NamedTuple):
    """A target is -1 for a transition that leaves the space, and then it has one of the `ends`."""

    sources: Indices
    targets: Indices
    reactions: Indices
    shares: Floats
    ends: States


class StateSpace:
    """Transition e goes from `states[sources[e]]` to `states[targets[e]]`, or is among the `exits`,
    which lead to the `ends`. The states are sorted, with the longest axis fastest.

    `rates` are those at the chain's own values, and the `generator` gives them at any others. A
    transition is left out only if its rate stays 0 as t and the chain's live parameters change.
    """

    def __init__(self, chain: MarkovChain, states: States) -> None:
        self.chain, self.size = chain, len(states)
        self.extents = extents_of(states)
        self.states = states.take(sorted_order(states, np.argsort(self.extents, kind="stable")), 0)
        self._table = table_for(self.states, self.size, self.size)
        table = table_of(chain, chain.conditions, self.states)
        possible = table != 0
        if chain.variation is None:
            require_propensities(chain, self.states, table, chain.values["t"])
            possible[chain.time_dependent] = True
        self.drawn: list[Drawn] = []
        self.sources, self.targets, self.reactions, self.shares, self.ends = self._connect(possible)
        self.exits = np.flatnonzero(self.targets < 0)
        self.fates = fates_of(chain, self.ends)
        self.targets[self.exits] = self.size + self.fates
        is_negative = self.fates == NEGATIVE
        pattern = RatePattern(
            self.states,
            self.sources,
            self.reactions,
            self.shares,
            self.drawn,
            self.exits[is_negative],
            self.ends[is_negative].argmin(axis=1) if is_negative.any() else self.exits[:0],
        )
        self.generator = Generator(chain, pattern, table if chain.variation is None else None)
        if chain.variation is None:
            self.rates = self.generator.weigh(self.generator.propensities)
            self.generator.require_counts(self.rates, chain.values["t"])

    def rows_of(self, states: States) -> Indices:
        """The row of each of these states, or -1."""
        return rows_of(states, self.states, self._table)

    def vector(self, states: States, probabilities: Floats) -> Floats:
        """A distribution on some distinct states of this space, laid out on all of them."""
        vector = np.zeros(self.size)
        vector[self.rows_of(states)] = probabilities
        return vector

    @cached_property
    def real(self) -> NDArray[np.bool_]:
        return self.chain.is_real(self.states)

    @cached_property
    def inner(self) -> NDArray[np.intp]:
        """The transitions that end in a state."""
        return np.flatnonzero(self.targets < self.size)

    @cached_property
    def edge(self) -> NDArray[np.intp]:
        """The states with a transition out of the truncation."""
        return np.unique(self.sources[self.exits[self.fates <= WALLED]])

    def exit_rates(self, rates: Floats, fate: int) -> Floats:
        """Each state's total rate of transitions with this fate."""
        chosen = self.exits[self.fates == fate]
        return sums(self.sources[chosen], rates[chosen], self.size)

    def _connect(self, possible: NDArray[np.bool_]) -> _Transitions:
        parts = [self._fixed_transitions(possible)]
        for reaction in self.chain.varying:
            firing = np.flatnonzero(possible[reaction]).astype(np.int32)
            origin, moves, listing, outcomes = self.chain.varying_moves(
                reaction, self.states[firing]
            )
            ends = self.states[firing[origin]] + moves.steps
            targets = self.rows_of(ends)
            if listing is not None:
                first = sum(part.sources.size for part in parts)
                self.drawn.append(
                    Drawn(reaction, slice(first, first + origin.size), listing, outcomes)
                )
                targets[listing.beyond[outcomes] >= 0] = -1
            parts.append(
                _Transitions(
                    firing[origin], targets, moves.reactions, moves.shares, ends[targets < 0]
                )
            )
        if len(parts) == 1:
            return parts[0]
        return _Transitions(*map(np.concatenate, zip(*parts, strict=True)))

    def _fixed_transitions(self, possible: NDArray[np.bool_]) -> _Transitions:
        chain, moves = self.chain, self.chain.moves
        count = int(np.count_nonzero(possible, axis=1)[moves.reactions].sum())
        needed = max(count * _BYTES_PER_TRANSITION, self.size * bytes_per_state(chain))
        chain.limits.need(needed, f"{self.size:,} states with {count:,} transitions")
        chain.limits.spend(costs.state_space(self.size, len(chain.program()[0].code), needed))
        self.bytes = needed
        sources, targets, kinds = np.empty((3, count), np.int32)
        scratch = np.empty(len(chain.columns), np.int64), np.zeros(len(moves.shares), np.int32)
        _link(self.states, self._table, possible, *moves[:2], sources, targets, kinds, *scratch)
        exits = np.flatnonzero(targets < 0)
        ends = self.states[sources[exits]] + moves.steps[kinds[exits]]
        reactions, shares = moves.reactions.take(kinds), moves.shares.take(kinds)
        return _Transitions(sources, targets, reactions, shares, ends)


def fates_of(chain: MarkovChain, states: States) -> NDArray[np.intp]:
    """What becomes of a path that enters each of these states, if it is not in the space."""
    fates = np.full(len(states), ESCAPED)
    fates[~chain.bounds.hold(states) | chain.holds(chain.stops.before, states)] = WALLED
    fates[chain.holds(chain.stops.hit, states)] = HIT
    fates[(states < 0).any(axis=1)] = NEGATIVE
    return fates


@kernel
def _link(
    states: States,
    table: Indices,
    possible: NDArray[np.bool_],
    reactions: Indices,
    steps: States,
    sources: Indices,
    targets: Indices,
    kinds: Indices,
    state: NDArray[np.int64],
    guesses: Indices,
) -> None:
    count = 0
    for row in range(states.shape[0]):
        for move in range(reactions.size):
            if not possible[reactions[move], row]:
                continue
            for column in range(state.size):
                state[column] = states[row, column] + steps[move, column]
            # In sorted states, a move nearly always ends just after where it last did.
            target = guesses[move]
            if not is_row(states, target, state):
                target = table[slot_of(state, states, table)]
            if 0 <= target < states.shape[0] - 1:
                guesses[move] = target + 1
            sources[count], targets[count], kinds[count] = row, target, move
            count += 1
