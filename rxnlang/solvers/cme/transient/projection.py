"""A distribution on a set of states that moves with it, and the account of its error.

This is the finite state projection (Munsky and Khammash, J. Chem. Phys. 124:044104, 2006): what
leaves the states is lost, so the loss is itself the L1 error.
"""

import numpy as np
from numpy.typing import NDArray

from rxnlang.kernels.compiling import kernel
from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.numerics.ctmc.pattern import NO_SINK, TransitionPattern
from rxnlang.numerics.ctmc.uniformization import Uniformization
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.expansion import around, first_space, widened
from rxnlang.solvers.cme.space.states import (
    ESCAPED,
    NEGATIVE,
    TALLIES,
    WALLED,
    StateSpace,
    fates_of,
)
from rxnlang.solvers.cme.tails import Spread, no_errors
from rxnlang.support.arrays import Floats, Indices, States

# A start of fewer states is given its surroundings at once, to spare the first step some retries.
_FEW_STATES = 100
# A refit may drop this share of the error that the next step is allowed.
_DROPPED_SHARE = 0.25


def pattern_of(space: StateSpace) -> TransitionPattern:
    """Each tally is a sink. A move that would make a count negative has no rate, and needs none."""
    sinks = np.where(space.fates == NEGATIVE, ESCAPED, space.fates)
    blocked = WALLED if space.chain.bounds.reflect else NO_SINK
    return TransitionPattern(
        space.size,
        space.sources,
        space.targets,
        space.inner,
        space.exits,
        sinks,
        TALLIES,
        space.real,
        blocked,
    )


class Projection:
    """`vector` has a probability for each state of `space`, then how much has met each fate.

    `slack` is the error that has come from anything else, and `is_bound` says whether that is sure.
    `moment_errors` is what the losses have done to the moments. Where that is too much, a
    `loss_share` below 1 holds the losses to that share of the error which they could have had.
    """

    def __init__(
        self, chain: MarkovChain, counts: States, probabilities: Floats, loss_share: float
    ) -> None:
        self.slack, self.is_bound, self.loss_share = 0.0, True, loss_share
        self.limits, self.species = chain.limits, len(chain.network.species)
        self.vector, self.moment_errors = np.zeros(TALLIES), no_errors(chain.network)
        self._uniformization: Uniformization | None = None
        self.place(chain, counts, probabilities)

    @property
    def probabilities(self) -> Floats:
        return self.vector[:-TALLIES]

    @property
    def tallies(self) -> Floats:
        return self.vector[-TALLIES:]

    @property
    def error(self) -> float:
        """The error that the solver answers for: not what the user's bounds take away."""
        return self.slack + float(self.tallies[ESCAPED])

    @property
    def uniformization(self) -> Uniformization:
        if self._uniformization is None:
            self._uniformization = Uniformization(pattern_of(self.space), self.space.rates)
        return self._uniformization

    def support(self) -> tuple[States, Floats]:
        """The counts in each state that has any probability, and those probabilities."""
        held = self.probabilities > 0
        return self.space.states[held, : self.species], self.probabilities[held]

    def spread(self, vector: Floats) -> Spread:
        return Spread(self.space.chain, self.space.states, vector[:-TALLIES])

    def place(self, chain: MarkovChain, counts: States, probabilities: Floats) -> None:
        """Start afresh from these distinct states, keeping the account."""
        states = chain.as_rows(counts)
        fates = fates_of(chain, states)
        inside = fates == ESCAPED
        self.tallies[:] += sums(fates[~inside], probabilities[~inside], TALLIES)
        states = states[inside]
        build = first_space if len(states) < _FEW_STATES else StateSpace
        self._move(build(chain, states), states, probabilities[inside])

    def drop_remains(self, allowed: float) -> bool:
        """If no more than `allowed` is left, give it up: no later time needs any work."""
        left = float(self.probabilities.sum())
        if left <= allowed:
            self.vector = np.append(np.zeros(self.space.size), self.tallies)
            self.tallies[ESCAPED] += left
        return left <= allowed

    def note_loss(self, lost: float, flows: Floats, spread: Spread) -> None:
        """Count what `lost` does to the moments. It left in proportion to the exits' `flows`."""
        flows = flows * (self.space.fates == ESCAPED)
        if lost > 0 and flows.any():
            self.moment_errors += spread.errors(self.space.ends, flows / flows.sum()) * lost

    def widen(self, flows: Floats, allowed: float) -> None:
        """Take in more states, after `flows` through the exits were more than `allowed`."""
        self.move_to(widened(self.space, flows, allowed))

    def move_to(self, space: StateSpace) -> None:
        """Change to a space that has all the states of this one."""
        self._move(space, self.space.states, self.probabilities)

    def refit(self, duration: float, allowed: float, margin: float, lead: Floats | None) -> None:
        """Drop the states that hardly matter, and reach out where the next `duration` may go.

        `margin` is the budget, as in `explore`, of a state at the edge of those that are kept.
        A travelling peak gets `lead` more counts along each axis, on the side that it heads for.
        """
        space, probabilities = self.space, self.probabilities
        threshold = _DROPPED_SHARE * allowed / (space.size + _DROPPED_SHARE)
        time_spent, entered = probabilities * duration, probabilities.copy()
        _add_inflows(space.sources, space.targets, space.rates, space.real, time_spent, entered)
        kept = entered > threshold
        beyond = ~kept & (entered > threshold * np.exp(-margin))
        flows = time_spent[space.sources[space.exits]] * space.rates[space.exits]
        outside = (space.fates == ESCAPED) & (flows > threshold * np.exp(-margin))
        seeds = np.concatenate([space.states[beyond], space.ends[outside]])
        budgets = margin + np.log(np.append(entered[beyond], flows[outside]) / threshold)
        known, goal = space.states[kept], None
        if lead is not None and len(known):
            lead = np.pad(lead, (0, int(space.chain.has_phase)))
            front = np.where(lead > 0, known.max(axis=0), known.min(axis=0))
            goal = np.where(lead == 0, np.nan, front + lead)
        fitted = around(space.chain, known, seeds, budgets, goal)
        dropped = np.where(kept | beyond, 0.0, probabilities)
        self.tallies[ESCAPED] += dropped.sum()
        self.moment_errors += self.spread(self.vector).errors(space.states, dropped)
        self._move(fitted, space.states[kept | beyond], probabilities[kept | beyond])

    def _move(self, space: StateSpace, states: States, probabilities: Floats) -> None:
        self.vector = np.append(space.vector(states, probabilities), self.tallies)
        self.space = space
        self._uniformization = None


@kernel
def _add_inflows(
    sources: Indices,
    targets: Indices,
    rates: Floats,
    real: NDArray[np.bool_],
    time_spent: Floats,
    entered: Floats,
) -> None:
    """Add to `entered` what flows into each state. A passing state's time is what enters it."""
    for transition in range(sources.size):
        source, target = sources[transition], targets[transition]
        if target < entered.size:
            flow = time_spent[source] * rates[transition]
            entered[target] += flow
            if not real[target]:
                time_spent[target] += flow
