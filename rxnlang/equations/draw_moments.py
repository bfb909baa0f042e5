"""Exact moments of the random amounts of reactions and events, given the state before them.

`reaction_amounts` and `event_outcomes` give expressions whose draws are told apart, so that
`expectation`, `joint_moment` and `covariance` know which are shared and which independent.
"""

from collections.abc import Iterable, Iterator
from itertools import count
from math import comb, factorial, prod

from rxnlang.expr.distributions import draw, draws_in, law_of
from rxnlang.expr.nodes import ONE, ZERO, Expr, apply, fold, name, total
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
        try:
            terms = expand(expr, {outer: {(): law_of(outer).mean(*outer.args), (0,): ONE}})
        except NotPolynomialError:
            raise UnsupportedError(
                f"the moments of this function of a {outer.value[0]} draw have no formula",
                "Only add and multiply draws, or use simulate.",
                span,
            ) from None
        expr = total(value * _central_moment(outer, len(key)) for key, value in terms.items())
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


def _central_moment(node: Expr, order: int) -> Expr:
    law, args = node.value[0], node.args
    if order <= 2:
        return (ONE, ZERO, law_of(node).variance(*args))[order]
    if law == "uniform":
        return ZERO if order % 2 else ((args[1] - args[0]) / 2) ** order / (order + 1)
    if law in ("beta", "lognormal"):
        shift = -law_of(node).mean(*args)
        return total(
            comb(order, k) * _raw_moment(law, args, k) * shift ** (order - k)
            for k in range(order + 1)
        )
    moments = [ONE, ZERO]
    for n in range(2, order + 1):
        terms = (
            comb(n - 1, k - 1) * _cumulant(law, args, k) * moments[n - k] for k in range(2, n + 1)
        )
        moments.append(total(terms))
    return moments[order]


def _raw_moment(law: str, args: tuple[Expr, ...], order: int) -> Expr:
    a, b = args
    if law == "beta":
        return prod(((a + k) / (a + b + k) for k in range(order)), start=ONE)
    return apply("exp", order * a + order * order / 2 * b * b)


def _cumulant(law: str, args: tuple[Expr, ...], order: int) -> Expr:
    """Of order 2 or more."""
    match law, args:
        case "poisson", (mean,):
            return mean
        case "normal", (_, sd):
            return sd * sd if order == 2 else ZERO
        case "exponential", (mean,):
            return factorial(order - 1) * mean**order
        case "gamma", (shape, scale):
            return factorial(order - 1) * shape * scale**order
        case "binomial", (n, p):
            mean, odds = n * p, -p
        case "negative_binomial", (mean, size):
            odds = mean / size
        case _:
            mean = odds = args[0]
    # These three laws have the factorial cumulants (k - 1)! * mean * odds^(k - 1).
    return mean * total(
        _stirling(order, k) * factorial(k - 1) * odds ** (k - 1) for k in range(1, order + 1)
    )


def _stirling(n: int, k: int) -> int:
    """The ways to split n things into k groups."""
    return sum((-1) ** (k - j) * comb(k, j) * j**n for j in range(k + 1)) // factorial(k)
