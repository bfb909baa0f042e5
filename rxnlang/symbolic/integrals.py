"""Real antiderivatives, for potentials. Call them through `time_limit.within`.

`sympy.integrate` drops terms of a rational function when it cannot tell whether the roots are
real, so those go by partial fractions, and every result is checked by its derivative.
"""

import random

import sympy
from sympy.integrals.rationaltools import ratint

from rxnlang.symbolic.closed_forms import tidy
from rxnlang.symbolic.convert import exact


def integral(
    integrand: sympy.Expr,
    count: sympy.Symbol,
    positive: set[sympy.Symbol],
    values: dict[sympy.Symbol, float],
) -> sympy.Expr:
    """Parameters stay symbols, except those at whose `values` the general formula divides by 0."""
    known = {key: exact(sympy.Float(value)) for key, value in values.items()}
    result = _integral(exact(integrand), count, positive)
    divisors = (power.base for power in result.atoms(sympy.Pow) if power.exp.is_negative)
    special = {key for base in divisors if base.xreplace(known) == 0 for key in base.free_symbols}
    if special:
        return _integral(exact(integrand).xreplace({k: known[k] for k in special}), count, positive)
    return result


def _integral(
    integrand: sympy.Expr, count: sympy.Symbol, positive: set[sympy.Symbol]
) -> sympy.Expr:
    if integrand.has(sympy.nan, sympy.zoo):
        raise NotImplementedError("the diffusion is zero")
    signed = {
        symbol: sympy.Dummy(symbol.name, real=True, positive=symbol in {*positive, count} or None)
        for symbol in integrand.free_symbols | {count}
    }
    x, integrand = signed[count], integrand.xreplace(signed)
    if integrand.is_rational_function(x):
        fractions = sympy.Add.make_args(sympy.apart(sympy.cancel(integrand), x))
        result = sympy.Add(*(_of_fraction(fraction, x) for fraction in fractions))
    else:
        result = sympy.integrate(integrand, x)
    if result.has(sympy.Integral) or not _agree(result.diff(x), integrand):
        raise NotImplementedError("sympy has no sound formula for this integral")
    result = result.replace(
        lambda part: isinstance(part, sympy.log) and part.args[0].is_real,
        lambda part: sympy.log(abs(part.args[0])),
    )
    return result.xreplace({dummy: symbol for symbol, dummy in signed.items()})


def _of_fraction(fraction: sympy.Expr, x: sympy.Symbol) -> sympy.Expr:
    factor, shape = sympy.factor(fraction).as_independent(x, as_Add=False)
    above, below = (part.as_poly(x) for part in shape.as_numer_denom())
    if below.degree() == 1 and above.degree() == 0:
        return tidy(factor * above.LC() / below.LC()) * sympy.log(below.as_expr())
    if below.degree() != 2 or above.degree() > 1 or below.discriminant() == 0:
        return factor * ratint(shape, x, real=False)
    a, b, c = below.all_coeffs()
    weight, gap, centred = above.nth(1) / (2 * a), sympy.expand(4 * a * c - b * b), 2 * a * x + b
    root = sympy.sqrt(-gap)
    of_reciprocal = sympy.Piecewise(
        (2 * sympy.atan(centred / sympy.sqrt(gap)) / sympy.sqrt(gap), gap > 0),
        (sympy.log((centred - root) ** 2 / (centred + root) ** 2) / (2 * root), True),
    )
    rest = tidy(factor * (above.nth(0) - weight * b))
    return tidy(factor * weight) * sympy.log(below.as_expr()) + rest * of_reciprocal


def _agree(first: sympy.Expr, second: sympy.Expr) -> bool:
    chooser = random.Random(0)
    symbols = sorted(first.free_symbols | second.free_symbols, key=str)
    for largest in (1, 3, 10, 100):
        point = {key: sympy.Rational(largest * chooser.randint(100, 996), 997) for key in symbols}
        left, right = (formula.xreplace(point).evalf(30) for formula in (first, second))
        if not (left - right).is_finite or abs(left - right) > 1e-15 * (1 + abs(right)):
            return False
    return True
