"""Exact moments of the random amounts of reactions and events, given the state before them.

`reaction_amounts` and `event_outcomes` give expressions whose draws are told apart, so that
`expectation`, `joint_moment` and `covariance` know which are shared and which independent.
"""

from collections.abc import Iterable, Iterator
from itertools import count
from math import prod

from rxnlang.expr.distributions import distribution_of, draw, draws_in
from rxnlang.expr.nodes import ONE, ZERO, Expr, fold, name, total
from rxnlang.expr.polynomials import NotPolynomialError, expand
from rxnlang.network.network import Network
from rxnlang.network.statements import Event, Reaction
from rxnlang.support.errors import Span, UnsupportedError


def reaction_amounts(network: Network, reaction: Reaction) -> dict[str, Expr]:
    """What one firing adds to each species, inlined."""
    serials = count()
    steps = reaction.change.items()
    return {key: _renumbered(network.inline(step), serials, {}) for key, step in steps}


def event_outcomes(network: Network, event: Event) -> dict[str, Expr]:
    """The value of each target after the event, in terms of the values before it.

    Derived parameters are expanded, since they follow the assignments.
    """
    steps = [(step.target, network.inline(step.value, derived=True)) for step in event.assignments]
    values = _in_turn(steps)
    return {step.target: values[step.target] for step in event.assignments if not step.local}


def start_outcomes(network: Network) -> dict[str, Expr]:
    """The start value of each quantity that has a formula, in terms of the inputs and draws."""
    return _in_turn(network.formulas.items())


def expectation(expr: Expr, span: Span | None = None) -> Expr:
    """The mean over all draws. It is refused, at `span`, unless it is a polynomial in them."""
    while draws := draws_in(expr):
        # No other draw takes the last one as an argument.
        outer = draws[-1]
        family = distribution_of(outer)
        try:
            terms = expand(expr, {outer: {(): family.mean(*outer.args), (0,): ONE}})
        except NotPolynomialError:
            raise UnsupportedError(
                f"the moments of this function of a {outer.value[0]} draw have no formula",
                "Only add and multiply draws, or use simulate.",
                span,
            ) from None
        expr = total(
            value * family.central_moment(len(key), *outer.args) for key, value in terms.items()
        )
    return expr


def joint_moment(amounts: Iterable[Expr], span: Span | None = None) -> Expr:
    """The mean of the product. Repeat an amount for its powers."""
    return expectation(prod(amounts, start=ONE), span)


def covariance(first: Expr, second: Expr, span: Span | None = None) -> Expr:
    """Taken about the means, so it stays accurate where they are large."""
    if not set(draws_in(first)) & set(draws_in(second)):
        return ZERO
    return joint_moment([amount - expectation(amount, span) for amount in (first, second)], span)


def _in_turn(steps: Iterable[tuple[str, Expr]]) -> dict[str, Expr]:
    serials = count()
    values: dict[Expr, Expr] = {}
    for target, value in steps:
        values[name(target)] = _renumbered(value, serials, values)
    return {target.value: value for target, value in values.items()}


def _renumbered(expr: Expr, serials: Iterator[int], values: dict[Expr, Expr]) -> Expr:
    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op == "draw":
            return draw(node.value[0], tuple(args), next(serials))
        return values.get(node) or node.with_args(args)

    return fold(expr, visit)
