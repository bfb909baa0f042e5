import numpy as np
import pytest
from scipy.special import lambertw

import rxnlang
from rxnlang import SimulationError, parse

BISTABLE = "x -> x+1 @ 6 + 6*x^2; x -> x-1 @ 11*x + x^3"
SIR = "species S = 999, I = 1, R; S + I -> 2 I @ 3e-5*S*I; I -> R @ 0.01*I"
BRUSSELATOR = """
    param b = 3; species x = 1, y = 1
    0 -> x @ 1; 2 x + y -> 3 x @ x^2*y; x -> y @ b*x; x -> 0 @ x
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "m -> m+1 @ 2; m -> m-1 @ 0.2*m; p -> p+1 @ 10*m; p -> p-1 @ 0.05*p",
            {"m": 10, "p": 2000},
        ),
        ("species A = 4, B; A <-> B @ A, 3*B; observe all = A + B", {"A": 3, "B": 1, "all": 4}),
        ("species A = 2, B = 2, C; A + B <-> C @ A*B, C", {"A": 1, "B": 1, "C": 1}),
        ("species C, B = 2, A = 2; A + B <-> C @ A*B, C", {"A": 1, "B": 1, "C": 1}),
        (f"species x = 2.001; {BISTABLE}", {"x": 3}),
        (f"species x = 1.999; {BISTABLE}", {"x": 1}),
        ("species X = 3; 2 X -> 0 @ mass_action(1)", {"X": 0}),
        ("species A = 1, B, C; A <-> B @ 1e3*A, 1e3*B^2; B -> C @ 1e-8*B", {"A": 0, "C": 1}),
        ("param k = 0; species A = 4, B, C; A <-> B @ A, 3*B; B -> C @ k*B", {"A": 3, "C": 0}),
        ("species N = 1e-9; N -> N+1 @ N; N -> N-1 @ N^2/100", {"N": 100}),
        ("species N; N -> N+1 @ N; N -> N-1 @ N^2/100", {"N": 0}),
        (BRUSSELATOR.replace("b = 3", "b = 1.999"), {"x": 1, "y": 1.999}),
    ],
)
def test_the_steady_state_reached_from_the_start(text, expected):
    result = parse(text).ode()
    assert not result.dims
    assert {key: result[key].item() for key in expected} == pytest.approx(
        expected, rel=1e-8, abs=1e-9
    )


def test_conserved_totals_follow_set():
    model = parse("species A = 4, B; A <-> B @ A, 3*B")
    assert pytest.approx(3) == model.ode().A
    assert pytest.approx(6) == model.set(A=8).ode().A


def test_an_epidemic_ends_at_its_final_size():
    left = -lambertw(-0.003 * 999 * np.exp(-3)).real / 0.003
    assert pytest.approx(left, rel=1e-6) == parse(SIR).ode().S


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"species x = 2; {BISTABLE}", "unstable steady state with x = 2"),
        (BRUSSELATOR, "may oscillate for ever"),
        (
            "species x = 1, y = 2; x -> 2 x @ x; x + y -> 2 y @ x*y; y -> 0 @ y",
            "may oscillate for ever",
        ),
        ("x -> x+1 @ 1", "'x' has grown to"),
        ("species x = 1; x -> x+1 @ x", "'x' has grown to"),
        ("0 -> x @ 0.0507; x -> y @ 693*x", "'y' has grown to"),
        ("x -> x+1 @ 1/(1 + x)", "'x' has grown to"),
        ("x -> x+1 @ exp(-x)", "'x' has grown to"),
    ],
)
def test_no_steady_state_is_an_error(text, message):
    with pytest.raises(SimulationError, match=message):
        parse(text).ode()


def test_a_model_that_uses_time_has_none():
    for solver in ("ode", "lna", "steady_states"):
        with pytest.raises(rxnlang.UnsupportedError, match="depend on t"):
            getattr(parse("x -> x+1 @ t"), solver)()


@pytest.mark.parametrize(
    ("text", "roots", "stable"),
    [
        (BISTABLE, [1, 2, 3], [True, False, True]),
        ("x -> x+1 @ x^2; x -> x-1 @ 1e9*x", [0, 1e9], [True, False]),
        ("x -> x+1 @ 1 + x^2; x -> x-1 @ 2*x", [1], [False]),
        ("x -> x+1 @ if(x > 10, 20, 2); x -> x-1 @ x", [2, 20], [True, True]),
        ("species x = 2, y = 2, z; x + y <-> z @ x*y, z", [1], [True]),
        ("species x = 5, y; x + y -> 2 y @ x*y; y -> x @ 2*y", [2, 5], [True, False]),
        ("x -> x+1 @ 1", [], []),
        ("x -> x+1 @ exp(-x)", [], []),
    ],
)
def test_every_fixed_point_with_its_stability(text, roots, stable):
    found = parse(text).steady_states()
    assert found.x.values == pytest.approx(roots, rel=1e-6)
    assert found.stable.values.tolist() == stable


def test_saddles_in_two_dimensions():
    found = parse(f"{BISTABLE}; {BISTABLE.replace('x', 'y')}").steady_states()
    assert found.x.values == pytest.approx(np.repeat([1, 2, 3], 3))
    assert found.y.values == pytest.approx(np.tile([1, 2, 3], 3))
    assert found.stable.sum() == 4


def test_the_search_goes_on_while_it_finds_more():
    found = parse("; ".join(BISTABLE.replace("x", key) for key in "abcd")).steady_states()
    assert (found.sizes["state"], found.stable.sum()) == (3**4, 2**4)


def test_a_large_sparse_network_with_a_conserved_total():
    # Around a cycle every flux is the same, so x[i] is in proportion to 1/sqrt(i).
    steps = [f"x{i} -> x{i % 210 + 1} @ {i}*x{i}*x{i}" for i in range(1, 211)]
    model = parse("\n".join(["species " + ", ".join(f"x{i} = 1" for i in range(1, 211)), *steps]))
    shares = np.arange(1, 211) ** -0.5
    for found in (model.ode(), model.steady_states().squeeze("state")):
        amounts = [found[f"x{i}"].item() for i in range(1, 211)]
        assert amounts == pytest.approx(210 * shares / shares.sum(), rel=1e-10)


def test_the_leading_eigenvalue_of_an_oscillator():
    found = parse(BRUSSELATOR).steady_states().squeeze("state")
    assert (found.eigenvalue.item(), found.frequency.item()) == pytest.approx((0.5, 0.75**0.5))


def test_a_line_of_fixed_points_is_listed_once():
    assert parse(SIR).steady_states().isolated.values.tolist() == [False]


def test_labels_give_way_to_the_models_names():
    found = parse("stable -> stable+1 @ 3; stable -> stable-1 @ stable").steady_states()
    assert (found.stable.item(), found.stable_.item()) == (3, True)


def test_a_line_on_the_boundary_is_listed_once():
    model = parse("""
        species a = 14, b = 3810, c = 14600, d = 274000, e = 628
        c + d <-> d + e @ mass_action(4e-12), mass_action(3.6e-12)
        c <-> a + d @ mass_action(0.9), mass_action(2e-7)
        a + c <-> 2 d @ mass_action(6.5e-7), mass_action(3.6e-8)
        a + e <-> b + d @ mass_action(3.6e-6), mass_action(2.2e-5)
    """)
    found = model.steady_states()
    assert found["isolated"].values.tolist() == (found["d"] > 1).values.tolist()
    assert found.sizes["state"] == 2
