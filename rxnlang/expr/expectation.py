"""The exact mean of an expression over its draws, as an expression in its other names.

Equal draw nodes are one draw, and others are independent given their arguments. A polynomial in
the draws has a formula, and so do many functions with thresholds. Any other part is summed or
integrated, which needs its names to be `fixed`: to keep their values while the result is in use.
"""

import math
from collections.abc import Container, Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from rxnlang.expr.distributions import DISCRETE, distribution_of, draws_in
from rxnlang.expr.nodes import (
    ONE,
    ZERO,
    Expr,
    apply,
    fold,
    names_in,
    number,
    substitute,
    total,
    walk,
)
from rxnlang.expr.operations import COMPARISONS, OPERATIONS, evaluate
from rxnlang.expr.polynomials import MAX_DEGREE, NotPolynomialError, degree, expand
from rxnlang.expr.quadrature import numerical_mean
from rxnlang.support.errors import Span, UnsupportedError

# A longer sum is too slow to evaluate at every step. Up to here, P(0) underflows only where all
# the terms are negligible.
_MOST_TERMS = 300
# Each threshold may double the size of the formula.
_MOST_THRESHOLDS = 64
# A sum stops at a tail of this probability, which is sound unless the function grows like these.
_TAIL = 1e-20
_EXPLOSIVE = ("exp", "sinh", "cosh", "factorial", "pow", "draw")


def expectation(expr: Expr, span: Span | None = None, fixed: Container[str] = ()) -> Expr:
    """The mean over all draws. One that cannot be found is refused, at `span`."""
    return _Expectation(span, fixed).of(expr) if draws_in(expr) else expr


def joint_moment(
    amounts: Iterable[Expr], span: Span | None = None, fixed: Container[str] = ()
) -> Expr:
    """The mean of the product. Repeat an amount for its powers."""
    return expectation(math.prod(amounts, start=ONE), span, fixed)


def covariance(
    first: Expr, second: Expr, span: Span | None = None, fixed: Container[str] = ()
) -> Expr:
    """Taken about the means, so it stays accurate where they are large."""
    if not set(draws_in(first)) & set(draws_in(second)):
        return ZERO
    centred = [amount - expectation(amount, span, fixed) for amount in (first, second)]
    return joint_moment(centred, span, fixed)


class _Expectation:
    def __init__(self, span: Span | None, fixed: Container[str]) -> None:
        self._span, self._fixed, self._thresholds = span, fixed, 0

    def of(self, expr: Expr) -> Expr:
        expr = _without_polynomial_draws(expr)
        draws = draws_in(expr)
        if not draws:
            return expr
        if len(draws) == 1 and self._is_fixed(expr):
            return self._of_whole(expr)
        expr = fold(expr, _with_plain_operations)
        parts = _random_parts(expr)
        try:
            terms = expand(expr, {part: {(i,): ONE} for i, part in enumerate(parts)})
        except NotPolynomialError:
            return self._of_whole(expr)
        return total(
            math.prod(map(self._of_whole, _independent([parts[i] for i in monomial])), start=value)
            for monomial, value in terms.items()
        )

    def _is_fixed(self, expr: Expr) -> bool:
        return all(key in self._fixed for key in names_in(expr))

    def _of_whole(self, expr: Expr) -> Expr:
        """Of an expression that is no sum, and no product of independent factors."""
        expr = _without_polynomial_draws(expr)
        if not draws_in(expr):
            return expr
        names = tuple(sorted(names_in(expr)))
        if not self._is_fixed(expr):
            return self._by_cases(expr)
        if names:
            try:
                return _Expectation(self._span, ()).of(expr)
            except UnsupportedError:
                pass
        return numerical_mean(expr, names, self._span)

    def _by_cases(self, expr: Expr) -> Expr:
        self._thresholds += 1
        for node in _outer_draws(expr) if self._thresholds <= _MOST_THRESHOLDS else ():
            if simpler := _across_threshold(expr, node) or _summed(expr, node):
                return self.of(fold(simpler, _with_plain_operations))
        moving = ", ".join(sorted(key for key in names_in(expr) if key not in self._fixed))
        raise UnsupportedError(
            f"the mean of this function of {draws_in(expr)[-1].value[0]}() has no formula, "
            f"and depends on {moving}",
            "Only add and multiply draws, as in binomial(x, beta(9, 9)) for round(x*beta(9, 9)), "
            "or use simulate().",
            self._span,
        )


def _outer_draws(expr: Expr) -> list[Expr]:
    """Those that no other draw takes as an argument."""
    draws = draws_in(expr)
    inner = set(draws_in(*(arg for node in draws for arg in node.args)))
    return [node for node in reversed(draws) if node not in inner]


def _without_polynomial_draws(expr: Expr) -> Expr:
    """Averaged over each draw in which it is a polynomial."""
    while True:
        for node in _outer_draws(expr):
            family = distribution_of(node)
            try:
                terms = expand(expr, {node: {(): family.mean(*node.args), (0,): ONE}})
            except NotPolynomialError:
                continue
            moments = ((family.central_moment(len(key), *node.args), terms[key]) for key in terms)
            expr = total(value * moment for moment, value in moments)
            break
        else:
            return expr


def _with_plain_operations(node: Expr, args: list[Expr]) -> Expr:
    """With numbers worked out, and written so that the other rules see as much as they can."""
    op, node = node.op, node.with_args(args)
    if op in OPERATIONS and all(arg.op == "number" for arg in args):
        return number(float(evaluate(node, {})))
    if op == "if" and args[0].op == "number":
        return args[1] if args[0].value else args[2]
    if op == "mul":
        return args[0] * args[1]
    if op == "div" and args[0] is not ONE and draws_in(args[1]):
        return args[0] * (1 / args[1])
    if op in ("min", "max"):
        return reduce(lambda left, right: apply(op, left, right), args)
    is_count = op in ("round", "floor", "ceil") and args[0].op == "draw"
    return args[0] if is_count and distribution_of(args[0]).is_discrete else node


def _random_parts(expr: Expr) -> list[Expr]:
    """The largest parts with draws in which it is a polynomial with no draws in its terms."""

    def visit(node: Expr, parts: list[dict[Expr, None]]) -> dict[Expr, None]:
        op = node.op
        if (
            op in ("add", "neg", "mul")
            or (op == "div" and not parts[1])
            or (op == "if" and not parts[0])
            or (op == "pow" and node.args[1].value in range(MAX_DEGREE + 1))
        ):
            return {part: None for own in parts for part in own}
        return {node: None} if op == "draw" or any(parts) else {}

    return list(fold(expr, visit))


def _independent(factors: list[Expr]) -> list[Expr]:
    """The products of those that share draws."""
    groups: list[tuple[Expr, set[Expr]]] = []
    for factor in factors:
        draws = set(draws_in(factor))
        for group in [group for group in groups if group[1] & draws]:
            groups.remove(group)
            factor, draws = group[0] * factor, draws | group[1]
        groups.append((factor, draws))
    return [product for product, _ in groups]


class _Threshold(NamedTuple):
    """`switch` is `below` or `above` according to a draw's side of `at`."""

    switch: Expr
    at: Expr
    below: Expr
    above: Expr
    # Whether `above` also holds at the threshold itself.
    is_inclusive: bool


def _threshold(expr: Expr, node: Expr) -> _Threshold | None:
    """An innermost comparison or corner that is linear in the draw."""
    for switch in walk([expr], {node: None}):
        if switch.op not in (*COMPARISONS, "min", "max", "abs"):
            continue
        left, right = (*switch.args, ZERO)[:2]
        try:
            line = expand(left - right, {node: {(0,): ONE}})
        except NotPolynomialError:
            continue
        rise = fold(line.get((0,), ZERO), _with_plain_operations)
        if degree(line) != 1 or rise.op != "number" or rise is ZERO or len(switch.args) > 2:
            continue
        offset = line.get((), ZERO)
        at = (-offset if rise.value > 0 else offset) / abs(rise.value)
        # What the switch is where its left side is less than, equal to and more than its right.
        if switch.op in COMPARISONS:
            compare = OPERATIONS[switch.op].function
            less, equal, more = (number(compare(side, 0)) for side in (-1, 0, 1))
        else:
            less, more = {"min": (left, right), "max": (right, left)}.get(switch.op, (-left, left))
            equal = more if rise.value > 0 else less
        below, above = (less, more) if rise.value > 0 else (more, less)
        return _Threshold(switch, fold(at, _with_plain_operations), below, above, equal is above)
    return None


def _across_threshold(expr: Expr, node: Expr) -> Expr | None:
    """An expression with the same mean and one threshold fewer."""
    threshold, family = _threshold(expr, node), distribution_of(node)
    if threshold is None:
        return None
    switch, at, *sides, is_inclusive = threshold
    below, above = (substitute(expr, {switch: side}) for side in sides)
    if family.has_trials and at is node.args[0] and switch.op not in COMPARISONS:
        return below
    if family.is_discrete and at.op == "number" and -math.inf < at.value < _MOST_TERMS:
        probabilities = _probabilities(node, max(math.floor(at.value) + 1, 0))
        return above + _weighted(expr - above, node, probabilities)
    if family.is_discrete and switch.op in ("eq", "ne"):
        return None
    # Beyond a threshold, these three keep their shapes.
    match family.name, node.args:
        case "uniform", (low, high):
            at = apply("min", apply("max", at, low), high)
            probability, beyond = (high - at) / (high - low), node.with_args([at, high])
        case "exponential", (mean,):
            at = apply("max", at, 0)
            probability, beyond = apply("exp", -at / mean), node + at
        case "geometric", (mean,):
            at = apply("max", apply("ceil", at) if is_inclusive else apply("floor", at) + 1, 0)
            probability, beyond = (mean / (1 + mean)) ** at, node + at
        case _:
            return None
    return below + probability * substitute(above - below, {node: beyond})


def _summed(expr: Expr, node: Expr) -> Expr | None:
    """Term by term, over a draw of counts whose range is known and short."""
    family = DISCRETE.get(node.value[0])
    if family is None:
        return None
    if family.has_trials and node.args[0].value in range(_MOST_TERMS):
        return _weighted(expr, node, _probabilities(node, int(node.args[0].value) + 1))
    args = [arg.value for arg in node.args if arg.op == "number"]
    growing = (part.args[-1:] for part in walk([expr], {node: None}) if part.op in _EXPLOSIVE)
    if len(args) < len(node.args) or any(node in walk(operand) for operand in growing):
        return None
    ends = np.flatnonzero(family.tail(np.arange(1.0, _MOST_TERMS), *args) < _TAIL)
    if not (ends.size and family.allows(*args)):
        return None
    logs = family.log_pmf(np.arange(ends[0] + 1.0), *args)
    return _weighted(expr, node, list(map(number, np.exp(logs).tolist())))


def _weighted(expr: Expr, node: Expr, probabilities: list[Expr]) -> Expr:
    return total(p * substitute(expr, {node: number(k)}) for k, p in enumerate(probabilities))


def _probabilities(node: Expr, count: int) -> list[Expr]:
    """The formulas of those of 0..count-1."""
    family = DISCRETE[node.value[0]]
    if family.has_trials:
        trials, p = node.args
        if trials.op == "number" and trials.value.is_integer():
            return _binomial_probabilities(trials, p, count)
        # In the rate equations a count is real: it stands for the two whole numbers beside it.
        fewer = apply("floor", trials)
        share = trials - fewer
        pairs = (_binomial_probabilities(n, p, count) for n in (fewer, fewer + 1))
        return [(1 - share) * low + share * high for low, high in zip(*pairs, strict=True)]
    a, b = family.recurrence(*node.args)
    found = [fold(apply("exp", family.log_pmf_at_zero(*node.args)), _without_log1p)]
    for k in range(count - 1):
        found.append(found[-1] * ((a + b * k) / (k + 1)))
    return found[:count]


def _without_log1p(node: Expr, args: list[Expr]) -> Expr:
    """Only the interpreter has log1p. This form of it is as accurate."""
    if node.op == "log1p":
        return 2 * apply("asinh", args[0] / (2 * apply("sqrt", 1 + args[0])))
    return node.with_args(args)


def _binomial_probabilities(trials: Expr, p: Expr, count: int) -> list[Expr]:
    """Not by the recurrence, which fails as p nears 1. The cap keeps inf*0 away."""
    found, successes = [], ONE
    for k in range(count):
        found.append(apply("min", successes, 1e300) * (1 - p) ** apply("max", trials - k, 0))
        successes *= (trials - k) * p / (k + 1)
    return found
