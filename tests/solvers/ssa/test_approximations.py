"""fixed_step, tau_leap and langevin."""

import numpy as np
import pytest
from scipy import stats

import rxnlang
from tests.support.distributions import (
    FALSE_ALARM,
    assert_counts_follow,
    assert_reals_follow,
    count_p_value,
)

LEAPS = ("tau_leap", "langevin")


def test_fixed_step_is_a_binomial_that_converges_to_the_poisson_law():
    model = rxnlang.parse("x -> x+1 @ 5")
    coarse = model.simulate([1], 20_000, seed=1, method="fixed_step", dt=0.1).x
    assert_counts_follow(coarse, stats.binom(10, 0.5))
    assert count_p_value(coarse, stats.poisson(5)) < FALSE_ALARM
    fine = model.simulate([1], 20_000, seed=1, method="fixed_step", dt=0.002).x
    assert_counts_follow(fine, stats.poisson(5))


@pytest.mark.parametrize(
    "text", ["species x = 1; x -> x+1 @ x", "x -> x+1 @ if(t > 5 and t < 5.01, 1000, 0)"]
)
def test_fixed_step_refuses_a_rate_too_fast_for_it(text):
    with pytest.raises(rxnlang.SimulationError, match=r"dt = 0\.1 is too coarse"):
        rxnlang.parse(text).simulate(10, 20, seed=1, method="fixed_step", dt=0.1)


@pytest.mark.parametrize("method", LEAPS)
@pytest.mark.parametrize(
    "text",
    [
        "species x = 1e5; x -> x+1 @ 1e5; x -> x-1 @ x",
        "species x = 1e5; x -> x+1 @ 0.5*x",
        "species x = 1e6; x -> x-1 @ x",
        "species x = 99000; x -> x+1 @ 30*(1e5 - x); x -> x-1 @ 0.3*x",
        "species x = 1e5, m = 1e4; m -> m+1 @ 2e4; m -> m-1 @ 2*m; x -> x+1 @ 9*m; x -> x-1 @ x",
        "species x = 1e5; 0 -> x @ 5e4*(2 + sin(t)); x -> 0 @ x; at 1: x = binomial(x, 0.5)",
    ],
    ids=["steady", "growth", "decay", "near capacity", "two stages", "signal and division"],
)
def test_leaps_have_the_exact_moments_at_high_counts(text, method):
    # The variance of 20,000 runs has a standard error of 1%.
    model, runs = rxnlang.parse(text), 2000 if "sin" in text else 20_000
    until = 0.3 if "30*" in text else 2
    exact, leapt = model.lna([until]), model.statistics([until], runs, seed=2, method=method)
    assert leapt.mean("x").item() == pytest.approx(exact.mean("x").item(), rel=1e-3)
    assert leapt.var("x").item() == pytest.approx(
        exact.var("x").item(), rel=4.5 * (2 / runs) ** 0.5
    )


def test_tau_leap_follows_the_whole_law_while_it_leaps():
    model = rxnlang.parse("species x = 20000; x -> x-1 @ x")
    runs = model.simulate([1], 10_000, seed=3, method="tau_leap")
    assert_counts_follow(runs.x, stats.binom(20_000, np.exp(-1)))


def test_tau_leap_is_exact_at_low_counts():
    model = rxnlang.parse("x -> x+1 @ 0.5; x -> x-1 @ x")
    runs = model.simulate(20, 10_000, seed=4, method="tau_leap")
    assert runs.x.min() == 0
    assert_counts_follow(runs.x[:, -1], stats.poisson(0.5))


def test_tau_leap_keeps_a_promoter_exact_beside_a_high_count():
    model = rxnlang.parse("g -> g+1 @ 1-g; g -> g-1 @ 4*g; p -> p+1 @ 1e5; p -> p-1 @ p")
    runs = model.simulate([3], 4000, seed=5, method="tau_leap")
    assert_counts_follow(runs.g, stats.bernoulli(0.2))


@pytest.mark.parametrize("method", LEAPS)
def test_leaps_keep_totals_and_never_go_negative(method):
    model = rxnlang.parse(
        "species A = 3000, B = 2000, C; A + B -> C @ A*B/100; 2 A -> C @ mass_action(0.01*(1 + t))"
    )
    runs = model.simulate(20, 200, seed=6, method=method)
    assert min(runs.A.min(), runs.B.min()) == 0
    np.testing.assert_allclose(runs.A - runs.B + 2 * (runs.C + runs.B - 2000), 1000, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "condition"),
    [("tau_leap", "x >= 5000"), ("tau_leap", "x == 5000"), ("langevin", "x - y >= 5000")],
)
def test_a_leap_does_not_pass_over_a_condition(method, condition):
    model = rxnlang.parse("species x, y; x -> x+1 @ 1000")
    runs = model.simulate([100], 2000, seed=8, method=method, stop=condition)
    assert 5000 <= runs.x.min() <= runs.x.max() < 5001.5
    assert_reals_follow(runs.stop_time, stats.gamma(5000, scale=1e-3))


@pytest.mark.parametrize("method", LEAPS)
def test_leaps_fire_an_event_each_time_and_keep_a_brief_visit(method):
    model = rxnlang.parse(
        """species x, resets, visits; x -> x+1 @ 1e5
        when x >= 1e5: x = 0, resets = resets + 1
        when x > 500 and x < 510: visits = visits + 1"""
    )
    runs = model.simulate([5.5], 200, seed=9, method=method)
    assert (runs.resets == 5).all()
    assert (runs.visits >= 6).all()
    assert abs(runs.x.mean() - 5e4) < 5 * (5.5e5 / 200) ** 0.5


def test_langevin_has_real_counts():
    model = rxnlang.parse("species x = 0.5; x -> x+1 @ 400; x -> x-1 @ x")
    last = model.simulate([12], 4000, seed=7, method="langevin").x.values.ravel()
    assert (last != np.rint(last)).all()
    assert stats.kstest(last, stats.norm(400, 20).cdf).pvalue > FALSE_ALARM
