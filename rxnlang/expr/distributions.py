"""The laws that a random draw can follow."""

from collections.abc import Callable
from typing import NamedTuple

from rxnlang.expr.nodes import Expr, apply, fold, walk


class Law(NamedTuple):
    """`mean` and `variance` take the arguments' expressions, in order."""

    arguments: tuple[str, ...]
    whole: bool
    mean: Callable[..., Expr]
    variance: Callable[..., Expr]


LAWS: dict[str, Law] = {
    "geometric": Law(("mean",), True, lambda m: m, lambda m: m * (1 + m)),
    "poisson": Law(("mean",), True, lambda m: m, lambda m: m),
    "negative_binomial": Law(("mean", "size"), True, lambda m, r: m, lambda m, r: m * (1 + m / r)),
    "binomial": Law(("n", "p"), True, lambda n, p: n * p, lambda n, p: n * p * (1 - p)),
    "uniform": Law(("a", "b"), False, lambda a, b: (a + b) / 2, lambda a, b: (b - a) ** 2 / 12),
    "exponential": Law(("mean",), False, lambda m: m, lambda m: m * m),
    "beta": Law(
        ("a", "b"),
        False,
        lambda a, b: a / (a + b),
        lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
    ),
    "normal": Law(("mean", "sd"), False, lambda m, sd: m, lambda m, sd: sd * sd),
    "lognormal": Law(
        ("mu", "sigma"),
        False,
        lambda mu, s: apply("exp", mu + s * s / 2),
        lambda mu, s: (apply("exp", s * s) - 1) * apply("exp", 2 * mu + s * s),
    ),
    "gamma": Law(("shape", "scale"), False, lambda k, s: k * s, lambda k, s: k * s * s),
}


def draw(law: str, args: tuple[Expr, ...], serial: int = 0) -> Expr:
    return Expr("draw", args, (law, serial))


def law_of(node: Expr) -> Law:
    return LAWS[node.value[0]]


def draws_in(*roots: Expr) -> list[Expr]:
    """The draw nodes, inner ones first."""
    return [node for node in walk(roots) if node.op == "draw"]


def with_mean_draws(expr: Expr) -> Expr:
    """The expression with each draw replaced by its mean."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        return law_of(node).mean(*args) if node.op == "draw" else node.with_args(args)

    return fold(expr, visit)
