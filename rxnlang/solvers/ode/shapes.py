"""What the formula of a rate tells of whether it can have a narrow peak."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache

from rxnlang.expr.forms import form_of, mover
from rxnlang.expr.intervals import Interval, enclose, named_ranges
from rxnlang.expr.nodes import ZERO, Expr, all_of, apply, fold, name, names_in, walk
from rxnlang.expr.operations import CONDITIONS
from rxnlang.expr.peaks import peak_range


def may_peak(rates: Iterable[Expr], state: Collection[str], counts: Collection[str]) -> list[Expr]:
    """The rates that need a search. `counts` are the names in the `state` that are not negative."""
    is_safe, searched = cache(_is_one_slope), []
    for rate in rates:
        shape, movers, _ = form_of(rate, state)
        stand_ins = tuple(map(mover, range(len(movers))))
        positive = tuple(mover(i) for i, key in enumerate(movers) if key in counts)
        if not is_safe(shape, stand_ins, positive):
            searched.append(rate)
    return searched


def _is_one_slope(rate: Expr, state: Collection[str], counts: Collection[str]) -> bool:
    """Whether it is a polynomial times one curve that never turns, such as a Hill function."""
    ranges = named_ranges([*state, *names_in(rate) & {"t"}])
    varying = dict.fromkeys(map(name, ranges), True)

    def moving(exprs: Iterable[Expr]) -> list[Expr]:
        return [expr for expr in exprs if fold(expr, lambda _, args: any(args), varying)]

    def is_count(base: Expr) -> bool:
        return all(
            part.op in ("mul", "div") or part.value in counts for part in moving(walk([base]))
        )

    def stand_in(node: Expr, args: list[Expr]) -> Expr:
        """It turns only if the node does, and `peak_range` can tell that it does not."""
        if node.op in ("min", "max") and len(moving(args)) == 1:
            return apply("exp", *moving(args))
        if node.op == "pow" and moving(args) == args[:1] and is_count(args[0]):
            return apply("exp", args[0])
        if node.op == "div" and args[1].op == "add":
            # u/(K + u) is 1 - K/(K + u).
            terms = moving(args[1].args)
            if len(terms) == 1 and terms == moving(_factors(args[0])):
                return 1 / args[1]
        return node.with_args(args)

    return peak_range(fold(rate, stand_in), ranges, jumps=False) is ZERO


def steepness(rate: Expr, ranges: Mapping[str, Interval]) -> Expr:
    """Whether some part of a rate may double or change sign, without which no peak is narrow.

    Bounds on the whole are often loose where those on the parts are not.
    """
    done: dict[Expr, Interval] = {}
    enclose(rate, ranges, done)
    parts = (done[node] for node in walk(_curves(rate)) if node.op not in CONDITIONS)
    gentle = (
        apply("le", 3 * (high - low), apply("abs", high + low))
        for low, high in parts
        if low is not high
    )
    return apply("not", all_of(gentle))


def _curves(rate: Expr) -> Iterator[Expr]:
    for node in walk([rate]):
        if node.op == "div":
            yield node.args[1]
        elif node.op not in ("name", "add", "neg", "mul", "if", *CONDITIONS):
            yield node


def _factors(product: Expr) -> list[Expr]:
    factors, pending = [], [product]
    while pending:
        node = pending.pop()
        pending += node.args if node.op == "mul" else ()
        factors += [] if node.op == "mul" else [node]
    return factors
