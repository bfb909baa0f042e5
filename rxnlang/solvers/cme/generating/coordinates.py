"""Observables as functions of the fewest weighted sums of counts, with whole weights."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from rxnlang.equations.offspring import LinearForms
from rxnlang.expr.nodes import Expr, name, names_in, number
from rxnlang.expr.operations import evaluate
from rxnlang.expr.properties import depends_on
from rxnlang.solvers.cme.generating.solution import WholeWeights
from rxnlang.support.arrays import Floats

# Weights that need larger whole numbers than this would leave their table mostly empty.
_LARGEST_WEIGHT = 1000


class Coordinates(NamedTuple):
    """`exprs` are the observables, written in the `names` of the sums."""

    directions: tuple[WholeWeights, ...]
    names: tuple[str, ...]
    exprs: tuple[Expr, ...]


class Observation:
    """Reads inlined expressions, given the values of the parameters and `t` at each output."""

    def __init__(self, species: Sequence[str], values: Sequence[Mapping[str, float]]) -> None:
        self._column = {key: place for place, key in enumerate(species)}
        self._values, self._forms, self._varies = values, LinearForms(species), depends_on(species)

    def linear(self, expr: Expr) -> tuple[Floats, Floats] | None:
        """The weights by output and species, and the constant by output, if it has that form."""
        form = self._forms.signed(expr)
        if self._varies(form.rest):
            return None
        used = names_in(form.rest, *form.coefficients.values())
        given = {key: np.array([values[key] for values in self._values]) for key in used}
        weights = np.zeros((len(self._values), len(self._column)))
        for key, coefficient in form.coefficients.items():
            weights[:, self._column[key]] = evaluate(coefficient, given)
        constants = np.broadcast_to(evaluate(form.rest, given), len(weights))
        return (weights, constants) if np.isfinite(weights).all() else None

    def coordinates(self, exprs: Sequence[Expr]) -> Coordinates:
        found: dict[WholeWeights, str] = {}
        done: dict[Expr, Expr] = {}

        def rewritten(node: Expr) -> Expr:
            if node not in done:
                done[node] = self._as_sum(node, found) or node.with_args(
                    [*map(rewritten, node.args)]
                )
            return done[node]

        written = tuple(map(rewritten, exprs))
        used = sorted(names_in(*exprs) & self._column.keys(), key=self._column.__getitem__)
        if len(found) < len(used):
            return Coordinates(tuple(found), tuple(found.values()), written)
        return Coordinates(tuple(map(self._unit, used)), tuple(used), tuple(exprs))

    def _unit(self, key: str) -> WholeWeights:
        return tuple(int(key == other) for other in self._column)

    def _as_sum(self, node: Expr, found: dict[WholeWeights, str]) -> Expr | None:
        if not self._varies(node):
            return node
        if node.op == "name":
            return name(found.setdefault(self._unit(node.value), node.value))
        linear = self.linear(node) if node.op == "add" else None
        if linear is None or (linear[0] != linear[0][0]).any() or not linear[0].any():
            return None
        weights = linear[0][0]
        least = float(weights[np.abs(np.where(weights, weights, np.inf)).argmin()])
        ratios = [Fraction(x / least).limit_denominator(_LARGEST_WEIGHT) for x in weights.tolist()]
        common = math.lcm(*(ratio.denominator for ratio in ratios))
        direction, unit = tuple(int(ratio * common) for ratio in ratios), least / common
        is_exact = np.allclose(np.array(direction, float) * unit, weights, rtol=1e-14, atol=0)
        if not is_exact or max(map(abs, direction)) > _LARGEST_WEIGHT:
            return None
        total = name(found.setdefault(direction, f"<sum {len(found)}"))
        return number(unit) * total + self._forms.signed(node).rest
