"""A network as the moves of a Markov chain on rows of counts.

A geometric burst with a large mean would need thousands of moves from each state. It is instead a
run of passing states that take no time: each adds one more molecule or ends the burst. A last
column, the phase, says which draw is under way, and is 0 in a real state.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.expr.distributions import DISCRETE
from rxnlang.expr.nodes import (
    TIME,
    ZERO,
    Expr,
    apply,
    choose,
    name,
    names_in,
    number,
    substitute,
    total,
)
from rxnlang.expr.operations import LARGEST_COUNT, evaluate, is_whole
from rxnlang.expr.properties import nonzero_condition
from rxnlang.kernels.program import Assembler, Program
from rxnlang.network.kinetics import is_constant
from rxnlang.network.network import Network, per_structure
from rxnlang.network.statements import Reaction
from rxnlang.solvers.cme.limits import Limits
from rxnlang.solvers.cme.space.bounds import Bounds, as_bounds
from rxnlang.solvers.cme.space.listing import ListingRequest, OutcomeListing
from rxnlang.solvers.cme.space.outcomes import Outcomes
from rxnlang.solvers.cme.space.pmfs import require_domain
from rxnlang.solvers.cme.space.reactions import reactions_of
from rxnlang.support.arrays import Floats, Positions, States
from rxnlang.support.errors import InvalidStateError, SimulationError

_PHASE = name("<phase")
_BYTES_PER_STEP = 16


class StopConditions(NamedTuple):
    """Inlined conditions that end a path: `hit` counts first, where both hold."""

    hit: Expr = ZERO
    before: Expr = ZERO


class Moves(NamedTuple):
    """Move i adds `steps[i]`, at `shares[i]` of the rate of its reaction, `reactions[i]`."""

    reactions: NDArray[np.int32]
    steps: States
    shares: Floats


class VaryingMoves(NamedTuple):
    """Move i is from the state `origin[i]`. With a `listing`, its share is the probability of
    `outcomes[i]`, and one that is beyond the list leaves the truncation."""

    origin: Positions
    moves: Moves
    listing: OutcomeListing | None = None
    outcomes: Positions = np.empty(0, np.intp)


class Variation(NamedTuple):
    """The `live` parameters will change while the moves stay. The `positive` stay above 0."""

    live: tuple[str, ...]
    positive: frozenset[str] = frozenset()


class Burst(NamedTuple):
    """The species and mean of each geometric draw of a reaction, and the rest of its steps."""

    means: list[tuple[str, Expr]]
    rest: dict[str, Expr]


class MarkovChain:
    """The moves that are the same in every state, and the reactions whose steps are `varying`.

    `rates` has an expression for each reaction, then two for each draw that has `passing` states.
    `values` holds the parameters and `t`; the shares and steps are right for these values only.

    With a `variation`, which needs `bounds` on every species, only the steps are tied to the
    values. The chain then has each move that any values of the live parameters could give it.
    """

    def __init__(
        self,
        network: Network,
        values: Mapping[str, float] | None = None,
        bounds: Bounds | None = None,
        limits: Limits | None = None,
        *,
        stops: StopConditions = StopConditions(),  # noqa: B008
        passing: bool = False,
        variation: Variation | None = None,
    ) -> None:
        self.network, self.stops, self._passing = network, stops, passing
        self.variation, self.live = variation, variation.live if variation else ()
        self.values = {"t": 0.0, **(network.values() if values is None else values)}
        self.bounds = bounds or as_bounds(network, None, None)
        self.limits = limits or Limits()
        # The least cap on the values of a draw that changes with t. Widening a space may raise it.
        self.least_listed = 0
        entries = len(network.reactions) * len(network.species)
        self.limits.need(_BYTES_PER_STEP * entries, f"{entries:,} entries for its reactions' steps")
        written = reactions_of(network, variation is not None)
        self.steps, self.propensities = written.steps, written.propensities
        self.rates, self.time_dependent = self.propensities, written.time_dependent
        self.timed = sorted({*written.time_dependent, *written.drifting})
        # The user's bounds may block a burst, which they can do only if it is one move.
        may_pass = passing and (variation is not None or not self.bounds.are_given)
        self._bursts = bursts = self._geometric_bursts(written.drawing) if may_pass else {}
        self._listed = set(written.drawing if variation else written.drifting).difference(bursts)
        self.has_phase = bool(bursts)
        self.columns = [*network.species_index, *[_PHASE.value] * self.has_phase]
        self.varying = sorted({*written.state_dependent, *self._listed})
        fixed = [
            self._fixed_moves(reaction, steps)
            for reaction, steps in enumerate(self.steps)
            if steps and reaction not in self.varying and reaction not in bursts
        ]
        if bursts:
            self.rates = [choose(_PHASE, 0, rate) for rate in self.rates]
        fixed += [self._burst_moves(reaction, burst) for reaction, burst in bursts.items()]
        none = Moves(np.empty(0, np.int32), np.empty((0, len(self.columns)), np.int64), np.empty(0))
        self.moves = Moves(*map(np.concatenate, zip(none, *fixed, strict=True)))
        # A reaction can fire only where its condition is other than 0.
        self.conditions = (
            _conditions(network, tuple(self.rates), variation) if variation else self.rates
        )

    @property
    def signals(self) -> list[Expr]:
        """All that may change smoothly with t: the rates, and the arguments of draws."""
        return [*self.rates, *reactions_of(self.network, self.variation is not None).arguments]

    def with_values(self, values: Mapping[str, float]) -> "MarkovChain":
        return MarkovChain(
            self.network,
            values,
            self.bounds,
            self.limits,
            stops=self.stops,
            passing=self._passing,
            variation=self.variation,
        )

    def values_with(self, counts: Floats) -> dict[str, float]:
        """The parameters as they stand, and these counts, for `Network.with_values`."""
        parameters = {item.name: self.values[item.name] for item in self.network.parameters}
        return parameters | dict(zip(self.network.species_index, counts.tolist(), strict=False))

    def held_at(self, counts: Floats) -> Network:
        """The network with its rates as they stand and no events, starting from these counts."""
        now = {TIME: number(self.values["t"])}
        reactions = tuple(
            Reaction(
                substitute(rate, now),
                updates=tuple((key, substitute(step, now)) for key, step in steps.items()),
            )
            for rate, steps in zip(self.propensities, self.steps, strict=True)
        )
        held = Network(self.network.species, self.network.parameters, reactions)
        return held.with_values(self.values_with(counts))

    def given(self, states: States | Floats) -> dict[str, float | Floats]:
        """What `evaluate` needs for these states."""
        columns = np.ascontiguousarray(states.T, np.float64)
        return {**self.values, **dict(zip(self.columns, columns, strict=True))}

    def may_fire(self, reaction: int, states: States) -> NDArray[np.bool_]:
        condition = evaluate(self.conditions[reaction], self.given(states))
        return np.broadcast_to(condition > 0, len(states))

    def holds(self, condition: Expr, states: States) -> NDArray[np.bool_]:
        """Whether each state is real and meets the condition."""
        if condition is ZERO:
            return np.zeros(len(states), bool)
        return (evaluate(condition, self.given(states)) != 0) & self.is_real(states)

    def is_real(self, states: States) -> NDArray[np.bool_]:
        return states[:, -1] == 0 if self.has_phase else np.ones(len(states), bool)

    def as_rows(self, counts: States) -> States:
        """Counts of the species as real states."""
        return np.pad(counts, ((0, 0), (0, 1))) if self.has_phase else counts

    def program(self) -> tuple[Program, tuple[int, ...]]:
        """A program for one state, and the registers of each condition, then of "stopped"."""
        stopped = apply("or", *self.stops)
        if self.has_phase:
            stopped = choose(_PHASE, 0, stopped)
        return _program(self.network, (*self.conditions, stopped), tuple(self.columns))

    def varying_moves(self, reaction: int, states: States) -> VaryingMoves:
        """The moves of a `varying` reaction from these states."""
        steps, given = self.steps[reaction], self.given(states)
        if reaction not in self._listed or not len(states):
            return self._outcomes(reaction, steps, given, len(states))
        columns = np.array([self.network.species_index[key] for key in steps])
        is_boxed, span = self.variation is not None, self.network.reactions[reaction].span
        caps = self.bounds.high[columns] if is_boxed else np.full(columns.size, self.least_listed)
        request = ListingRequest(
            self.network, list(steps.values()), caps.tolist(), self.live, span, not is_boxed
        )
        listing = OutcomeListing(request, given, len(states), self.limits)
        is_beyond = listing.beyond >= 0
        rows = self._as_steps(reaction, steps, np.where(is_beyond[:, None], 0.0, listing.results))
        if is_boxed:
            past = listing.beyond[is_beyond]
            rows[is_beyond, columns[past]] = caps[past] + 1
        moved = (rows.any(axis=1) | is_beyond)[listing.outcomes]
        outcomes = listing.outcomes[moved]
        moves = Moves(
            np.full(outcomes.size, reaction, np.int32), rows[outcomes], np.ones(outcomes.size)
        )
        return VaryingMoves(listing.rows[moved], moves, listing, outcomes)

    def require_burst_means(self, values: Mapping[str, float]) -> None:
        for reaction, burst in self._bursts.items():
            means = np.array([evaluate(mean, values) for _, mean in burst.means])
            require_domain(DISCRETE["geometric"], [means], self.network.reactions[reaction].span)

    def _fixed_moves(self, reaction: int, steps: Mapping[str, Expr]) -> Moves:
        if all(
            step.op == "number" and 0 < abs(step.value) < LARGEST_COUNT and step.value % 1 == 0
            for step in steps.values()
        ):
            row = np.zeros((1, len(self.columns)), np.int64)
            for key, step in steps.items():
                row[0, self.network.species_index[key]] = step.value
            return Moves(np.array([reaction], np.int32), row, np.ones(1))
        try:
            return self._outcomes(reaction, steps, self.values, 1).moves
        except SimulationError:
            # A step that cannot be taken is an error only where its reaction can fire.
            self.varying.append(reaction)
            return self._outcomes(reaction, {}, self.values, 0).moves

    def _outcomes(
        self,
        reaction: int,
        steps: Mapping[str, Expr],
        values: Mapping[str, float | Floats],
        count: int,
    ) -> VaryingMoves:
        cases = Outcomes(values, count, self.limits)
        for key, step in steps.items():
            cases.assign(f"<step {key}", step, self.network.reactions[reaction].span)
        sizes = np.reshape(
            [cases.column(f"<step {key}") for key in steps], (len(steps), cases.weights.size)
        )
        rows = self._as_steps(reaction, steps, sizes.T)
        moved = rows.any(axis=1)
        labels = np.full(int(moved.sum()), reaction, np.int32)
        return VaryingMoves(cases.origin[moved], Moves(labels, rows[moved], cases.weights[moved]))

    def _as_steps(self, reaction: int, keys: Iterable[str], sizes: Floats) -> States:
        """Rows over all the columns, from a column of sizes for each of these species."""
        rows = np.zeros((len(sizes), len(self.columns)), np.int64)
        for key, own in zip(keys, sizes.T, strict=True):
            whole = is_whole(own) & (np.abs(own) < LARGEST_COUNT)
            if not whole.all():
                raise InvalidStateError(
                    f"this reaction changes '{key}' by {own[whole.argmin()]:.15g}, "
                    "which is not a count of molecules",
                    "Give a whole step, as with round().",
                    self.network.reactions[reaction].span,
                )
            rows[:, self.network.species_index[key]] = np.rint(own)
        return rows

    def _geometric_bursts(self, drawing: list[int]) -> dict[int, Burst]:
        """The reactions whose only draws are added geometric() terms."""
        found = {}
        for reaction in drawing:
            steps = self.steps[reaction]
            means, rest = [], dict(steps)
            for key, step in steps.items():
                terms = step.args if step.op == "add" else (step,)
                means += [(key, term.args[0]) for term in terms if _is_geometric(term)]
                rest[key] = total(term for term in terms if not _is_geometric(term))
            parts = [*(mean for _, mean in means), *rest.values()]
            if (
                means
                and all(is_constant(self.network, part) for part in parts)
                and all(
                    evaluate(rest[key], self.values) >= 0
                    and (names_in(mean) & {*self.live} or 0 < evaluate(mean, self.values) < 2**50)
                    for key, mean in means
                )
            ):
                found[reaction] = Burst(means, rest)
        return found

    def _burst_moves(self, reaction: int, burst: Burst) -> Moves:
        """Into the first phase; then for each draw, one more molecule, and on to the next phase."""
        first = 1 + (len(self.rates) - len(self.propensities)) // 2
        steps = np.zeros((1 + 2 * len(burst.means), len(self.columns)), np.int64)
        steps[0] = self._outcomes(reaction, burst.rest, self.values, 1).moves.steps.sum(axis=0)
        steps[::2, -1] = np.diff([0, *range(first, first + len(burst.means)), 0])
        reactions = [reaction, *range(len(self.rates), len(self.rates) + len(steps) - 1)]
        for draw, (key, mean) in enumerate(burst.means):
            steps[1 + 2 * draw, self.network.species_index[key]] = 1
            under_way = apply("eq", _PHASE, first + draw)
            self.rates += [under_way * (mean / (1 + mean)), under_way / (1 + mean)]
        return Moves(np.array(reactions, np.int32), steps, np.ones(len(steps)))


def _is_geometric(term: Expr) -> bool:
    return term.op == "draw" and term.value[0] == "geometric"


@per_structure
def _conditions(network: Network, rates: tuple[Expr, ...], variation: Variation) -> list[Expr]:
    varying = {*variation.live, "t"}
    return [nonzero_condition(rate, varying, variation.positive) for rate in rates]


@per_structure
def _program(
    network: Network, exprs: tuple[Expr, ...], columns: tuple[str, ...]
) -> tuple[Program, tuple[int, ...]]:
    assembler = Assembler([[*columns, *sorted(names_in(*exprs).difference(columns))]])
    outputs = assembler.block(exprs).outputs
    return assembler.finish(), outputs
