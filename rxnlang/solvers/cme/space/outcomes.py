"""Every way that some draws can turn out, from each of many states at once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rxnlang.expr.distributions import distribution_of, draws_in
from rxnlang.expr.nodes import Expr, name, substitute
from rxnlang.expr.operations import evaluate
from rxnlang.solvers.cme.limits import Limits
from rxnlang.solvers.cme.space.pmfs import CountDistributions
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import Span, UnsupportedError


class Outcomes:
    """A table of cases, which each draw multiplies.

    `values` has a number or a column for each name. Case i comes from the case `origin[i]` of the
    first table, and has the probability `weights[i]`.
    """

    def __init__(self, values: Mapping[str, Any], weights: Floats, limits: Limits) -> None:
        self.values, self.weights = dict(values), weights
        self.origin = np.arange(weights.size)
        self._limits = limits

    def assign(self, target: str, expr: Expr, span: Span | None) -> None:
        """Give `target` the value of an inlined expression in each case."""
        drawn: list[str] = []
        while draws := draws_in(expr):
            drawn.append(f"<draw {len(drawn)}")
            self._draw(drawn[-1], draws[0], span)
            expr = substitute(expr, {draws[0]: name(drawn[-1])})
        self.values[target] = evaluate(expr, self.values)
        for key in drawn:
            del self.values[key]

    def column(self, key: str) -> Floats:
        return np.broadcast_to(self.values[key], self.weights.shape)

    def _draw(self, target: str, node: Expr, span: Span | None) -> None:
        if not distribution_of(node).is_discrete:
            raise UnsupportedError(
                f"the master equation cannot list the real values of {node.value[0]}()",
                "Draw from geometric, poisson, negative_binomial or binomial, or use simulate().",
                span,
            )
        # Two real arguments as one complex number, to find the distinct pairs in one pass.
        first, last = (evaluate(arg, self.values) for arg in (node.args[0], node.args[-1]))
        pairs = np.empty(self.weights.size, complex)
        pairs.real, pairs.imag = first, last
        distinct, kind = np.unique(pairs, return_inverse=True)
        laws = CountDistributions(
            node.value[0], (distinct.real, distinct.imag)[: len(node.args)], span
        )
        sizes = laws.sizes[kind]
        cases = float(sizes.sum(dtype=np.float64))
        columns = sum(map(np.ndim, self.values.values()))
        self._limits.need(cases * (56 + 16 * columns), f"{cases:,.0f} outcomes of a draw")
        self._limits.spend(40 * cases)
        values, chances = laws.table()
        parent = np.repeat(np.arange(sizes.size), sizes)
        offsets = np.cumsum(laws.sizes)[kind] - np.cumsum(sizes)
        entry = np.arange(parent.size) + offsets[parent]
        weights = self.weights[parent] * chances[entry]
        kept = weights > 0
        self._select(parent[kept])
        self.weights, self.values[target] = weights[kept], values[entry[kept]]

    def _select(self, cases: NDArray[np.intp]) -> None:
        self.origin = self.origin[cases]
        for key, value in self.values.items():
            if np.ndim(value):
                self.values[key] = value[cases]
