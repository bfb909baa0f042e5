"""Comparisons spread over a narrow ramp.

A state that is pushed against a threshold from both sides then slides along it, as in Filippov's
solution, where the bare comparison would flip without end.
"""

from collections.abc import Callable, Mapping

from rxnlang.expr.nodes import Expr, apply, total

INEQUALITIES = ("lt", "le", "gt", "ge")


def ramp(inequality: Expr, width: Expr) -> Expr:
    """From 0 to 1 over this width, with the inequality's own value at the threshold."""
    low, high = inequality.args if inequality.op in ("lt", "le") else inequality.args[::-1]
    at_threshold = 1 if inequality.op in ("le", "ge") else 0
    return apply("min", apply("max", (high - low) / width + at_threshold, 0), 1)


def blending(ramps: Mapping[Expr, Expr]) -> Callable[[Expr, list[Expr]], Expr]:
    """A visitor for `fold` that puts in these ramps, and mixes what they choose between."""
    blended: set[Expr] = set()

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node in ramps:
            result = ramps[node]
        elif node.op == "if" and args[0] in blended:
            return args[0] * args[1] + (1 - args[0]) * args[2]
        elif node.op in ("and", "or", "not") and blended.intersection(args):
            both = args[0] * args[-1]
            result = {"and": both, "or": total(args) - both, "not": 1 - args[0]}[node.op]
        else:
            return node.with_args(args)
        blended.add(result)
        return result

    return visit
