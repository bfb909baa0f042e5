"""Means and variances, which a small L1 error alone would not make right."""

import math

import numpy as np
import pytest

import rxnlang
from tests.support.master import balanced


def assert_moments(result, mean, variance, name="x"):
    found = [result.mean(name).item(), result.var(name).item()]
    assert found == pytest.approx([mean, variance], rel=2e-5, abs=2e-8)


def binomial(trials, exposure):
    kept = math.exp(-exposure)
    return trials * kept, trials * kept * (1 - kept)


@pytest.mark.parametrize(
    ("text", "until", "moments"),
    [
        ("species x = 4e4; x -> 0 @ x", 25, binomial(4e4, 25)),
        ("0 <-> x @ 8e4, 2*x", 6, [4e4 * (1 - math.exp(-12))] * 2),
        ("species x = 3e4; 0 <-> x @ 2, x", 200, (2, 2)),
        ("species x = 5000; x -> 0 @ x*(1 + t)", 5, binomial(5000, 17.5)),
        ("species x = 5000; 0 <-> x @ 1e8*(2 + t), 1e8*x", 1, (3, 3)),
        ("x -> x+1 @ 2e4*t", 1, (1e4, 1e4)),
        ("species x = 1; x -> x+1 @ x", 6, (math.exp(6), math.exp(12) - math.exp(6))),
        ("species x = 1; x -> x+1 @ x; x -> 0 @ x", 200, (1, 400)),
        ("x -> x+1 @ 7; x -> x + 30000 @ 1e-9", 1, (7 + 3e-5, 7.9)),
        ("x -> x+1 @ 14*t; x -> x + 30000 @ 2e-9*t", 1, (7 + 3e-5, 7.9)),
        ("x -> x + geometric(2000) @ 1e-8", 1, (2e-5, 1e-8 * 2000 * 4001)),
        ("species x = 1e6; x -> x-x @ 1", 21, (1e6 * math.exp(-21), 1e12 * math.exp(-21))),
        ("0 -> x @ 1e-8; x -> x+1 @ x", 5, 1e-8 * math.expm1(5) * np.array([1, math.exp(5)])),
        ("species x; at 1: x = 1e5*binomial(1, 1e-8)", 2, (1e-3, 100)),
    ],
)
def test_in_time(text, until, moments):
    assert_moments(rxnlang.parse(text).cme([until]), *moments)


def test_rare_cells_that_pass_a_threshold():
    model = rxnlang.parse("0 <-> x @ 20, x; 0 <-> y @ 20, y; z -> z + 10000 @ (x >= 56)*(z == 0)")
    alone = rxnlang.parse("0 <-> x @ 20, x; z -> z+1 @ (x >= 56)*(z == 0)")
    passed = alone.cme([8], bounds={"x": 150, "z": 1}, tol=1e-13).mean("z").item()
    assert 1e-11 < passed < 1e-8
    assert model.cme([8]).var("z").item() == pytest.approx(1e8 * passed, rel=1e-3)


@pytest.mark.parametrize("rate", ["2e-9*off", "2e-10*off*y"])
def test_rare_cells_whose_promoter_turns_on(rate):
    text = f"species off = 1, on, x, y = 10; off -> on @ {rate}; 0 <-> x @ 6 + 5000*on, x"
    made = 1 - math.exp(-4)
    mean = 6 * made + 2e-9 * 5000 * (4 - made)
    spread = 2e-9 * 5000**2 * (4 - 2 * made + (1 - math.exp(-8)) / 2)
    assert_moments(rxnlang.parse(text).cme([4]), mean, mean + spread)


def test_krylov_steps_do_not_cut_rare_cells_as_noise():
    text = "species g, x; 0 -> g @ 1e-10*(1 - g); 0 <-> x @ 10 + 2e4*g, x; observe f = x^2"
    made = 1 - math.exp(-5)
    mean = 10 * made + 2e-6 * (5 - made)
    spread = 0.04 * (5 - 2 * made + (1 - math.exp(-10)) / 2)
    assert_moments(rxnlang.parse(text).cme([5]), mean, mean + spread)


def test_rare_cells_whose_promoter_is_briefly_on():
    text = "species g, x; 0 <-> g @ 1e-9*(1 - g), 2*g; 0 <-> x @ 6 + 5000*g, x + 1e-15*x^2"
    mean = 6 + 5000 * 5e-10
    assert_moments(rxnlang.parse(text).cme([60]), mean, mean + 5000**2 * 5e-10 / 3)


@pytest.mark.parametrize("times", [None, [40]])
def test_an_observable_that_weighs_the_tail(times):
    result = rxnlang.parse("0 <-> x @ 8, x; observe f = 2.5^x").cme(times)
    assert_moments(result, math.exp(12), math.exp(42) - math.exp(24), "f")


def test_a_tail_that_falls_as_a_power():
    # The probabilities fall as the fifth power of the count.
    result = rxnlang.parse("0 <-> x @ x + 1, (x + 5)*(x > 0)").cme()
    assert_moments(result, 1 / 3, 8 / 9)


def test_rare_long_jumps_at_steady_state():
    result = rxnlang.parse("0 <-> x @ 5, x; x -> x + 9000 @ 1e-9").cme()
    assert_moments(result, 5 + 9e-6, 5 + 9e-6 + 1e-9 * 9000 * 8999 / 2)


def test_resets_make_a_power_law():
    assert_moments(rxnlang.parse("x -> x+1 @ x + 1; x -> x-x @ 6").cme(), 0.2, 0.36)


def test_resets_with_a_tail_too_heavy_for_a_variance():
    result = rxnlang.parse("x -> x+1 @ x + 1; x -> x-x @ 2.2").cme(max_memory=5e7)
    counts = np.arange(200)
    exact = 2.2 / 3.2 * np.cumprod(np.where(counts, counts / (counts + 3.2), 1))
    np.testing.assert_allclose(result.marginal("x")[:200], exact, rtol=1e-6)
    assert result.error < 1e-6


def test_an_infinite_variance_is_not_given_as_a_number():
    result = rxnlang.parse("0 <-> x @ x + 1, (x + 3)*(x > 0)").cme(tol=1e-5, max_memory=3e7)
    exact = balanced(lambda x: x + 1, lambda x: x + 3)
    np.testing.assert_allclose(result.marginal("x")[:50], exact[:50], rtol=1e-4)
    assert result.mean("x").item() == pytest.approx(1, rel=1e-3)
    with pytest.warns(UserWarning, match="variance of 'x' is given as NaN"):
        assert math.isnan(result.var("x"))
    assert "NaN" in repr(result)


@pytest.mark.parametrize(
    "lineage", ["0 -> x @ 1e-9; x -> x+1 @ x", "0 -> x @ 1e-22; x -> z @ x; z -> 3 x @ 4*z"]
)
def test_a_lineage_too_rare_and_large_to_follow_leaves_the_rest(lineage):
    result = rxnlang.parse(f"{lineage}; 0 <-> y @ 3, y").cme([0, 60], max_work=3e8)
    assert_moments(result.at(60), 3, 3, "y")
    with pytest.warns(UserWarning, match="mean of 'x'"):
        np.testing.assert_array_equal(result.mean("x"), [0, math.nan])


def test_a_rare_lineage_that_levels_off_is_followed():
    text = "0 -> x @ {}; 0 <-> x @ x, x^2/3000"
    # While lineages are too rare to meet, every moment goes as the rate of their founding.
    common = rxnlang.parse(text.format(1e-6)).cme([12], bounds={"x": 3600}, tol=1e-12)
    rare = rxnlang.parse(text.format(1e-12) + "; 0 <-> y @ 1, y").cme([12])
    assert rare.var("x").item() == pytest.approx(1e-6 * common.var("x").item(), abs=1e-7)
    assert rare.var("x") > 1e-5
