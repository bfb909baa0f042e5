"""A set of states, and the transitions that each reaction makes from them."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rxnlang.expr.nodes import Expr, names_in
from rxnlang.expr.operations import evaluate
from rxnlang.kernels.compiling import kernel
from rxnlang.network.counts import bad_propensity, negative_count
from rxnlang.numerics.ctmc.arrays import extents_of, sorted_order, sums
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.enumeration import bytes_per_state
from rxnlang.solvers.cme.space.lookup import is_row, rows_of, slot_of, table_for
from rxnlang.support.arrays import Floats, Indices, States

# A transition that ends in no state has the target `size + fate`. It leaves the solver's window,
# meets the user's bounds or `before`, meets `hit`, or makes a count negative.
ESCAPED, WALLED, HIT, NEGATIVE = range(4)
TALLIES = 3
_BYTES_PER_TRANSITION = 56
_BATCH = 50_000


class StateSpace:
    """Transition e goes from `states[sources[e]]` to `states[targets[e]]`, or is among the `exits`.

    Its rate is `shares[e]` of `propensities[reactions[e], sources[e]]`; `weigh` applies that to
    any such table. A transition whose rate is 0 at the chain's values is listed only if the rate
    depends on t. The states are sorted, with the longest axis fastest.
    """

    sources: Indices
    targets: Indices
    reactions: Indices
    shares: Floats
    # The state that each of the `exits` leads to.
    ends: States

    def __init__(self, chain: MarkovChain, states: States) -> None:
        self.chain, self.size = chain, len(states)
        self.extents = extents_of(states)
        self.states = states.take(sorted_order(states, np.argsort(self.extents, kind="stable")), 0)
        self._table = table_for(self.states, self.size, self.size)
        self.propensities = np.empty((len(chain.rates), self.size))
        self._evaluate(chain.rates, chain.values["t"], self.propensities)
        self._require_propensities(self.propensities, chain.values["t"])
        self._timed = [row for row, rate in enumerate(chain.rates) if "t" in names_in(rate)]
        possible = self.propensities != 0
        possible[self._timed] = True
        self._connect(possible)
        self.rates = self.weigh(self.propensities)
        self._require_counts(self.rates, chain.values["t"])

    def timed_propensities(self, times: Floats) -> Floats:
        """At each time, the propensities in each state of the reactions whose rates use t."""
        tables = np.empty((times.size, len(self._timed), self.size))
        rates = [self.chain.rates[reaction] for reaction in self._timed]
        self._evaluate(rates, times[:, None], tables.swapaxes(0, 1))
        wrong = ~((tables >= 0) & (tables < np.inf)) | ((tables > 0) & self._lacking)
        for moment in np.flatnonzero(wrong.any(axis=(1, 2)))[:1]:
            table = self.table_with(tables[moment])
            self._require_propensities(table, times[moment])
            self._require_counts(self.weigh(table), times[moment])
        return tables

    def table_with(self, timed: Floats, *, alone: bool = False) -> Floats:
        """`propensities` with these in the rows that use t, and if `alone` with 0 in the others."""
        table = np.zeros_like(self.propensities) if alone else self.propensities.copy()
        table[self._timed] = timed.reshape(len(self._timed), self.size)
        return table

    def weigh(self, table: Floats) -> Floats:
        """Each transition's share of a table like `propensities`."""
        return table.take(self._cells) * self.shares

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

    def _evaluate(self, rates: list[Expr], time: Any, into: Floats) -> None:
        """A batch of states at a time, since every part of a rate is kept for the other rates."""
        batch = _BATCH // np.size(time)
        for first in range(0, self.size, batch):
            given = {**self.chain.given(self.states[first : first + batch]), "t": time}
            done: dict[Expr, Any] = {}
            for row, rate in zip(into, rates, strict=True):
                row[..., first : first + batch] = evaluate(rate, given, done)

    def _connect(self, possible: NDArray[np.bool_]) -> None:
        chain, moves = self.chain, self.chain.moves
        count = int(np.count_nonzero(possible, axis=1)[moves.reactions].sum())
        needed = max(count * _BYTES_PER_TRANSITION, self.size * bytes_per_state(chain))
        chain.limits.need(needed, f"{self.size:,} states with {count:,} transitions")
        chain.limits.spend(1e6 + needed / 2 + 2 * self.size * len(chain.program()[0].code))
        self.bytes = needed
        sources, targets, kinds = np.empty((3, count), np.int32)
        scratch = np.empty(len(chain.columns), np.int64), np.zeros(len(moves.shares), np.int32)
        _link(self.states, self._table, possible, *moves[:2], sources, targets, kinds, *scratch)
        exits = np.flatnonzero(targets < 0)
        ends = self.states[sources[exits]] + moves.steps[kinds[exits]]
        parts = [(sources, targets, moves.reactions.take(kinds), moves.shares.take(kinds), ends)]
        for reaction in chain.varying:
            firing = np.flatnonzero(possible[reaction]).astype(np.int32)
            origin, moves = chain.varying_moves(reaction, self.states[firing])
            ends = self.states[firing[origin]] + moves.steps
            targets = self.rows_of(ends)
            parts.append(
                (firing[origin], targets, moves.reactions, moves.shares, ends[targets < 0])
            )
        joined = map(np.concatenate, zip(*parts, strict=True)) if chain.varying else parts[0]
        self.sources, self.targets, self.reactions, self.shares, self.ends = joined
        self.exits = np.flatnonzero(self.targets < 0) if chain.varying else exits
        self.fates = fates_of(chain, self.ends)
        self.targets[self.exits] = self.size + self.fates
        self._cells = self.reactions * np.intp(self.size) + self.sources

    def _described(self, row: int) -> dict[str, float]:
        return dict(zip(self.chain.network.species_index, self.states[row].tolist(), strict=False))

    @cached_property
    def _lacking(self) -> NDArray[np.bool_]:
        """Where each reaction that uses t would make a count negative."""
        lacking = np.zeros(self.propensities.shape, bool)
        lacking.put(self._cells[self.exits[self.fates == NEGATIVE]], True)
        return lacking[self._timed]

    def _require_propensities(self, table: Floats, time: float) -> None:
        if table.size and not (table.min() >= 0 and table.max() < np.inf):
            state, reaction = np.argwhere(~((table >= 0) & (table < np.inf)).T)[0]
            network, where = self.chain.network, (self._described(state), time or None)
            raise bad_propensity(
                network, network.reactions[reaction], table[reaction, state], *where
            )

    def _require_counts(self, rates: Floats, time: float) -> None:
        """Refuse rates at which a reaction could fire without enough molecules."""
        wrong = np.flatnonzero((self.fates == NEGATIVE) & (rates[self.exits] > 0))
        if wrong.size:
            network, transition = self.chain.network, self.exits[wrong[0]]
            raise negative_count(
                network,
                network.reactions[self.reactions[transition]],
                self.chain.columns[self.ends[wrong[0]].argmin()],
                self._described(self.sources[transition]),
                time or None,
            )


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
