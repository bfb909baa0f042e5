"""What linear noise needs beyond the rate equations: diffusion, and the slopes of events."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from rxnlang.equations.draw_moments import (
    covariance,
    event_outcomes,
    expectation,
    joint_moment,
    reaction_amounts,
)
from rxnlang.expr.derivatives import differentiate
from rxnlang.expr.distributions import draws_in
from rxnlang.expr.nodes import ZERO, Expr, names_in
from rxnlang.kernels.interpreter import Code
from rxnlang.kernels.program import Block
from rxnlang.network.kinetics import flux
from rxnlang.network.network import Network, per_structure
from rxnlang.network.statements import Event
from rxnlang.solvers.ode.elimination import MOST_UNKNOWNS, Layout, Matrix, complete_layout
from rxnlang.solvers.ode.equations import Equations
from rxnlang.solvers.ode.sums import Positions, Sums, as_sparse_sums, as_sums
from rxnlang.support.errors import Span, UnsupportedError

MAX_SPECIES = 2000


class Entries(NamedTuple):
    """The routine that computes some entries of a matrix, and their places."""

    block: Block
    rows: Positions
    columns: Positions


class Jump(NamedTuple):
    """An event moves the `targets`, with these slopes, and adds the covariance of its draws."""

    targets: list[int]
    slopes: Entries
    scatter: Entries


@per_structure
def noise_equations_of(network: Network) -> "NoiseEquations":
    if len(network.species) > MAX_SPECIES:
        raise UnsupportedError(
            f"linear noise takes at most {MAX_SPECIES:,} species, not {len(network.species):,}",
            "Use statistics(), with record= for the species that matter.",
        )
    return NoiseEquations(network)


class NoiseEquations(Equations):
    def mean(self, expr: Expr, span: Span | None) -> Expr:
        return expectation(expr, span)

    def assemble(self) -> None:
        super().assemble()
        self._assemble_diffusion()
        self.jumps = [self._jump(event) for event in self.network.events]
        observed = [self.reported[key] for key in self.network.observables]
        self.observed_slopes = self._slopes_of(enumerate(observed))
        distances = list(map(self.prepared, self.distances))
        self.threshold_slopes = self._slopes_of(enumerate(distances))
        self.threshold_speeds = self.routine(differentiate(d, "t") for d in distances)
        # Amounts are not negative, so a rate has its coefficient's sign.
        used = self.coefficient[: len(self.network.reactions)].tolist()
        self.signed = {coefficient: reaction for reaction, coefficient in enumerate(used)}
        self.signs = self.routine(self.prepared(self.coefficients[k]) for k in self.signed)

    @cached_property
    def triangle(self) -> tuple[Positions, ...]:
        return np.triu_indices(self.size)

    @cached_property
    def places(self) -> Code:
        """Where each covariance lies in a state of the means and then the upper triangle."""
        rows, columns = self.triangle
        places = np.empty((self.size, self.size), np.uint32)
        places[rows, columns] = places[columns, rows] = self.size + np.arange(len(rows))
        return places

    @cached_property
    def sources(self) -> Sums:
        """The rates of the means, and then the upper triangle of the diffusion."""
        sums, rows, columns, _ = self.diffusion
        entry = sums.targets
        is_upper = (rows <= columns)[entry]
        flow, target, step = self.moves
        return as_sums(
            sums.block,
            np.concatenate([target, self.places[rows, columns][entry[is_upper]]]),
            np.concatenate([self.flow_factors[flow], sums.factors[is_upper]]),
            np.concatenate([step, sums.weights[is_upper]]),
            self.size + len(self.triangle[0]),
        )

    @cached_property
    def joint_layout(self) -> Layout | None:
        """How C' depends on the means is left out, which delays Newton by only one iteration."""
        count, rows, columns, sources = self.matrix()
        size = count + len(self.triangle[0])
        if size > MOST_UNKNOWNS:
            return None
        # On the diagonal, J C and C J' give the same term twice.
        parts: tuple[list[Any], ...] = (
            [rows, self.places[rows].ravel(), self.places[rows, rows]],
            [columns, self.places[columns].ravel(), self.places[columns, rows]],
            [sources, sources.repeat(count), sources],
        )
        return complete_layout(Matrix(size, *map(np.concatenate, parts)))

    def timed_expressions(self) -> list[Expr]:
        return [*super().timed_expressions(), *self._spreads]

    def _assemble_diffusion(self) -> None:
        network, index = self.network, self.index
        moves = defaultdict(list)
        for flow, target, step in zip(*(column.tolist() for column in self.moves), strict=True):
            if flow < len(network.reactions):
                moves[flow].append((target, step))
        terms = [
            (row, column, *self.flow_factors[flow].tolist(), step * other)
            for flow, steps in moves.items()
            for (row, step), (column, other) in product(steps, repeat=2)
        ]
        places, self._spreads = [], []
        for reaction in self.varying_steps:
            amounts = reaction_amounts(network, reaction)
            for first, second in product(amounts, repeat=2):
                moment = joint_moment([amounts[first], amounts[second]], reaction.span)
                places.append((index[first], index[second]))
                self._spreads.append(network.inline(flux(network, reaction) * moment, derived=True))
        # The coefficients come too, so that their registers are up to date.
        block = self.assembler.block(map(self.holdable, [*self._spreads, *self.coefficients]))
        terms += [
            (*place, register, self.one, self.one, 1.0)
            for place, register in zip(places, block.outputs, strict=False)
        ]
        table = np.array(terms).reshape(-1, 6)
        whole = table[:, :5].astype(np.int64)
        self.diffusion = as_sparse_sums(
            block, whole[:, 0], whole[:, 1], whole[:, 2:], table[:, 5], self.size
        )

    def _jump(self, event: Event) -> Jump:
        outcomes = event_outcomes(self.network, event)
        for key, value in outcomes.items():
            if key not in self.index and (draws_in(value) or names_in(value) & self.index.keys()):
                raise UnsupportedError(
                    f"lna does not take an event that makes the parameter '{key}' random",
                    "Use simulate, or set the parameter from numbers and parameters alone.",
                    event.span,
                )
        moved = {self.index[key]: value for key, value in outcomes.items() if key in self.index}
        means = [(row, self.prepared(self.mean(new, event.span))) for row, new in moved.items()]
        random = [row for row, value in moved.items() if draws_in(value)]
        scatter = {
            (row, column): self.prepared(covariance(moved[row], moved[column], event.span))
            for row, column in product(random, repeat=2)
        }
        return Jump(list(moved), self._slopes_of(means), self._entries(scatter))

    def _slopes_of(self, rows: Iterable[tuple[int, Expr]]) -> Entries:
        return self._entries(
            {(row, k): slope for row, expr in rows for k, slope in self.gradient(expr).items()}
        )

    def _entries(self, matrix: dict[tuple[int, int], Expr]) -> Entries:
        kept = {place: value for place, value in matrix.items() if value is not ZERO}
        rows, columns = np.array(list(kept), np.int64).reshape(-1, 2).T
        return Entries(self.routine(kept.values()), rows, columns)
