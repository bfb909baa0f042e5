"""The form of a formula, which thousands of rates may share, so that it is studied only once."""

from collections.abc import Container
from typing import NamedTuple

from rxnlang.expr.nodes import TIME, Expr, fold, name
from rxnlang.expr.operations import expand_macros


class Form(NamedTuple):
    """In `shape`, `mover(i)` stands for `movers[i]`, and `given(j)` for `constants[j]`."""

    shape: Expr
    movers: list[str]
    constants: list[Expr]


def mover(index: int) -> str:
    return f"#mover {index}"


def given(index: int) -> str:
    return f"#given {index}"


def form_of(expr: Expr, moving: Container[str]) -> Form:
    """A constant is a largest part with no `t` or `moving` name. A number as an exponent stays."""
    movers: list[str] = []
    constants: dict[Expr, Expr] = {}

    def stand_in(constant: Expr) -> Expr:
        return constants.setdefault(constant, name(given(len(constants))))

    def visit(node: Expr, args: list[Expr | None]) -> Expr | None:
        if node is TIME:
            return node
        if node.op == "name" and node.value in moving:
            movers.append(node.value)
            return name(mover(len(movers) - 1))
        if not any(args):
            return None
        if node.op == "pow" and node.args[1].op == "number":
            args[1] = node.args[1]
        return node.with_args(
            [new or stand_in(old) for new, old in zip(args, node.args, strict=True)]
        )

    plain = expand_macros(expr)
    shape = fold(plain, visit) or stand_in(plain)
    return Form(shape, movers, list(constants))
