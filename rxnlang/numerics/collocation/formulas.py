"""Complex formulas in some variables and real coefficients, and their derivatives."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

ADD, SUBTRACT, MULTIPLY, DIVIDE, LOG1P, EXPM1, EXP = range(7)
VARIABLE, COEFFICIENT, NUMBER, SHIFT = range(7, 11)


class LaneFormula:
    """A node of a `FormulaGraph`. The operators drop zeros and ones. A leaf has a `key`."""

    __slots__ = ("args", "graph", "key", "op", "serial", "variables")

    def __init__(
        self, graph: FormulaGraph, op: int, args: tuple[LaneFormula, ...], key: Hashable
    ) -> None:
        self.graph, self.op, self.args, self.key = graph, op, args, key
        self.serial = len(graph.nodes)
        self.variables: frozenset[int] = frozenset().union(*(arg.variables for arg in args))

    def __add__(self, other: LaneFormula) -> LaneFormula:
        if self.graph.zero in (self, other):
            return other if self is self.graph.zero else self
        return self.graph.node(ADD, self, other)

    def __sub__(self, other: LaneFormula) -> LaneFormula:
        if other is self.graph.zero:
            return self
        return self.graph.zero if self is other else self.graph.node(SUBTRACT, self, other)

    def __mul__(self, other: LaneFormula) -> LaneFormula:
        if self.graph.zero in (self, other):
            return self.graph.zero
        if self.graph.one in (self, other):
            return other if self is self.graph.one else self
        return self.graph.node(MULTIPLY, self, other)

    def __truediv__(self, other: LaneFormula) -> LaneFormula:
        """It is NaN unless the divisor's real part is above 0, which marks a pole as passed."""
        return self if self is self.graph.zero else self.graph.node(DIVIDE, self, other)

    def log1p(self) -> LaneFormula:
        return self if self is self.graph.zero else self.graph.node(LOG1P, self)

    def expm1(self) -> LaneFormula:
        return self if self is self.graph.zero else self.graph.node(EXPM1, self)

    def exp(self) -> LaneFormula:
        return self.graph.one if self is self.graph.zero else self.graph.node(EXP, self)


class FormulaGraph:
    """Formulas that share their equal parts.

    `shift` is a rate that the integrator chooses at each step; see `Scaling`.
    """

    def __init__(self) -> None:
        self.nodes: dict[Hashable, LaneFormula] = {}
        self.zero, self.one = self.number(0.0), self.number(1.0)
        self.shift = self.node(SHIFT)

    def node(self, op: int, *args: LaneFormula, key: Hashable = None) -> LaneFormula:
        if (op, args, key) not in self.nodes:
            self.nodes[op, args, key] = LaneFormula(self, op, args, key)
        return self.nodes[op, args, key]

    def number(self, value: float) -> LaneFormula:
        return self.node(NUMBER, key=value)

    def coefficient(self, key: Hashable) -> LaneFormula:
        return self.node(COEFFICIENT, key=key)

    def variable(self, index: int) -> LaneFormula:
        leaf = self.node(VARIABLE, key=index)
        leaf.variables = frozenset((index,))
        return leaf

    def total(self, terms: Iterable[LaneFormula]) -> LaneFormula:
        """In pairs, so that the sets of variables along a long sum stay small."""
        level = list(terms) or [self.zero]
        while len(level) > 1:
            odd = level[-1:] * (len(level) % 2)
            level = [a + b for a, b in zip(level[::2], level[1::2], strict=False)] + odd
        return level[0]

    def derivative(self, formula: LaneFormula, variable: int) -> LaneFormula:
        found: dict[LaneFormula, LaneFormula] = {}
        for node in in_order([formula], variable):
            found[node] = self._chain_rule(node, [found.get(x, self.zero) for x in node.args])
        return found.get(formula, self.zero)

    def _chain_rule(self, node: LaneFormula, inner: list[LaneFormula]) -> LaneFormula:
        op, args = node.op, node.args
        if op == VARIABLE:
            return self.one
        if op in (ADD, SUBTRACT):
            return inner[0] + inner[1] if op == ADD else inner[0] - inner[1]
        if op == MULTIPLY:
            return inner[0] * args[1] + args[0] * inner[1]
        if op == DIVIDE:
            return (inner[0] - node * inner[1]) / args[1]
        if op == LOG1P:
            return inner[0] * (self.zero - node).exp()
        return inner[0] * (node + self.one if op == EXPM1 else node)


def in_order(roots: Iterable[LaneFormula], variable: int | None = None) -> list[LaneFormula]:
    """The nodes of these formulas, operands first; or only those that hold the `variable`."""
    seen, pending = set(), list(roots)
    while pending:
        node = pending.pop()
        if node not in seen and (variable is None or variable in node.variables):
            seen.add(node)
            pending += node.args
    return sorted(seen, key=lambda node: node.serial)
