"""A network as the moves of a Markov chain on rows of counts.

A geometric burst with a large mean would need thousands of moves from each state. It is instead a
run of passing states that take no time: each adds one more molecule or ends the burst. A last
column, the phase, says which draw is under way, and is 0 in a real state.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.expr.distributions import draws_in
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
from rxnlang.expr.operations import evaluate, is_whole
from rxnlang.kernels.program import Assembler, Program
from rxnlang.network.kinetics import is_constant, propensity
from rxnlang.network.network import Network, per_structure
from rxnlang.network.statements import Reaction
from rxnlang.solvers.cme.limits import Limits
from rxnlang.solvers.cme.space.bounds import Bounds, as_bounds
from rxnlang.solvers.cme.space.outcomes import Outcomes
from rxnlang.support.arrays import Floats, States
from rxnlang.support.errors import SimulationError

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


class Burst(NamedTuple):
    """The species and mean of each geometric draw of a reaction, and the rest of its steps."""

    means: list[tuple[str, Expr]]
    rest: dict[str, Expr]


class MarkovChain:
    """The moves that are the same in every state, and the reactions whose steps are `varying`.

    `rates` has an expression for each reaction, then two for each draw that has `passing` states.
    `values` holds the parameters and `t`; the shares and steps are right for these values only.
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
    ) -> None:
        self.network, self.stops, self._passing = network, stops, passing
        self.values = {"t": 0.0, **(network.values() if values is None else values)}
        self.bounds = bounds or as_bounds(network, None, None)
        self.limits = limits or Limits()
        entries = len(network.reactions) * len(network.species)
        self.limits.need(_BYTES_PER_STEP * entries, f"{entries:,} entries for its reactions' steps")
        self.steps, self.propensities = _expressions(network)
        self.rates = self.propensities
        bursts = self._geometric_bursts() if passing and not self.bounds.are_given else {}
        self.has_phase = bool(bursts)
        self.columns = [*network.species_index, *[_PHASE.value] * self.has_phase]
        self.varying = [
            reaction
            for reaction, steps in enumerate(self.steps)
            if names_in(*steps.values()) & network.species_index.keys()
        ]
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

    def with_values(self, values: Mapping[str, float]) -> "MarkovChain":
        options: dict[str, Any] = {"stops": self.stops, "passing": self._passing}
        return MarkovChain(self.network, values, self.bounds, self.limits, **options)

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

    def given(self, states: States) -> dict[str, Any]:
        """What `evaluate` needs for these states."""
        columns = np.ascontiguousarray(states.T, np.float64)
        return {**self.values, **dict(zip(self.columns, columns, strict=True))}

    def rate_of(self, reaction: int, states: States) -> Floats:
        return np.broadcast_to(evaluate(self.rates[reaction], self.given(states)), len(states))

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
        """A program for one state, and the registers of each rate, and last of "it has stopped"."""
        stopped = apply("or", *self.stops)
        if self.has_phase:
            stopped = choose(_PHASE, 0, stopped)
        return _program(self.network, (*self.rates, stopped), tuple(self.columns))

    def varying_moves(self, reaction: int, states: States) -> tuple[NDArray[np.intp], Moves]:
        """The moves of a `varying` reaction from these states, and the state that each is from."""
        return self._outcomes(reaction, self.steps[reaction], self.given(states), len(states))

    def _fixed_moves(self, reaction: int, steps: Mapping[str, Expr]) -> Moves:
        if all(
            step.op == "number" and 0 < abs(step.value) < 2**53 and step.value % 1 == 0
            for step in steps.values()
        ):
            row = np.zeros((1, len(self.columns)), np.int64)
            for key, step in steps.items():
                row[0, self.network.species_index[key]] = step.value
            return Moves(np.array([reaction], np.int32), row, np.ones(1))
        try:
            return self._outcomes(reaction, steps, self.values, 1)[1]
        except SimulationError:
            # A step that cannot be taken is an error only where its reaction can fire.
            self.varying.append(reaction)
            return self._outcomes(reaction, {}, self.values, 0)[1]

    def _outcomes(
        self, reaction: int, steps: Mapping[str, Expr], values: Mapping[str, Any], count: int
    ) -> tuple[NDArray[np.intp], Moves]:
        written = self.network.reactions[reaction]
        cases = Outcomes(values, np.ones(count), self.limits)
        for key, step in steps.items():
            cases.assign(f"<step {key}", step, written.span)
        rows = np.zeros((cases.weights.size, len(self.columns)), np.int64)
        for key in steps:
            sizes = cases.column(f"<step {key}")
            whole = is_whole(sizes) & (np.abs(sizes) < 2**53)
            if not whole.all():
                raise SimulationError(
                    f"this reaction changes '{key}' by {sizes[whole.argmin()]:.15g}, "
                    "which is not a count of molecules",
                    "Give a whole step, as with round().",
                    written.span,
                )
            rows[:, self.network.species_index[key]] = np.rint(sizes)
        moved = rows.any(axis=1)
        labels = np.full(int(moved.sum()), reaction, np.int32)
        return cases.origin[moved], Moves(labels, rows[moved], cases.weights[moved])

    def _geometric_bursts(self) -> dict[int, Burst]:
        """The reactions whose only draws are added geometric() terms."""
        found = {}
        for reaction, steps in enumerate(self.steps):
            means, rest = [], dict(steps)
            for key, step in steps.items() if draws_in(*steps.values()) else ():
                terms = step.args if step.op == "add" else (step,)
                means += [(key, term.args[0]) for term in terms if _is_geometric(term)]
                rest[key] = total(term for term in terms if not _is_geometric(term))
            parts = [*(mean for _, mean in means), *rest.values()]
            if (
                means
                and all(is_constant(self.network, part) for part in parts)
                and all(
                    evaluate(rest[key], self.values) >= 0
                    and 0 < evaluate(mean, self.values) < 2**50
                    for key, mean in means
                )
            ):
                found[reaction] = Burst(means, rest)
        return found

    def _burst_moves(self, reaction: int, burst: Burst) -> Moves:
        """Into the first phase; then for each draw, one more molecule, and on to the next phase."""
        first = 1 + (len(self.rates) - len(self.propensities)) // 2
        steps = np.zeros((1 + 2 * len(burst.means), len(self.columns)), np.int64)
        steps[0] = self._outcomes(reaction, burst.rest, self.values, 1)[1].steps.sum(axis=0)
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
def _expressions(network: Network) -> tuple[list[dict[str, Expr]], list[Expr]]:
    steps = [
        {key: network.inline(step) for key, step in reaction.change.items()}
        for reaction in network.reactions
    ]
    return steps, [propensity(network, reaction) for reaction in network.reactions]


@per_structure
def _program(
    network: Network, exprs: tuple[Expr, ...], columns: tuple[str, ...]
) -> tuple[Program, tuple[int, ...]]:
    assembler = Assembler([[*columns, *sorted(names_in(*exprs).difference(columns))]])
    outputs = assembler.block(exprs).outputs
    return assembler.finish(), outputs
