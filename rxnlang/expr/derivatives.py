"""Derivatives for the numeric solvers.

sympy writes the slope of `x^n` as `n*x^n/x`, which is NaN at a count of 0. These rules stay finite
wherever the slope is, and treat jumps (`if`, `floor`, comparisons) as flat.
"""

import math
from collections.abc import Callable

from rxnlang.expr.nodes import ONE, ZERO, Expr, apply, choose, fold, total
from rxnlang.expr.operations import CONDITIONS, expand_macros
from rxnlang.support.errors import UnsupportedError

# The slope of y = f(x), given x and y.
_SLOPES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "exp": lambda x, y: y,
    "log": lambda x, y: 1 / x,
    "log10": lambda x, y: 1 / (math.log(10) * x),
    "log2": lambda x, y: 1 / (math.log(2) * x),
    "sqrt": lambda x, y: 0.5 / y,
    "abs": lambda x, y: choose(apply("lt", x, 0), -1, 1),
    "sin": lambda x, y: apply("cos", x),
    "cos": lambda x, y: -apply("sin", x),
    "tan": lambda x, y: 1 + y * y,
    "asin": lambda x, y: 1 / apply("sqrt", 1 - x * x),
    "acos": lambda x, y: -1 / apply("sqrt", 1 - x * x),
    "atan": lambda x, y: 1 / (1 + x * x),
    "sinh": lambda x, y: apply("cosh", x),
    "cosh": lambda x, y: apply("sinh", x),
    "tanh": lambda x, y: 1 - y * y,
    "asinh": lambda x, y: 1 / apply("sqrt", x * x + 1),
    "acosh": lambda x, y: 1 / apply("sqrt", x * x - 1),
    "atanh": lambda x, y: 1 / (1 - x * x),
    # The interpreter has no digamma, so this one slope is a central difference (to about 1e-9).
    "factorial": lambda x, y: (apply("factorial", x + 1e-5) - apply("factorial", x - 1e-5)) / 2e-5,
}


def differentiate(expr: Expr, variable: str, done: dict[Expr, Expr] | None = None) -> Expr:
    """The derivative of an inlined expression. Share `done` only for the same variable."""

    def visit(node: Expr, slopes: list[Expr]) -> Expr:
        if node.op == "name":
            return ONE if node.value == variable else ZERO
        if all(slope is ZERO for slope in slopes) or node.op in (*CONDITIONS, "floor", "ceil"):
            return ZERO
        return _chain_rule(node, slopes)

    return fold(expand_macros(expr), visit, done)


def _chain_rule(node: Expr, slopes: list[Expr]) -> Expr:
    args = node.args
    match node.op:
        case "add":
            return total(slopes)
        case "neg":
            return -slopes[0]
        case "mul":
            return slopes[0] * args[1] + args[0] * slopes[1]
        case "div":
            return (slopes[0] - node * slopes[1]) / args[1]
        case "pow":
            return _power_rule(node, *slopes)
        case "if":
            return choose(args[0], slopes[1], slopes[2])
        case "guarded":
            return slopes[0] if slopes[0].op == "number" else node.with_args([slopes[0], *args[1:]])
        case "mod":
            return slopes[0] - slopes[1] * apply("floor", args[0] / args[1])
        case "min" | "max":
            slope = slopes[-1]
            for arg, own in zip(args[-2::-1], slopes[-2::-1], strict=True):
                slope = choose(apply("eq", node, arg), own, slope)
            return slope
        case op if op in _SLOPES:
            return _SLOPES[op](args[0], node) * slopes[0]
    raise UnsupportedError(f"'{node.op}' has no derivative")


def _power_rule(node: Expr, base_slope: Expr, power_slope: Expr) -> Expr:
    base, power = node.args
    by_base = power * base ** (power - 1)
    if power.op != "number":
        by_base = choose(apply("eq", power, 0), 0, by_base)
    by_power = choose(apply("eq", node, 0), 0, node * apply("log", base))
    return by_base * base_slope + by_power * power_slope
