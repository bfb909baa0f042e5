import math

import pytest

from rxnlang import Model, SimulationError, parse


@pytest.mark.parametrize(
    ("text", "times", "expected"),
    [
        ("param k = 0; x -> x+1 @ k; at 1: k = 5; at 2: k = 0", [1, 1.5, 3], [0, 2.5, 5]),
        ("species x; every 0.1: x = x + 1", [0, 0.3, 0.35], [0, 3, 3]),
        ("species x; every 30 from 12: x = x + 1", [11, 12, 42], [0, 1, 2]),
        ("species x = 8; every 1: x = binomial(x, 0.5)", [1, 2.5], [4, 2]),
        ("species x = 1; at 1: x = x + 1; at 1: x = 3*x", [1], [6]),
        ("species x, y = 1; at 1: y = 5, let f = y + 1, x = f*y", [1], [30]),
        ("species x; param k = 1, j = 2*k; at 1: k = 4, x = j", [1], [8]),
        ("species x = 1; at 0: x = 2", [0], [2]),
        ("species x = 5; when x > 1: x = 0", [0], [0]),
        ("x -> x+1 @ 1; when x >= 2: x = 0", [1, 3, 19.5], [1, 1, 1.5]),
        ("x -> x+1 @ 1; once x >= 2: x = 0", [1, 9], [1, 7]),
        ("x -> x+1 @ 0.5; x -> x-1 @ if(x > 1, 9, 0); when x >= 1: x = 0", [19], [0.5]),
        (
            "species x = 3; x -> x-1 @ if(x > 0, 1, 0); x -> x+1 @ 0.3; when x <= 0: x = 3",
            [40],
            [2],
        ),
        ("x -> x+1 @ 1; when x == 2: x = 0", [3], [1]),
        ("x -> x+1 @ 1; when x > 1 and t > 3: x = 0", [2.9, 3.5], [2.9, 0.5]),
        ("x -> x+1 @ 1; when x > 4 - t: x = 0", [2.5], [0.5]),
        ("species x; when t >= 2: x = 1", [1.9, 2], [0, 1]),
        ("species x; when t > 2: x = 1", [2, 2.1], [0, 1]),
        ("species x; when t == 2.5: x = 1", [2, 3], [0, 1]),
        ("species x; when mod(t, 1) > 0.999: x = x + 1", [10], [10]),
        ("species x = 1; when t >= 1: x = x + 1; at 1: x = 3*x", [2], [6]),
        ("species x, y; when x >= 2: x = 10*x; when y >= 1: x = 2; at 1: y = 1", [1], [20]),
        ("species x, y; y -> y+1 @ 1; when y > 1: y = 0; when 2*y > 2: x = x + 1", [3.5], [3]),
        ("species x, y; y -> y+1 @ 1; when mod(floor(y), 2) == 1: x = x + 1", [6.5], [3]),
    ],
)
def test_events(text, times, expected):
    model = parse(text)
    for _ in range(2):
        assert model.ode(times).x.values == pytest.approx(expected, abs=1e-8)


def test_a_brief_excursion_is_not_missed():
    model = parse("var h = 0, v = 1; h' = v; v' = -h; species n; when h > 0.99999: n = n + 1")
    assert model.ode([10 * math.pi]).n.item() == 5


def test_an_excursion_inside_one_long_step_is_not_missed():
    model = parse("var h = 0; h' = 50 - t; species n; when h > 1249.999: n = n + 1")
    assert model.ode([1000]).n.item() == 1


def test_a_threshold_in_a_large_network():
    model = parse(
        "species x[1..160] = 1; x[i] -> 0 @ i*x[i] for i in 1..160; once x[1] < 0.5: x[1] = 1"
    )
    assert model.ode([1])["x[1]"].item() == pytest.approx(2 / math.e, rel=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("species x; when x < 1: x = 1; when x > 0: x = 0", "set each other off"),
        ("param k = 1; x -> x+1 @ k - 0.1*x; when x > 5: k = 0; when x < 5: k = 1", "ever faster"),
        ("var h = 1, v = 0; h' = v; v' = -10; when h < 0: v = -0.8*v, h = 0", "near t = 4.02"),
        ("species x = 1; at 1: x = x - 3", "sets 'x' to -2 at t = 1"),
        ("species x; at 1: x = x/x", "sets 'x' to nan"),
    ],
)
def test_events_that_cannot_be_carried_out(text, message):
    with pytest.raises(SimulationError, match=message):
        parse(text).ode(20)


def test_the_ode_and_the_samplers_allow_the_same_cascades():
    model = parse(
        "param most = 400; species n, up; when up == 0 and n < most: up = 1\n"
        "when up == 1: up = 0, n = n + 1"
    )
    for solve in (Model.ode, Model.simulate):
        assert solve(model, [1])["n"].item() == 400
        with pytest.raises(SimulationError, match="set each other off"):
            solve(model.set(most=600), [1])
