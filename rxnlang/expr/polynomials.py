"""Polynomials in chosen nodes of an expression, with expressions as coefficients.

A monomial is the sorted tuple of its variables' indices: (0, 0, 2) is x0^2 * x2, and () is 1.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from math import comb, prod

from rxnlang.expr.nodes import ONE, ZERO, Expr, choose, fold, total

Monomial = tuple[int, ...]
Polynomial = dict[Monomial, Expr]

MAX_DEGREE = 64
_MAX_PRODUCTS = 200_000


class NotPolynomialError(Exception):
    """The expression is not a polynomial in the variables, or too large a one."""


def expand(expr: Expr, variables: Mapping[Expr, Polynomial]) -> Polynomial:
    """An inlined expression, with each node in `variables` replaced by the given polynomial."""
    return fold(expr, _visit, dict(variables))


def summed(terms: Iterable[tuple[Monomial, Expr]]) -> Polynomial:
    grouped = defaultdict(list)
    for monomial, coefficient in terms:
        grouped[monomial].append(coefficient)
    sums = ((monomial, total(parts)) for monomial, parts in grouped.items())
    return {monomial: value for monomial, value in sums if value is not ZERO}


def times(first: Polynomial, second: Polynomial) -> Polynomial:
    if len(first) * len(second) > _MAX_PRODUCTS or degree(first) + degree(second) > MAX_DEGREE:
        raise NotPolynomialError
    return summed(
        (tuple(sorted(left + right)), a * b)
        for left, a in first.items()
        for right, b in second.items()
    )


def product(factors: Iterable[Polynomial]) -> Polynomial:
    return reduce(times, factors, {(): ONE})


def degree(polynomial: Polynomial) -> int:
    return max(map(len, polynomial), default=0)


def splits(monomial: Monomial) -> Iterator[tuple[int, Monomial, Monomial]]:
    """Each way to write a monomial as part times rest, after its binomial coefficient."""
    powers = Counter(monomial)
    for taken in itertools.product(*(range(power + 1) for power in powers.values())):
        part = Counter(dict(zip(powers, taken, strict=True)))
        ways = prod(map(comb, powers.values(), taken))
        yield ways, tuple(part.elements()), tuple((powers - part).elements())


def _visit(node: Expr, args: list[Polynomial]) -> Polynomial:
    varying = [degree(arg) > 0 for arg in args]
    constants = [arg.get((), ZERO) for arg in args]
    if not any(varying):
        return summed([((), node.with_args(constants))])
    match node.op:
        case "add":
            return summed(term for arg in args for term in arg.items())
        case "neg":
            return {monomial: -value for monomial, value in args[0].items()}
        case "guarded":
            return args[0]
        case "mul":
            return times(*args)
        case "div" if not varying[1]:
            return {monomial: value / constants[1] for monomial, value in args[0].items()}
        case "pow" if not varying[1] and constants[1].value in range(MAX_DEGREE + 1):
            return product([args[0]] * int(constants[1].value))
        case "if" if not varying[0]:
            return {
                key: choose(constants[0], args[1].get(key, ZERO), args[2].get(key, ZERO))
                for key in args[1] | args[2]
            }
    raise NotPolynomialError
