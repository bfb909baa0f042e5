"""A network's rate equations as arrays and interpreter code, built once for each structure."""

from collections.abc import Iterable
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.equations.draw_moments import event_outcomes, reaction_amounts
from rxnlang.expr.derivatives import differentiate
from rxnlang.expr.distributions import with_mean_draws
from rxnlang.expr.nodes import ONE, ZERO, Expr, apply, choose, name, names_in
from rxnlang.expr.operations import COMPARISONS
from rxnlang.kernels.interpreter import Code
from rxnlang.kernels.program import Assembler, Block
from rxnlang.network.kinetics import flux, rate_table
from rxnlang.network.network import Network, per_structure
from rxnlang.network.statements import Reaction
from rxnlang.network.stoichiometry import net_changes, reaction_arrays
from rxnlang.solvers.discontinuities import Signals, switches_in
from rxnlang.solvers.ode.elimination import Layout, Matrix, complete_layout
from rxnlang.solvers.ode.newton import ShiftedSolver
from rxnlang.solvers.ode.peaks import Peaks
from rxnlang.solvers.ode.rewriting import (
    roots_in,
    with_held_switches,
    with_instants,
    with_safe_roots,
)
from rxnlang.solvers.ode.shapes import may_peak
from rxnlang.solvers.ode.sums import Positions, as_sparse_sums, as_sums
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import Span


class Moves(NamedTuple):
    """Flow `flow[k]` adds `step[k]` times its rate to entry `target[k]` of the state."""

    flow: Positions
    target: Positions
    step: Floats


@per_structure
def equations_of(network: Network) -> "Equations":
    return Equations(network)


class Equations:
    """The state is the species, then the variables; each flow moves it in a fixed direction.

    A flow's rate is a coefficient times at most two species, so mass action needs no expression
    for each reaction. Flow j is reaction j; steps that are not numbers, and variables, add more.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.names = [item.name for item in (*network.species, *network.variables)]
        self.index = {key: position for position, key in enumerate(self.names)}
        self.size = len(self.names)
        self.assigned = [item.name for item in network.parameters if item.name in network.assigned]
        self._safe: dict[Expr, Expr] = {}
        self._slopes: dict[str, dict[Expr, Expr]] = {}
        self.watched = [position for position, e in enumerate(network.events) if not e.is_timed]
        self._conditions = [
            with_instants(network, network.inline(network.events[position].trigger, derived=True))
            for position in self.watched
        ]
        self._gather_flows()
        jumps = switches_in([*self.coefficients, *self._conditions], corners=False)
        # The jumps whose times depend on the state.
        self.switches = [switch for switch in jumps if self._uses_state(switch)]
        self.has_formulas = self._uses_state(*self.coefficients)
        # Whether the switches are held, and then the value of each.
        self.held = [f"#held {k}" for k in range(len(self.switches) + 1)]
        inputs = [[p.name for p in network.parameters], [*self.names, "t", *self.held]]
        self._holds = dict(
            zip(map(self.prepared, self.switches), map(name, self.held[1:]), strict=True)
        )
        self.assembler = Assembler(inputs)
        (self.one,) = self.assembler.block([ONE]).outputs
        self._species[self._species < 0] = self.one
        self.assemble()
        self.assembler.reserve(2)
        self.program = self.assembler.finish()
        self._code: dict[int, tuple[Block, Code, Code]] = {}

    def code_of(self, block: Block) -> tuple[Code, Code]:
        """Its rows and its outputs."""
        # A block may have too many outputs to hash at each call; keeping it keeps its id its own.
        if id(block) not in self._code:
            rows = self.program.code[block.start : block.stop]
            self._code[id(block)] = block, rows, np.array(block.outputs, np.uint32)
        return self._code[id(block)][1:]

    def mean(self, expr: Expr, span: Span | None) -> Expr:
        """What stands for an expression that holds draws."""
        return with_mean_draws(expr)

    def prepared(self, expr: Expr) -> Expr:
        return with_safe_roots(self.network, self.network.inline(expr, derived=True), self._safe)

    def holdable(self, rate: Expr) -> Expr:
        """Prepared, and with its switches held on request, wherever that leaves it finite.

        A solver that met a jump itself might hover on one side of it, and never cross.
        """
        live = self.prepared(rate)
        held = with_held_switches(live, self._holds)
        is_finite = apply("lt", apply("abs", held), np.inf)
        return choose(apply("and", name(self.held[0]), is_finite), held, live)

    def gradient(self, expr: Expr) -> dict[int, Expr]:
        """The derivatives of a prepared expression that are not 0, by position in the state."""
        slopes = {
            self.index[key]: differentiate(expr, key, self._slopes.setdefault(key, {}))
            for key in sorted(names_in(expr) & self.index.keys())
        }
        return {position: slope for position, slope in slopes.items() if slope is not ZERO}

    def routine(self, exprs: Iterable[Expr]) -> Block:
        """Code for prepared expressions that relies only on the inputs."""
        return self.assembler.block(exprs, hoist=False)

    def _gather_flows(self) -> None:
        network = self.network
        table = rate_table(network, False)
        orders = np.diff(table.first)
        is_plain = orders <= 2
        is_plain[np.repeat(np.arange(len(orders)), orders)[table.offset != 0]] = False
        self.coefficients = [network.inline(expr, derived=True) for expr in table.coefficients]
        coefficient = table.coefficient.tolist()
        moves: list[tuple[int, int, float]] = []

        def new_coefficient(rate: Expr) -> int:
            self.coefficients.append(network.inline(rate, derived=True))
            return len(self.coefficients) - 1

        def add_flow(target: str, rate: Expr) -> None:
            moves.append((len(coefficient), self.index[target], 1.0))
            coefficient.append(new_coefficient(rate))

        for position in np.flatnonzero(~is_plain).tolist():
            coefficient[position] = new_coefficient(flux(network, network.reactions[position]))
        self.varying_steps: list[Reaction] = []
        # For each flow after the reactions' own, and before the variables'.
        self.owners: list[Reaction] = []
        for position in reaction_arrays(network).updating:
            reaction = network.reactions[position]
            if all(step.op == "number" for _, step in reaction.updates):
                moves += [(position, self.index[k], v.value) for k, v in reaction.change.items()]
                continue
            self.varying_steps.append(reaction)
            for key, amount in reaction_amounts(network, reaction).items():
                add_flow(key, flux(network, reaction) * self.mean(amount, reaction.span))
                self.owners.append(reaction)
        for variable in network.variables:
            add_flow(variable.name, variable.rate or ZERO)
        net = net_changes(network)
        columns = np.hstack([[net.row, net.species, net.value], np.array(moves).reshape(-1, 3).T])
        self.moves = Moves(columns[0].astype(np.int64), columns[1].astype(np.int64), columns[2])
        self.coefficient = np.array(coefficient, np.int64)
        self._species = np.full((len(coefficient), 2), -1)
        for place in (0, 1):
            flows = np.flatnonzero(is_plain & (orders > place))
            self._species[flows, place] = table.species[table.first[flows] + place]

    def assemble(self) -> None:
        network = self.network
        block = self.assembler.block(map(self.holdable, self.coefficients))
        registers = np.array(block.outputs, np.int64)
        self.flow_factors = np.column_stack([registers[self.coefficient], self._species])
        flow, target, step = self.moves
        self.rates = as_sums(block, target, self.flow_factors[flow], step, self.size)
        self._assemble_jacobian()
        self.conditions = self.routine(map(self.holdable, self._conditions))
        self.outcomes = [
            {
                key: self.mean(value, event.span)
                for key, value in event_outcomes(network, event).items()
            }
            for event in network.events
        ]
        self.effects = [self.routine(map(self.prepared, new.values())) for new in self.outcomes]
        self.reported = {
            key: self.prepared(expr)
            for key, expr in {**self._following(), **network.observables}.items()
        }
        self.reports = self.routine(self.reported.values())
        self._assemble_switches()

    def _assemble_jacobian(self) -> None:
        flow, target, step = self.moves
        # Each part holds the moves, the columns and the factors of some terms.
        parts = []
        for place in (1, 2):
            moves = np.flatnonzero(self.flow_factors[flow, place] != self.one)
            factors = self.flow_factors[flow[moves]]
            parts.append((moves, factors[:, place].copy(), factors))
            factors[:, place] = self.one
        gradients = [self.gradient(self.holdable(expr)) for expr in self.coefficients]
        coefficient = self.coefficient[flow]
        varies = np.array([bool(gradient) for gradient in gradients], np.bool_)
        terms = [
            (move, column, slope)
            for move in np.flatnonzero(varies[coefficient]).tolist()
            for column, slope in gradients[coefficient[move]].items()
        ]
        slopes = [slope for _, _, slope in terms]
        self._is_curved = (self._species[:, 1] != self.one).any() or self._uses_state(*slopes)
        block = self.assembler.block(slopes)
        registers = np.array(block.outputs, np.int64)
        moves, columns = np.array([term[:2] for term in terms], np.int64).reshape(-1, 2).T
        parts.append((moves, columns, np.column_stack([registers, self._species[flow[moves]]])))
        moves, columns, factors = (np.concatenate(part) for part in zip(*parts, strict=True))
        self.jacobian = as_sparse_sums(
            block, target[moves], columns, factors, step[moves], self.size
        )

    def _assemble_switches(self) -> None:
        """Each has a smooth measure of its distance."""
        self.distances = [
            switch.args[0] - switch.args[1] if switch.op in COMPARISONS else switch.args[0]
            for switch in self.switches
        ]
        self.margins = self.routine(map(self.prepared, [*self.switches, *self.distances]))
        used = names_in(*self.distances)
        self.switching = np.flatnonzero([key in used for key in self.names]).astype(np.uint32)
        self.rounding = [switch.op not in COMPARISONS for switch in self.switches]
        in_events = set(switches_in(self._conditions))
        self.deciding = [item.op in COMPARISONS and item in in_events for item in self.switches]
        self.is_linear = not (self._is_curved or self.switches)

    def _uses_state(self, *exprs: Expr) -> bool:
        return not names_in(*exprs).isdisjoint(self.index)

    def _following(self) -> dict[str, Expr]:
        """The derived parameters that events change through their inputs."""
        network = self.network
        return {
            key: name(key)
            for key in (network.derived if self.assigned else ())
            if names_in(network.inline(name(key), derived=True)) & network.assigned
        }

    @cached_property
    def may_run_out(self) -> NDArray[np.bool_]:
        """The entries that some flow may take from, though they are no factor of its rate."""
        flow, target, step = self.moves
        takes = (step < 0) | (flow >= len(self.network.reactions))
        is_free = (self._species[flow] != target[:, None]).all(1)
        return np.isin(np.arange(self.size), target[takes & is_free])

    @cached_property
    def roots(self) -> dict[Expr, list[int]]:
        """Powers in the rates that may be infinitely steep at 0, and the species under each."""
        network, species = self.network, self.network.species_index
        if not roots_in(network, self.coefficients):
            return {}
        rates = [item.rate for item in network.reactions]
        rates += [item.rate or ZERO for item in network.variables]
        roots = roots_in(network, [network.inline(rate, derived=True) for rate in rates])
        return {root: [species[key] for key in names_in(root) & species.keys()] for root in roots}

    @cached_property
    def slides(self) -> set[Expr]:
        """The switches at whose thresholds a state may slide."""
        found = switches_in(self.coefficients)
        return {switch for switch in found if switch.op in ("lt", "le", "gt", "ge")}

    def matrix(self) -> Matrix:
        _, rows, columns, _ = self.jacobian
        return Matrix(self.size, rows, columns, np.arange(len(rows)))

    @cached_property
    def layout(self) -> Layout | None:
        return complete_layout(self.matrix())

    @cached_property
    def sparse_solver(self) -> ShiftedSolver:
        return ShiftedSolver(self.matrix())

    @cached_property
    def peaks(self) -> Peaks:
        # Closures have no narrow peaks, and bounds on them are very loose.
        if self.network.holds_moments:
            return Peaks(self.names, [])
        varies = np.array(list(map(self._uses_state, self.coefficients)), np.bool_)
        flows = np.flatnonzero(varies[self.coefficient])
        rates = [
            prod((name(self.names[k]) for k in pair if k != self.one), start=self.coefficients[j])
            for j, pair in zip(self.coefficient[flows], self._species[flows], strict=True)
        ]
        species = self.network.species_index
        curves = dict.fromkeys([*rates, *self.distances])
        searched = may_peak(curves, self.index, species)
        return Peaks(
            self.names, [with_held_switches(self.prepared(r), self._holds) for r in searched]
        )

    def timed_expressions(self) -> list[Expr]:
        return [*self.coefficients, *self._conditions]

    @cached_property
    def signals(self) -> Signals:
        return Signals(self.network, self.timed_expressions())
