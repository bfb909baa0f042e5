"""A network as the moves of a Markov chain on rows of counts.

A geometric burst with a large mean would need thousands of moves from each state. It is instead a
run of passing states that take no time: each adds one more molecule or ends the burst. A last
column, the phase, says which burst is under way, and is 0 in a real state.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.codegen.program import Assembler, Program
from rxnlang.network.draws import draws_in
from rxnlang.network.errors import SimulationError
from rxnlang.network.expressions import ZERO, Expr, apply, choose, name, names_in, total
from rxnlang.network.kinetics import is_constant, propensity
from rxnlang.network.network import Network, per_structure
from rxnlang.network.operations import evaluate, is_whole
from rxnlang.runtime.interpreter import Floats
from rxnlang.solvers.cme.bounds import Bounds, States, as_bounds
from rxnlang.solvers.cme.limits import Limits
from rxnlang.solvers.cme.outcomes import Outcomes

_PHASE = name("<phase")


class Stops(NamedTuple):
    """Inlined conditions that end a path: `hit` counts first, where both hold."""

    hit: Expr = ZERO
    before: Expr = ZERO


class Moves(NamedTuple):
    """Move i adds `steps[i]`, at `shares[i]` of the rate of its reaction, `reactions[i]`."""

    reactions: NDArray[np.int32]
    steps: States
    shares: Floats


class Chain:
    """The moves that are the same in every state, and the reactions whose steps are `varying`.

    `rates` has an expression for each reaction, then two for each burst that has `passing` states.
    `values` holds the parameters and `t`; the shares and steps are right for these values only.
    """

    def __init__(
        self,
        network: Network,
        values: Mapping[str, float] | None = None,
        bounds: Bounds | None = None,
        limits: Limits | None = None,
        *,
        stops: Stops = Stops(),  # noqa: B008
        passing: bool = False,
    ) -> None:
        self.network, self.stops, self._passing = network, stops, passing
        self.values = {"t": 0.0, **(network.values() if values is None else values)}
        self.bounds = bounds or as_bounds(network, None, None)
        self.limits = limits or Limits()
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
        for phase, (reaction, burst) in enumerate(bursts.items(), 1):
            fixed += self._burst_moves(reaction, phase, *burst)
        none = Moves(np.empty(0, np.int32), np.empty((0, len(self.columns)), np.int64), np.empty(0))
        self.moves = Moves(*map(np.concatenate, zip(none, *fixed, strict=True)))

    def with_values(self, values: Mapping[str, float]) -> "Chain":
        options: dict[str, Any] = {"stops": self.stops, "passing": self._passing}
        return Chain(self.network, values, self.bounds, self.limits, **options)

    def values_with(self, counts: Floats) -> dict[str, float]:
        """The parameters as they stand, and these counts, for `Network.with_values`."""
        parameters = {item.name: self.values[item.name] for item in self.network.parameters}
        return parameters | dict(zip(self.network.species_index, counts.tolist(), strict=False))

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

    def _geometric_bursts(self) -> dict[int, tuple[str, Expr, dict[str, Expr]]]:
        """For each reaction that adds one geometric(): its species, its mean and the rest."""
        found = {}
        for reaction, steps in enumerate(self.steps):
            drawn = [(key, node) for key, step in steps.items() for node in draws_in(step)]
            if len(drawn) != 1 or drawn[0][1].value[0] != "geometric":
                continue
            key, node = drawn[0]
            terms = list(steps[key].args) if steps[key].op == "add" else [steps[key]]
            if node not in terms:
                continue
            terms.remove(node)
            rest, mean = {**steps, key: total(terms)}, node.args[0]
            if all(is_constant(self.network, part) for part in (mean, *rest.values())):
                added, size = (evaluate(part, self.values) for part in (rest[key], mean))
                if added >= 0 and 0 < size < 2**50:
                    found[reaction] = key, mean, rest
        return found

    def _burst_moves(
        self, reaction: int, phase: int, key: str, mean: Expr, rest: dict[str, Expr]
    ) -> list[Moves]:
        steps = np.zeros((3, len(self.columns)), np.int64)
        steps[0] = self._outcomes(reaction, rest, self.values, 1)[1].steps.sum(axis=0)
        steps[:, -1] = phase, 0, -phase
        steps[1, self.network.species_index[key]] = 1
        reactions = np.array([reaction, len(self.rates), len(self.rates) + 1], np.int32)
        under_way = apply("eq", _PHASE, phase)
        self.rates += [under_way * (mean / (1 + mean)), under_way / (1 + mean)]
        return [Moves(reactions, steps, np.ones(3))]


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
