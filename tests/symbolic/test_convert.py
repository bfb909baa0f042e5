from functools import partial

import pytest
import sympy

from rxnlang import UnsupportedError
from rxnlang.expr.nodes import apply, name, number
from rxnlang.expr.operations import MACROS, OPERATIONS, evaluate
from rxnlang.language import parse
from rxnlang.symbolic.convert import to_sympy

a, b, n, x = sympy.symbols("a b n x")
ARITIES = {op: operation.arity for op, operation in (OPERATIONS | MACROS).items()}


def formula(text):
    network = parse(f"species x; observe y = {text}")
    return to_sympy(network.observables["y"])


@pytest.mark.parametrize("op", ARITIES)
def test_every_operation_keeps_its_value(op):
    values = {"a": 1.5 if op == "acosh" else 0.7, "b": 0.4, "c": 2.5}
    expr = apply(op, *map(name, list(values)[: ARITIES[op]]))
    assert float(to_sympy(expr).subs(values)) == pytest.approx(evaluate(expr, values))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hill(x, a, n)", x**n / (a**n + x**n)),
        ("0.037*x + 2.0", 0.037 * x + 2),
        ("x/3", x / 3),
        ("x^0.5", sympy.sqrt(x)),
        ("log(2)/a", sympy.log(2) / a),
        ("(x > 1)*a", a * sympy.Piecewise((1, x > 1), (0, True))),
        ("(a + b)^10000", (a + b) ** 10000),
    ],
)
def test_formulas_read_as_written(text, expected):
    assert formula(text) == expected


def test_towers_of_numbers_overflow_as_in_the_solvers():
    nine = number(9)
    tower = apply("pow", nine, apply("pow", nine, nine))
    assert to_sympy(tower) == to_sympy(apply("pow", nine, tower)) == sympy.oo
    assert to_sympy(apply("factorial", 1e9)) == sympy.oo
    assert to_sympy(apply("pow", 2 * name("x"), 1e12)).free_symbols == {x}


def test_repeated_squaring_stays_small():
    expr = 3 * name("x")
    for _ in range(60):
        expr = expr * expr
    assert to_sympy(expr).as_coeff_Mul()[1] == x ** (2**60)


@pytest.mark.parametrize(
    "step", [lambda e: e / (1 + e), *(partial(apply, op) for op in ("sin", "tanh"))]
)
def test_shared_or_deep_formulas_are_refused(step):
    expr = name("x")
    for _ in range(2000):
        expr = step(expr)
    with pytest.raises(UnsupportedError, match="written out"):
        to_sympy(expr)


def test_nested_extremes_keep_their_value():
    expr = name("x")
    for _ in range(30):
        expr = apply("min", name("x") + 1, 2 * expr)
    assert to_sympy(expr).subs(x, 5) == 6
