"""Awkward models through every solver that stands on the master equation's states and rates."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import rxnlang

DECAY = "x -> x-1 @ x"
# Each counts x, and y is hidden. Where a mean is given, x is Poisson at t = 2.
IN_TIME = [
    ("x -> x+1 @ max(0, t - x)", None),
    ("x -> x+1 @ 0.1 + 40*max(0, 1 - 900*(t - 0.3 - x/2)^2)", None),
    ("x -> x + poisson(poisson(2)) @ 1", None),
    ("x -> x + binomial(poisson(3), 0.4) @ 1", None),
    ("x -> x + poisson(1) + geometric(0.5) @ 1", None),
    ("x -> x + poisson(t) @ 1", None),
    ("x -> x + geometric(1 + sin(3*t)) @ 1 + t; " + DECAY, None),
    ("x -> x + poisson(t/(1 + x) + poisson(0.3)) @ 2", None),
    ("x -> x + binomial(1, exp(-t)) @ 3", 3 * (1 - np.exp(-2))),
    ("x -> x + min(1, poisson(t)) @ 2", 2 * (1 + np.exp(-2))),
    ("x -> x+1 @ 3; x -> x - binomial(x, t/3) @ 1", None),
    ("x -> x + 1 + geometric(2) @ 1; " + DECAY, None),
    ("x, y -> x + geometric(1), y + geometric(0.5) @ 1; y -> y-1 @ y; x -> x-1 @ x*y", None),
    ("x -> x + floor(t) @ 2", 2),
    ("x -> x + if(t < 1, 2, 1) + geometric(1) @ 1", None),
    ("param n = 0; x -> x+n @ 3; at 0.5: n = 1; at 1.5: n = 0", 3),
    ("param n = 1; x -> x+n @ 1; every 0.5: n = 3 - n; " + DECAY, None),
    ("param n = 0; x -> x+1 @ 0.3; every 0.9: n = n + 1, x = x + n", None),
    ("param b = 1; x -> x + geometric(b) @ 1; at 1: b = 0; at 1.5: b = 3", None),
    ("x -> x+1 @ 1; every 1: x = x + floor(t/2)", None),
    ("x -> x+1 @ 4; at 1: let n = binomial(x, 0.5), x = x - n, y = n; species x, y", 6),
    ("x -> x+1 @ 2; at 1: let p = 1/(1 + x), x = binomial(x, p)", None),
    ("species x, y = 2; param k = 1; x -> x+1 @ k; at 1: y = y + 1, k = y", 4),
    ("x -> x+1 @ 1; at 1: x = x + binomial(poisson(4), 0.5)", 4),
    ("species x, y; x -> x+1 @ y/100; at 1: y = 100 - poisson(2)", None),
    ("species x, y ~ poisson(2), z ~ binomial(y, 0.3); x -> x+1 @ 1; at 1: x = x + z", 2.6),
    ("species y ~ 40 + poisson(2), x; x -> x+1 @ y/40", None),
    ("species y = 1, x = 1; y + x -> 2 x @ x*y/(x + y); x -> 0 @ x; y -> 0 @ t*y", None),
    ("param K = 2; x -> x+1 @ if(x < K, 3, 0.1); at 1: K = 4", None),
]
AT_REST = [
    "x -> x + poisson(poisson(1)) @ 1; " + DECAY,
    "x -> x + geometric(2) + geometric(1) @ 1/(1 + x); " + DECAY,
    "x -> x+1 @ 3; x -> x - binomial(x, 0.5) @ 1",
    "species y = 1, x = 1; y -> 0 @ y; y -> x @ 2*y",
    "species y ~ poisson(2), x; x -> x+1 @ 1 + y; " + DECAY,
    "species y ~ 40 + poisson(1), x; x -> x+1 @ y/40; " + DECAY,
    "species y = 1, z, x; y -> z @ y*x; y -> 0 @ y; x -> x+1 @ 1 + 4*z; " + DECAY,
    "species y, x; x -> x+1 @ 1 + 4*y; y -> y+1 @ if(x > 25, 1 - y, 0); " + DECAY,
    "x -> x+1 @ if(x < 40, 4, 120); " + DECAY,
]


def probabilities(model, counts, **options):
    tables = (pd.DataFrame({"x": [count]}) for count in counts)
    return np.exp([model.log_likelihood(table, tol=1e-8, **options) for table in tables])


def likeliest(marginal):
    counts = marginal.to_series().nlargest(3)
    return counts[counts > 1e-6]


@pytest.mark.parametrize(("text", "mean"), IN_TIME)
def test_in_time(text, mean):
    model = rxnlang.parse(text)
    marginal = model.cme([2], tol=1e-9).marginal("x").sel(time=2)
    likely = likeliest(marginal)
    assert probabilities(model, likely.index, time=2) == pytest.approx(likely.values, abs=1e-7)
    if mean is not None:
        assert marginal.values == pytest.approx(stats.poisson.pmf(marginal["x"], mean), abs=1e-8)
    staying = model.cme([2], tol=1e-9, bounds={"x": 2}).marginal("x").sum().item()
    assert model.first_passage("x > 2", [2], tol=1e-9).item() == pytest.approx(
        1 - staying, abs=1e-8
    )


@pytest.mark.parametrize("text", AT_REST)
def test_at_rest(text):
    model = rxnlang.parse(text)
    likely = likeliest(model.cme(tol=1e-9).marginal("x"))
    assert probabilities(model, likely.index) == pytest.approx(likely.values, abs=1e-7)
    later = probabilities(model, likely.index[:1], time=0.1, start="stationary")
    assert later == pytest.approx(likely.values[:1], abs=1e-7)


@pytest.mark.parametrize(
    ("size", "sizes"),
    [
        ("t", lambda t: t),
        ("5*exp(-((t - 1)/0.02)^2)", lambda t: 5 * np.exp(-(((t - 1) / 0.02) ** 2))),
        ("exp(9*t - 16)", lambda t: np.exp(9 * t - 16)),
    ],
)
def test_a_draw_that_changes_with_time_has_its_generating_function(size, sizes):
    model = rxnlang.parse(f"x -> x + poisson({size}) @ 1.5")
    found = model.cme([2], tol=1e-8).marginal("x").sel(time=2)
    for z in (0, 0.5, 0.99):
        rate, _ = integrate.quad(
            lambda t, z=z: np.expm1(sizes(t) * (z - 1)), 0, 2, points=[0.9, 1.1]
        )
        assert (found * z ** found["x"]).sum() == pytest.approx(np.exp(1.5 * rate), abs=1e-7)
    assert probabilities(model, [0], time=2) == pytest.approx(found.values[:1], abs=1e-7)


@pytest.mark.parametrize(
    "text",
    [
        "species x = 200; x -> x + poisson(1 + t) @ 100; x -> x-1 @ x",
        "species x = 200; x -> x + binomial(poisson(4), 0.5) @ 100; x -> x-1 @ x",
        "param k = 100; species x = 200; x -> x + geometric(1) @ k; x -> x-1 @ x; at 0.3: k = 200",
    ],
)
def test_the_diffusion_has_the_same_moments_where_they_are_linear(text):
    model = rxnlang.parse(text)
    exact, density = model.cme([1]), model.fokker_planck([1])
    assert density.mean("x").item() == pytest.approx(exact.mean("x").item(), rel=1e-3)
    assert density.var("x").item() == pytest.approx(exact.var("x").item(), rel=1e-2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x -> x+1 @ if(x < t, 1, 2)", "jump whose time depends on the state"),
        ("x -> x + floor(t*poisson(2)) @ 1", "jump whose time depends on the state"),
        ("x -> x + t @ 1", "step that changes smoothly with t"),
        ("x -> x + round(exponential(1)) @ 1", "real values of exponential"),
        ("param k = 1; x -> x+1 @ k/9; at 1: k = x", "differ from cell to cell"),
        ("x -> x + poisson(1 - t) @ 0.1", r"poisson\(-.*cannot be drawn"),
        (
            "param b = 1; x -> x + geometric(b) @ 1; at 1: b = -2",
            r"geometric\(-2\) cannot be drawn",
        ),
        ("x -> x+1 @ 0.1; at 1: x = x/2", r"sets 'x' to \d.5 at t = 1"),
        ("x -> x - poisson(t) @ 1", "would make 'x' negative"),
        ("x -> x+1 @ 0.5 - t", "propensity of reaction 1 is -"),
    ],
)
def test_all_refuse_alike(text, message):
    model = rxnlang.parse(text)
    for solve in (
        lambda: model.cme([2]),
        lambda: model.first_passage("x > 3", [2]),
        lambda: model.log_likelihood(pd.DataFrame({"x": [1]}), time=2),
    ):
        with pytest.raises(rxnlang.RxnError, match=message):
            solve()
