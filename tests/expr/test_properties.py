"""What is read off a formula holds for its values."""

from itertools import product

import numpy as np
import pytest

from rxnlang.expr.nodes import ZERO, apply, name, names_in
from rxnlang.expr.operations import MACROS, OPERATIONS, Sign, evaluate
from rxnlang.expr.peaks import may_hide_peak
from rxnlang.expr.properties import (
    factors,
    nonzero_condition,
    sign_of,
    sign_of_number,
    split_factors,
    vanishes_with,
    zeroing_names,
)
from rxnlang.language import parse

SIZES = np.array([0.01, 0.5, 1, 2, 2.5, 4, 7])
VALUES = {Sign.NEGATIVE: -SIZES, Sign.ZERO: [0.0], Sign.POSITIVE: SIZES}


def formula(text):
    return parse(f"param x, y, k, K, n; let f = {text}").definitions[0].value


@pytest.mark.parametrize("op", [key for key in OPERATIONS | MACROS if key != "pi"])
def test_every_finite_value_has_a_sign_that_was_allowed(op):
    keys = "abc"[: (OPERATIONS | MACROS)[op].arity or 3]
    expr = apply(op, *map(name, keys))
    for signs in product(VALUES, repeat=len(keys)):
        grid = np.meshgrid(*(VALUES[sign] for sign in signs))
        values = np.ravel(evaluate(expr, dict(zip(keys, grid, strict=True))))
        allowed = sign_of(expr, dict(zip(keys, signs, strict=True)))
        assert all(sign_of_number(value) in allowed for value in values[np.isfinite(values)])


@pytest.mark.parametrize("op", [key for key, item in OPERATIONS.items() if item.arity == 1])
def test_trends_and_domains(op):
    operation, points = OPERATIONS[op], np.linspace(-3.05, 3.05, 60)
    values = evaluate(apply(op, name("x")), {"x": points})
    low, high = operation.domain or (-np.inf, np.inf)
    assert (np.isnan(values) == ((points < low) | (points > high))).all()
    if op != "not":
        assert not (operation.trend * np.diff(values) < 0).any()


@pytest.mark.parametrize(
    ("text", "sign"),
    [
        ("k*hill(x, K, n)", Sign.NOT_NEGATIVE),
        ("k + (x - y)^2", Sign.POSITIVE),
        ("-exp(x - y)/(K + x)", Sign.NEGATIVE),
        ("k*x - y", Sign.ANY),
        ("max(0, x - y)", Sign.NOT_NEGATIVE),
        ("if(x < 0, -1, 2)", Sign.POSITIVE),
    ],
)
def test_signs(text, sign):
    assert sign_of(formula(text), dict.fromkeys("xy", Sign.NOT_NEGATIVE), Sign.POSITIVE) is sign


@pytest.mark.parametrize(
    ("text", "alone", "together"),
    [
        ("k*hill(x, K, n)*y", "xy", True),
        ("k*x + y^2", "", True),
        ("min(x, 5)*tanh(y)/(K + x)", "xy", True),
        ("max(x, 5)", "", False),
        ("if(k > 1, x*y, x)", "x", True),
        ("x^-n", "", False),
        ("hillr(x, K, n)", "", False),
        ("cos(x)", "", False),
    ],
)
def test_zeros(text, alone, together):
    expr = formula(text)
    assert zeroing_names(expr) & {"x", "y"} == set(alone)
    assert vanishes_with(expr, "xy") == together
    assert all(vanishes_with(expr, [key]) for key in alone)
    condition = nonzero_condition(expr, "kKn", "n")
    assert names_in(condition) <= {"x", "y"}
    for x, y in product((0.0, 3.0), repeat=2):
        values = [evaluate(expr, {"x": x, "y": y, "k": k, "K": 2.0, "n": 1.5}) for k in (0.5, 2.0)]
        assert bool(evaluate(condition, {"x": x, "y": y})) == any(values)


def test_factors():
    x, y, k, size = map(name, "xykK")
    assert factors(formula("k*(x/K)/(y/k)")) == ([k, x, k], [size, y])
    assert split_factors(formula("k*x*y/(K + x)"), "kK") == (x * y, k / (size + x))
    assert split_factors(formula("if(x > 1, k*y, 0)"), "k") == (formula("if(x > 1, y, 0)"), k)
    assert split_factors(apply("guarded", k * x / y, x), "k") == (apply("guarded", x / y, x), k)
    assert split_factors(ZERO, "k")[0] is ZERO


def test_a_product_of_shared_products_is_not_multiplied_out():
    expr = name("x")
    for _ in range(60):
        expr = expr * expr
    assert len(factors(expr)[0]) <= 64


def test_a_peak_may_hide_only_where_the_bounds_leave_room():
    high = np.array([2.0, 2.01, 2.1, np.nan])
    assert may_hide_peak(1.0, high, 2.0, 1.0, 1.0).tolist() == [False, False, True, True]
