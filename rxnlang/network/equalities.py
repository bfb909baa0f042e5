"""Equalities that test for one whole count, as `g == 1` does. A real amount passes them by."""

from collections.abc import Iterator

import numpy as np

from rxnlang.expr.distributions import with_mean_draws
from rxnlang.expr.nodes import ONE, ZERO, Expr, fold, names_in, substitute, walk
from rxnlang.expr.operations import CONDITIONS, evaluate, expand_macros
from rxnlang.network.kinetics import propensity
from rxnlang.network.network import Network
from rxnlang.network.stoichiometry import reaction_arrays
from rxnlang.support.errors import Span

_EQUALITIES = ("eq", "ne")
# These give whole numbers from real ones, so an equality on their result holds over a range.
_STEPWISE = (*CONDITIONS, "floor", "ceil")
# Two formulas are compared at this many points, with each name spread over these decades.
_POINTS, _DECADES = 256, (-3, 7)


def tests_of_counts(network: Network) -> Iterator[Span | None]:
    """The place of each formula whose value hangs on a changing count being exactly some number.

    An amount in concentration is no count, and the conditions of events are found by their roots.
    """
    if network.not_stochastic:
        return
    changed: set[str] = set()
    for formula, span in _with_equalities(network):
        changed = changed or {key for reaction in network.reactions for key in reaction.change}
        formula = expand_macros(with_mean_draws(formula))
        equalities = (node for node in walk([formula]) if node.op in _EQUALITIES)
        if any(_matters(formula, node, changed) for node in equalities):
            yield span


def _with_equalities(network: Network) -> Iterator[tuple[Expr, Span | None]]:
    known: dict[Expr, bool] = {}

    def has_one(expr: Expr) -> bool:
        inlined = network.inline(expr)
        return fold(inlined, lambda node, args: node.op in _EQUALITIES or any(args), known)

    arrays = reaction_arrays(network)
    is_marked = np.array([has_one(rate) for rate in arrays.rates], bool)[arrays.rate]
    for position in np.flatnonzero(is_marked).tolist():
        yield propensity(network, network.reactions[position]), network.reactions[position].span
    others = [
        *(
            (step, reaction.span)
            for reaction in map(network.reactions.__getitem__, arrays.updating)
            for _, step in reaction.updates
        ),
        *((step.value, event.span) for event in network.events for step in event.assignments),
        *((item.rate, item.span) for item in network.variables if item.rate),
        *((item.value, item.span) for item in network.definitions if item.observed),
    ]
    yield from ((network.inline(expr), span) for expr, span in others if has_one(expr))


def _matters(formula: Expr, equality: Expr, changed: set[str]) -> bool:
    """Not if it only fills a gap, as in `if(x == 0, 0, y/x)`, or makes no difference."""

    def moves(node: Expr, args: list[bool]) -> bool:
        if node.op == "name":
            return node.value in changed
        return node.op not in _STEPWISE and any(args[node.op == "if" :])

    moving, other = equality.args
    if not fold(moving, moves):
        moving, other = other, moving
        if not fold(moving, moves):
            return False
    generator = np.random.default_rng(0)
    points = {key: 10 ** generator.uniform(*_DECADES, _POINTS) for key in sorted(names_in(formula))}
    at, beside = (
        evaluate(substitute(formula, {equality: truth, moving: other}), points)
        for truth in ((ONE, ZERO) if equality.op == "eq" else (ZERO, ONE))
    )
    return bool(np.any(np.isfinite(beside) & ~np.isclose(at, beside, rtol=1e-9, atol=0)))
