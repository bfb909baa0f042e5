"""Ways for a state to change: a reaction at its rate, or an assignment with certainty."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from rxnlang.expr.distributions import distribution_of, draws_in
from rxnlang.expr.nodes import ONE, ZERO, Expr, apply, choose, fold, names_in
from rxnlang.expr.operations import expand_macros
from rxnlang.inference.likelihoods.formulas import Formulas
from rxnlang.network.statements import Reaction
from rxnlang.support.errors import Span, UnsupportedError

_ZERO_WITH_FIRST = ("neg", "div", "sqrt", "abs", "sin", "tan", "sinh", "tanh", "atan")


class Channel(NamedTuple):
    rate: Expr
    steps: dict[str, Expr]
    span: Span | None
    reaction: Reaction | None = None

    @property
    def draws(self) -> list[tuple[str, Expr]]:
        """Each draw, with the species whose step it is in."""
        return [(key, node) for key, step in self.steps.items() for node in draws_in(step)]


class Channels:
    """`exprs` holds each channel's rate, then the draws' arguments. `possible` says in which states
    each can fire, at some time or for some values of the `live` names."""

    def __init__(
        self,
        each: list[Channel],
        species: Sequence[str],
        live: Sequence[str],
        positive: frozenset[str],
    ) -> None:
        for channel in each:
            for _, node in channel.draws:
                if not distribution_of(node).is_discrete or draws_in(*node.args):
                    what = (
                        "a draw inside a draw"
                        if distribution_of(node).is_discrete
                        else f"{node.value[0]}()"
                    )
                    raise UnsupportedError(
                        f"the likelihood cannot list the values of {what}",
                        "Draw once, from geometric, poisson, negative_binomial or binomial.",
                        channel.span,
                    )
        arguments = [arg for channel in each for _, node in channel.draws for arg in node.args]
        self.each, self.exprs = each, [*(channel.rate for channel in each), *arguments]
        self.possible = [
            _possible(channel.rate, frozenset({*live, "t"}), positive) for channel in each
        ]
        self.formulas = Formulas(self.exprs, species, live)


def outside_draws(step: Expr) -> Expr:
    """What decides which values a step can take, as against how likely each is."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op != "draw":
            return node.with_args(args)
        return args[0] if node.value[0] == "binomial" else ZERO

    return fold(step, visit)


def _possible(rate: Expr, varying: frozenset[str], positive: frozenset[str]) -> Expr:
    """A condition on the state alone that holds wherever the rate may be other than 0."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if names_in(node).isdisjoint(varying):
            return apply("ne", node, 0)
        if node.op == "if":
            fixed = names_in(node.args[0]).isdisjoint(varying)
            return choose(*args) if fixed else apply("or", *args[1:])
        if node.op == "mul":
            return apply("and", *args)
        if node.op == "min" and node.args[-1].op == "number" and node.args[-1].value > 0:
            args = args[:-1]
        if node.op in ("add", "min", "max"):
            return reduce(lambda left, right: apply("or", left, right), args)
        if node.op == "pow":
            power = node.args[1]
            if names_in(power).isdisjoint(varying):
                return apply("or", args[0], apply("le", power, 0))
            return args[0] if power.value in positive else ONE
        return args[0] if node.op in _ZERO_WITH_FIRST else ONE

    return fold(expand_macros(rate), visit)
