"""What each operation means, and the evaluation of expressions over numbers or arrays."""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from rxnlang.expr.nodes import Expr, apply, choose, fold, number

# `0.3/0.1` misses 3 by rounding alone, and must count as whole.
WHOLE_TOLERANCE = 1e-12
# Past this, float64 no longer holds every whole number.
LARGEST_COUNT = 2.0**53


class Operation(NamedTuple):
    """`arity` is None where any number of operands is combined from the left."""

    arity: int | None
    function: Callable[..., Any]


def _factorial(x: Any) -> Any:
    from scipy.special import gamma

    return gamma(x + 1.0)


def _truth(test: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: test(*operands) * 1.0


COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
CONDITIONS = (*COMPARISONS, "and", "or", "not")

OPERATIONS: dict[str, Operation] = {
    "add": Operation(None, np.add),
    "neg": Operation(1, np.negative),
    "mul": Operation(2, np.multiply),
    "div": Operation(2, np.divide),
    "pow": Operation(2, np.power),
    "lt": Operation(2, _truth(np.less)),
    "le": Operation(2, _truth(np.less_equal)),
    "gt": Operation(2, _truth(np.greater)),
    "ge": Operation(2, _truth(np.greater_equal)),
    "eq": Operation(2, _truth(np.equal)),
    "ne": Operation(2, _truth(np.not_equal)),
    "and": Operation(2, _truth(np.logical_and)),
    "or": Operation(2, _truth(np.logical_or)),
    "not": Operation(1, _truth(np.logical_not)),
    "if": Operation(3, np.where),
    "min": Operation(None, np.minimum),
    "max": Operation(None, np.maximum),
    "mod": Operation(2, np.mod),
    "factorial": Operation(1, _factorial),
    **{
        function: Operation(1, getattr(np, function))
        for function in (
            *("exp", "log", "log10", "log2", "sqrt", "abs", "floor", "ceil"),
            *("sin", "cos", "tan", "asin", "acos", "atan"),
            *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
        )
    },
}


def _hill(x: Expr, half: Expr, power: Expr) -> Expr:
    # Capped, so that a steep curve gives 1 and not inf/inf.
    odds = apply("min", (x / half) ** power, 1e300)
    return odds / (1 + odds)


def _round(x: Expr) -> Expr:
    return choose(apply("lt", x, 0), apply("ceil", x - 0.5), apply("floor", x + 0.5))


def _reciprocal(function: str) -> Operation:
    return Operation(1, lambda x: 1 / apply(function, x))


# Operations that are written in terms of the others.
MACROS: dict[str, Operation] = {
    "pi": Operation(0, lambda: number(math.pi)),
    "hill": Operation(3, _hill),
    "hillr": Operation(3, lambda x, half, power: 1 / (1 + (x / half) ** power)),
    "mm": Operation(2, lambda x, half: x / (half + x)),
    "round": Operation(1, _round),
    "sec": _reciprocal("cos"),
    "csc": _reciprocal("sin"),
    "cot": _reciprocal("tan"),
    "sech": _reciprocal("cosh"),
    "csch": _reciprocal("sinh"),
    "coth": _reciprocal("tanh"),
}


def expand_macro(node: Expr, args: list[Expr]) -> Expr:
    return MACROS[node.op].function(*args) if node.op in MACROS else node.with_args(args)


def expand_macros(expr: Expr, done: dict[Expr, Expr] | None = None) -> Expr:
    return fold(expr, expand_macro, done)


def evaluate(expr: Expr, values: Mapping[str, Any], done: dict[Expr, Any] | None = None) -> Any:
    """The value of an inlined expression without draws. `values` are floats or float arrays.

    As in the kernels, nothing raises: 1/0 is inf and log(-1) is NaN.
    """
    if expr.op == "number":
        return expr.value

    def visit(node: Expr, args: list[Any]) -> Any:
        if node.op == "number":
            return node.value
        if node.op == "name":
            return values[node.value]
        arity, function = OPERATIONS[node.op]
        return reduce(function, args) if arity is None else function(*args)

    with np.errstate(all="ignore"):
        return fold(expand_macros(expr), visit, done)


def is_whole(value: Any) -> Any:
    """Whether each value is a whole number, up to rounding."""
    with np.errstate(invalid="ignore"):
        slack = np.minimum(WHOLE_TOLERANCE * np.maximum(1.0, np.abs(value)), 1e-3)
        return np.abs(value - np.rint(value)) <= slack


def is_count(value: Any) -> Any:
    """Whether each value is a number of molecules, up to rounding."""
    return is_whole(value) & (value > -0.5) & (value < LARGEST_COUNT)
