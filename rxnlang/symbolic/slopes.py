"""Derivatives of formulas, for Jacobians that people read and evaluate.

`sympy.diff` writes the slope of x^n as n*x^n/x, which is undefined at a count of 0, and takes
plain symbols for complex numbers, which spoils the slope of abs.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

import sympy


def slopes(formula: sympy.Expr, index: Mapping[sympy.Symbol, int]) -> dict[int, sympy.Expr]:
    """The derivative by each indexed symbol in the formula. Jumps count as flat."""
    found: dict[int, list[sympy.Expr]] = defaultdict(list)
    for term in sympy.Add.make_args(formula):
        for symbol in term.free_symbols & index.keys():
            found[index[symbol]].append(_derivative(term, symbol))
    return {column: sympy.Add(*parts) for column, parts in sorted(found.items())}


def _derivative(formula: sympy.Expr, symbol: sympy.Symbol) -> sympy.Expr:
    @cache
    def slope(part: sympy.Expr) -> sympy.Expr:
        if not part.args or isinstance(part, sympy.floor | sympy.ceiling):
            return sympy.Integer(int(part == symbol))
        if isinstance(part, sympy.Piecewise):
            return sympy.Piecewise(*((slope(value), where) for value, where in part.args))
        inner = enumerate(map(slope, part.args))
        return sympy.Add(*(_partial(part, i) * own for i, own in inner if own != 0))

    return slope(formula)


def _partial(part: sympy.Expr, position: int) -> sympy.Expr:
    """By one of its operands."""
    args = part.args
    match part:
        case sympy.Add():
            return sympy.S.One
        case sympy.Mul():
            return sympy.Mul(*args[:position], *args[position + 1 :])
        case sympy.Pow():
            return part * sympy.log(args[0]) if position else args[1] * args[0] ** (args[1] - 1)
        case sympy.Abs():
            return sympy.Piecewise((-1, args[0] < 0), (1, True))
        case sympy.Mod():
            return -sympy.floor(args[0] / args[1]) if position else sympy.S.One
    return part.fdiff(position + 1)
