"""Variables that only make each other, and so can grow back from any depth."""

from collections.abc import Mapping

from rxnlang.expr.derivatives import differentiate
from rxnlang.expr.intervals import Interval, enclose
from rxnlang.expr.nodes import ONE, ZERO, Expr, all_of, apply, name, names_in, substitute
from rxnlang.expr.properties import vanishes_with


def self_making_loops(rates: Mapping[str, Expr]) -> list[list[str]]:
    """Each set of variables that read one another, and whose rates are 0 once they all are."""
    reads = {key: names_in(rate) & rates.keys() for key, rate in rates.items()}
    upstream = {key: _reached(reads, key) for key in rates}
    loops = {
        tuple(other for other in rates if other in upstream[key] and key in upstream[other]): None
        for key in rates
    }
    return [list(loop) for loop in loops if all(vanishes_with(rates[key], loop) for key in loop)]


def _reached(reads: Mapping[str, set[str]], first: str) -> set[str]:
    found, frontier = {first}, {first}
    while frontier := {other for key in frontier for other in reads[key]} - found:
        found |= frontier
    return found


def may_grow(rates: Mapping[str, Expr], ranges: Mapping[str, Interval], width: Expr) -> Expr:
    """Whether a loop that is near 0 may grow by a factor of e within a step of this width.

    With J the greatest Jacobian there, it cannot if I - width*J is an M-matrix: if Gaussian
    elimination meets only positive pivots.
    """
    at_zero = dict.fromkeys(map(name, rates), ZERO)
    rows: dict[str, dict[str, Expr]] = {}
    for key, rate in rates.items():
        rows[key] = {key: ONE}
        for other in sorted(names_in(rate) & rates.keys()):
            low, high = enclose(substitute(differentiate(rate, other), at_zero), ranges)
            most = high if other == key else apply("max", -low, high)
            rows[key][other] = rows[key].get(other, ZERO) - width * most
    pivots = []
    for key in rates:
        row = rows.pop(key)
        pivots.append(row.pop(key))
        for below in (later for later in rows.values() if key in later):
            factor = below.pop(key) / pivots[-1]
            below.update({other: below.get(other, ZERO) - factor * row[other] for other in row})
    return apply("not", all_of(apply("gt", pivot, 0) for pivot in pivots))
