"""What valid text means."""

import math

import pytest

from rxnlang import ModelError, language
from rxnlang.expr.distributions import draws_in
from rxnlang.expr.operations import evaluate
from rxnlang.language import expr_to_text, parse, reaction_to_text
from rxnlang.network.kinetics import flux, propensity


def names(items):
    return [item.name for item in items]


def changes(network):
    return [{key: expr_to_text(step) for key, step in r.change.items()} for r in network.reactions]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 + 2*3 - 4/8", 6.5),
        ("8/4/2", 1),
        ("1 - 2 - 3", -4),
        ("1 - (2 - 3)", 2),
        ("-3^2", -9),
        ("(-3)^2", 9),
        ("2^3^2", 512),
        ("2**-1", 0.5),
        ("+.5 + 5. + 1e1 + 2E-1", 15.7),
        ("3*(1 < 2) + (2 <= 1)", 3),
        ("if(1 > 2 or 2 >= 2 and not 1 == 2, 7, 8)", 7),
        ("if(not 1 != 1 and 1 > 2, 7, 8)", 8),
        ("log(exp(2)) + log10(1000) + log2(8) + sqrt(16) + abs(-1)", 13),
        ("min(3,1,2) + max(0,5) + floor(1.5) + ceil(1.5) + round(2.5) + mod(-1, 3)", 14),
        ("factorial(5) + cos(pi) + tanh(0)", 119),
        ("hill(2, 1, 2) + 10*hillr(2, 1, 2) + 100*mm(1, 3)", 27.8),
        ("sum(i^2 for i in 1..4)", 30),
        ("2*sum(i + 1 for i in 3..3)", 8),
        ("2 × 3 − 2·10^2 ÷ 4", -44),
        ("-inf()", -math.inf),
    ],
)
def test_expressions(text, value):
    assert parse(f"param k = {text}").values()["k"] == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "change"),
    [
        ("m -> m+1 @ k", {"m": "1"}),
        ("p -> p-2 @ k", {"p": "-2"}),
        ("param n; p -> p + n @ 1", {"p": "n"}),
        ("param n; p -> p + 2*n - 1 @ 1", {"p": "2*n - 1"}),
        ("p -> p + geometric(mean=b) @ k", {"p": "geometric(b)"}),
        ("p -> p + 1e3 @ k", {"p": "1000"}),
        ("S, I -> S-1, I+1 @ k", {"S": "-1", "I": "1"}),
        ("(S, I) -> (S, I+1) @ k", {"I": "1"}),
        ("species x, y; x -> x + (y) @ 1", {"x": "y"}),
        ("species x, y; x -> x - y @ 1", {"x": "-y"}),
        ("S + I -> 2 I @ S*I", {"S": "-1", "I": "1"}),
        ("species m, p; m -> m + p @ m", {"p": "1"}),
        ("m -> m + p @ m; p -> 0 @ p", {"p": "1"}),
        ("m -> m + 2 p @ m", {"p": "2"}),
        ("2P -> D @ P", {"P": "-2", "D": "1"}),
        ("2*P -> 0.5 D @ P", {"P": "-2", "D": "0.5"}),
        ("2 E1 + 2E + 2S -> 0 @ mass_action(1)", {"E1": "-2", "E": "-2", "S": "-2"}),
        ("X -> 2 X @ X", {"X": "1"}),
        ("X -> X + X @ X", {"X": "1"}),
        ("0 -> X + X @ 3", {"X": "2"}),
        ("∅ -> m @ 1", {"m": "1"}),
        ("-> m @ 1", {"m": "1"}),
        ("m -> @ m", {"m": "-1"}),
        ("m -> m @ m", {}),
        ("0 <-> m @ 50,0.5*m", {"m": "1"}),
    ],
)
def test_forms_of_reaction(text, change):
    assert changes(parse(text))[0] == change


def test_kinds_are_inferred_in_file_order_and_get_no_value():
    network = parse("p -> p+1 @ G*kappa*m*sin(pi*t); m -> 0 @ d*m")
    assert network.known_values == {"p": 0, "m": 0, "G": None, "kappa": None, "d": None}
    assert names(network.species) == ["p", "m"]
    assert names(network.parameters) == ["G", "kappa", "d"]


def test_names_are_the_users():
    given = {"lambda": 1, "gamma": 2, "I": 3, "inf": 4, "δ_m": 5, "pi": 6, "exp": 7, "sum": 8}
    declared = ", ".join(f"{key} = {value}" for key, value in given.items())
    network = parse(f"param k = pi*exp*exp(0) + pi()\nparam {declared}")
    assert network.values() == {"k": 42 + math.pi, **given}


def test_names_that_look_alike_are_one_name():
    assert parse("param \u00b5 = 2, k₁ = \u03bc").values() == {"\u03bc": 2, "k1": 2}


def test_an_argument_does_not_capture_a_name_in_a_let():
    network = parse("param x = 10, k = f(1)\nfn f(x) = x + shifted\nlet shifted = x + 100")
    assert network.values()["k"] == 111


def test_mass_action():
    network = parse("2 P + Q <-> D @ mass_action(k, size=V), mass_action(k, size=V)")
    forward, backward = network.reactions
    state = {"P": 5.0, "Q": 3.0, "D": 7.0, "k": 2.0, "V": 10.0}
    assert evaluate(propensity(network, forward), state) == pytest.approx(2 * 5 * 4 * 3 / 100)
    assert evaluate(flux(network, forward), state) == pytest.approx(2 * 25 * 3 / 100)
    assert evaluate(propensity(network, backward), state) == 14


@pytest.mark.parametrize(
    "rate",
    [
        "hill(A, K, n)",
        "v*mm(A, K)*B",
        "if(A > 0, k, 0)",
        "k*(A >= n)",
        "k*max(0, A - K)",
        "k*max(0, A + K - L)",
        "min(A, B)",
        "k*(1 - B)",
        "k*(1 - exp(-A))",
        "1 - hillr(A, K, n)",
        "log(1 + A)",
        "1/(1 + (K/A)^n)",
        "k*A^n/total",
        "share",
        "f(A)",
        "if(t > 5, mass_action(k), 0)",
        "0",
    ],
)
def test_a_propensity_that_vanishes_with_its_reactant_is_accepted(rate):
    text = f"A -> B @ {rate}\nlet total = A + B, share = A/total\nfn f(x) = 2*x"
    assert changes(parse(text)) == [{"A": "-1", "B": "1"}]


def test_values_that_set_can_mend_are_left_to_the_solvers():
    network = parse("param k = -1; species x = 0.5; x -> x-1 @ k")
    assert network.with_values({"k": 1, "x": 2}).values() == {"k": 1, "x": 2}


def test_labels():
    network = parse("a: A <-> B @ A, B\nb: x[i] <-> 0 @ x[i], 1 for i in 1..2\nB -> 0 @ B")
    assert [reaction.label for reaction in network.reactions] == [
        *("a_forward", "a_backward", "b_forward[1]", "b_backward[1]"),
        *("b_forward[2]", "b_backward[2]", None),
    ]


def test_a_family_is_its_members_written_out():
    short = """
        let N = 3
        param k[i] = 2*i for i in 1..N-1
        species y, x[1] = 5, x[2..N]
        observe all = sum(x), most = max(x)
        x[i] -> x[j] @ k[i]*x[i] for i in 1..N, j in i+1..N
        every 5: y = y/2, x[i] = i for i in 1..2
        at i: x[i] = 0 for i in 1..2
        at 9: x[1..2] = 1
    """
    long = """
        let N = 3
        param k[1] = 2*1, k[2] = 2*2
        species y, x[1] = 5, x[2], x[3]
        observe all = x[1] + x[2] + x[3], most = max(x[1], x[2], x[3])
        x[1] -> x[2] @ k[1]*x[1]; x[1] -> x[3] @ k[1]*x[1]; x[2] -> x[3] @ k[2]*x[2]
        every 5: y = y/2, x[1] = 1, x[2] = 2
        at 1: x[1] = 0; at 2: x[2] = 0
        at 9: x[1] = 1, x[2] = 1
    """
    assert parse(short) == parse(long)
    assert names(parse("species x[0..1, 1..2]").species) == ["x[0,1]", "x[0,2]", "x[1,1]", "x[1,2]"]


def test_each_draw_of_an_expression_is_its_own():
    network = parse(
        "x -> x + poisson(2) - poisson(2) @ 1; param k ~ sum(normal(0, 1) for i in 1..3)"
    )
    assert [d.value[1] for d in draws_in(network.reactions[0].change["x"])] == [0, 1]
    assert len(draws_in(network.parameters[0].value)) == 3


def test_events_and_variables():
    network = parse("""
        param T = 30, k = 1, r ~ normal(k, 1)
        species m
        var V = 1; V' = V/T
        let big = m > 5 and V > 1
        every T from 12: let f = beta(20, 20), m = binomial(m, f), V = f*V
        when big: k = 0
        once t >= 3: k = 2*k
    """)
    every, when, once = network.events
    assert (every.kind, when.kind, once.kind) == ("every", "when", "once")
    assert (every.trigger.value, every.first.value) == ("T", 12)
    assert [(a.target, a.local) for a in every.assignments] == [("f", 1), ("m", 0), ("V", 0)]
    assert expr_to_text(network.variables[0].rate) == "V/T"


def test_conditions_on_a_network():
    network = parse("species x[1..2], p; fn twice(a) = 2*a; observe o = p")
    condition = language.parse_condition("sum(x) ≥ twice(o) or x[2] == 0", network)
    assert expr_to_text(condition) == "x[1] + x[2] >= twice(o) or x[2] == 0"
    for text, message in {
        "q > 1": "'q' is not defined",
        "x[3] > 1": r"there is no x\[3\]",
        "p": "where a condition is needed",
        "p = 1": "write ==",
        "p >": "stops short",
        "p > poisson(1)": "random draw",
        "": "not one condition",
        "p > 1; p < 2": "not one condition",
    }.items():
        with pytest.raises(ModelError, match=message):
            language.parse_condition(text, network)


def test_one_reaction_prints_alone():
    reaction = parse("go: 2 A + B -> 0 @ k*A*(A-1)*B").reactions[0]
    assert reaction_to_text(reaction) == "go: 2 A + B -> 0 @ k*A*(A - 1)*B"


def test_valid_names():
    assert all(map(language.is_valid_name, ["lambda", "_x1", "κ", "exp"]))
    assert not any(map(language.is_valid_name, ["", "t", "run", "in", "2x", "a b", "x²", "Ø"]))
    assert not language.is_valid_function_name("exp")
