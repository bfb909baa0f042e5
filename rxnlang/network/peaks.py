"""How far a rate may stray within one step, through a narrow peak in a continuous variable."""

from collections.abc import Mapping

from rxnlang.network.expressions import ZERO, Expr, apply, choose, fold, name, substitute, total
from rxnlang.network.intervals import Interval, enclose
from rxnlang.network.operations import CONDITIONS, expand_macros

# A range under this share of the rate's terms comes from slack in the bounds, or does not matter.
_HIDDEN = 0.02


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
    if low is high:
        return ZERO
    size = total(apply("abs", term) for term in (rate.args if rate.op == "add" else (rate,)))
    first, last = (
        substitute(curved, {spans[name(key)]: ends[side] for key, ends in ranges.items()})
        for side in (0, 1)
    )
    hidden = high - low - apply("abs", last - first)
    return choose(apply("gt", hidden, _HIDDEN * size), hidden, 0)
