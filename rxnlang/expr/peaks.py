"""How far a rate may stray within one step, through a narrow peak in a continuous variable."""

from collections.abc import Iterable, Mapping

from rxnlang.expr.intervals import Interval, enclose
from rxnlang.expr.nodes import ZERO, Expr, apply, choose, fold, name, names_in, substitute, total
from rxnlang.expr.operations import CONDITIONS, expand_macros

# A range under this share of the rate's terms comes from slack in the bounds, or does not matter.
_HIDDEN = 0.02
# Bounds across a pole that cancels, as in x/(1 - exp(-x)), stay infinite however short the step.
_NARROWEST = 1e-9
_MONOTONE = {"add", "neg", "mul", "div", "exp", "log", "log10", "log2", "sqrt", "tanh", "atan"}


def peak_range(rate: Expr, ranges: Mapping[str, Interval], *, jumps: bool) -> Expr:
    """How far an inlined rate may go beyond its values at the ends of the variables' ranges.

    A polynomial has no narrow peak and its bounds are loose, so only other functions count; with
    `jumps`, conditions do too. `ranges` also holds that of `t`.
    """
    spans = {name(key): name(f"#span {key}") for key in ranges}
    varying = {name(key): True for key in ranges if key != "t"}

    def spanned(expr: Expr) -> Expr:
        varies = fold(expr, lambda _, args: any(args), varying)
        return substitute(expr, spans) if varies else expr

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op == "div":
            return node.with_args([args[0], spanned(node.args[1])])
        if node.op in CONDITIONS and not jumps:
            return node
        is_power = node.op == "pow" and node.args[1].value in range(2, 5)
        if is_power or node.op in ("name", "add", "neg", "mul") or (node.op == "if" and not jumps):
            return node.with_args(args)
        return spanned(node)

    rate = expand_macros(rate)
    curved = fold(rate, visit)
    low, high = enclose(curved, {f"#span {key}": ends for key, ends in ranges.items()})
    if low is high or _is_monotone(curved, spans.values()):
        return ZERO
    size = total(apply("abs", term) for term in (rate.args if rate.op == "add" else (rate,)))
    first, last = (
        substitute(curved, {spans[name(key)]: ends[side] for key, ends in ranges.items()})
        for side in (0, 1)
    )
    hidden = high - low - apply("abs", last - first)
    moves = total(
        apply("gt", end - start, _NARROWEST * apply("abs", end))
        for key, (start, end) in ranges.items()
        if spans[name(key)].value in names_in(curved)
    )
    return choose(apply("and", moves, apply("gt", hidden, _HIDDEN * size)), hidden, 0)


def _is_monotone(expr: Expr, spans: Iterable[Expr]) -> bool:
    """Whether the spans occur only once in all, under functions that never turn."""

    def occurrences(node: Expr, args: list[int]) -> int:
        is_root = node.op == "pow" and node.args[1].op == "number" and node.args[1].value % 1
        return min(2, sum(args) * (1 if is_root or node.op in _MONOTONE else 2))

    return fold(expr, occurrences, dict.fromkeys(spans, 1)) < 2
