import math

import numpy as np
import pytest
from scipy import stats

import rxnlang

COUNTER = rxnlang.parse("x -> x+1 @ 2")
BRANCHING = rxnlang.parse("species x = 1; x -> x+1 @ 2*x; x -> x-1 @ x")


def test_the_tenth_arrival_is_gamma():
    curve = COUNTER.first_passage("x >= 10", 12)
    assert (np.abs(curve - stats.gamma.cdf(curve.time, 10, scale=0.5)) <= curve.error).all()
    assert curve.error.max() <= 1e-6
    ever = COUNTER.first_passage("x >= 10")
    assert [ever, ever.mean_time] == pytest.approx([1, 5])


def test_a_condition_that_holds_at_the_start():
    assert COUNTER.first_passage("x == 0", [0, 1]).values.tolist() == [1, 1]
    assert COUNTER.first_passage("x == 0").mean_time == 0
    assert COUNTER.first_passage("x == 3", before="x == 0") == 0


def test_extinction_where_the_rest_grow_for_ever():
    ever = BRANCHING.first_passage("x == 0")
    assert [ever, ever.mean_time] == pytest.approx([0.5, math.log(2)], rel=1e-6)
    by_three = BRANCHING.first_passage("x == 0", [3])
    assert by_three[0] == pytest.approx((math.e**3 - 1) / (2 * math.e**3 - 1), abs=1e-6)


def test_the_gamblers_ruin():
    assert BRANCHING.first_passage("x == 0", before="x >= 5") == pytest.approx(15 / 31)
    assert BRANCHING.first_passage("x == 0", [99], before="x >= 5")[0] == pytest.approx(15 / 31)
    rare = BRANCHING.set(x=200).first_passage("x == 0", before="x >= 9000")
    assert float(rare) == pytest.approx(2.0**-200, rel=1e-6, abs=0)


def test_a_rare_event_has_its_true_mean_time():
    counts = np.arange(100)
    exact = (stats.poisson.cdf(counts, 10) / (10 * stats.poisson.pmf(counts, 10))).sum()
    model = rxnlang.parse("x -> x+1 @ 10; x -> x-1 @ x; y -> y+1 @ 1; y -> y-1 @ y")
    found = model.first_passage("x >= 100")
    assert [found, found.mean_time] == pytest.approx([1, exact], rel=1e-6)


def test_times_too_long_for_a_float_and_conditions_never_met():
    model = rxnlang.parse("x -> x+2 @ 10; x -> x-2 @ x")
    far, never = model.first_passage("x >= 2000"), model.first_passage("x == 3")
    assert [far, far.mean_time] == pytest.approx([1, math.inf])
    assert never == 0
    assert np.isnan(never.mean_time)


@pytest.mark.parametrize(
    ("text", "condition"),
    [
        ("species x = 3000; x -> x+1 @ 2*x; x -> x-1 @ x + x^2/3000", "x == 0"),
        ("x -> x+1 @ 10; x -> x-1 @ x", "x == 1e9"),
    ],
)
def test_what_is_certain_is_so_however_long_it_takes(text, condition):
    found = rxnlang.parse(text).first_passage(condition)
    assert [found, found.mean_time] == pytest.approx([1, math.inf])


def test_two_ends_that_are_both_out_of_reach_are_not_weighed():
    herd = rxnlang.parse("species x = 3000; x -> x+1 @ 2*x; x -> x-1 @ x + x^2/3000")
    with pytest.raises(rxnlang.UnsupportedError, match="too long"):
        herd.first_passage("x >= 20000")


def test_the_few_paths_that_pass_a_threshold_decide_the_mean_time():
    counts = np.arange(1, 3000.0)
    births = 6 * counts * counts**8 / (counts**8 + 60.0**8) + 0.5 * counts
    deaths = counts + counts**2 / 50
    exact = (np.cumprod(np.append(1, births[:-1] / deaths[:-1])) / deaths).sum()
    text = "species x = 1; x -> x+1 @ 6*x*hill(x, 60, 8) + 0.5*x; x -> x-1 @ x + x^2/50"
    assert exact > 1e9
    assert rxnlang.parse(text).first_passage("x == 0").mean_time == pytest.approx(exact, rel=1e-5)


def test_paths_that_run_away_may_meet_the_condition_far_ahead():
    found = BRANCHING.first_passage("x == 0 or x == 200001")
    assert found == pytest.approx(1)
    assert found.mean_time == pytest.approx((math.log(2 * 100_000) + np.euler_gamma) / 2, rel=1e-4)
    assert rxnlang.parse("x -> x+2 @ 1").first_passage("x == 5") == 0


@pytest.mark.parametrize("more", ["x -> x-1 @ x", "x -> x - (x) @ 1e-9*(x >= 1e4)"])
def test_paths_that_may_come_back_from_any_distance_are_refused(more, monkeypatch):
    monkeypatch.setattr("rxnlang.solvers.first_passage.eventual._TRIAL_STATES", 1e5)
    model = rxnlang.parse(f"{BRANCHING}\n{more}")
    with pytest.raises(rxnlang.UnsupportedError, match="has not settled"):
        model.first_passage("x == 0")
    assert 0.49 < model.first_passage("x == 0", before="x > 20") < 1


def test_an_equality_that_is_crossed_counts_as_met():
    model = rxnlang.parse("var v = 0; v' = 1; x -> x+1 @ 1")
    found = model.first_passage("v*v == 2", [3], before="x > 0", runs=4000, seed=1)
    assert abs(found - math.exp(-math.sqrt(2))) < 4.5 * found.error


def test_runs_that_never_meet_a_condition_leave_it_in_doubt():
    found = COUNTER.first_passage("x >= 12", [1], runs=100, seed=1)
    assert (found.item(), found.error.item()) == pytest.approx((0, 0.01))


def test_a_burst_can_jump_over_a_condition():
    model = rxnlang.parse("p -> p + geometric(20) @ 1")
    assert model.first_passage("p >= 100").mean_time == pytest.approx(6)
    assert model.first_passage("p == 100", before="p > 100") == pytest.approx(1 / 21)


def test_events_and_conditions_on_time():
    model = rxnlang.parse("x -> x+1 @ 1; at 1: x = 2*x")
    assert model.first_passage("x >= 4", [1])[0] == pytest.approx(stats.poisson.sf(1, 1), abs=1e-6)
    late = COUNTER.first_passage("x >= 3 and t > 2", [1, 2.5])
    np.testing.assert_allclose(late, [0, stats.poisson.sf(2, 5)], atol=1e-6)
    with pytest.raises(rxnlang.UnsupportedError, match="Give the times"):
        model.first_passage("x >= 4")


@pytest.mark.parametrize("options", [{}, {"runs": 10, "seed": 1}], ids=["exact", "sampled"])
def test_a_condition_is_tested_before_and_after_the_events_of_an_instant_but_not_between(options):
    model = rxnlang.parse("species x; x -> x-1 @ x; at 1: x = 5; at 1: x = 0")
    assert model.first_passage("x == 5", [2], **options).item() == 0
    model = rxnlang.parse("species x; at 1: x = 5")
    assert model.first_passage("x == 0 and t >= 1", [2], **options).item() == 1


def test_an_event_may_come_after_every_path_has_ended():
    model = rxnlang.parse("species x = 1; param k = 1; x -> x-1 @ k*x; at 1: let a = 2, k = a")
    assert model.first_passage("x == 1", [2]).item() == 1


@pytest.mark.parametrize("times", [None, [10]])
def test_too_many_states_before_the_condition_are_refused(times):
    genes = rxnlang.parse("species x[1..6]; 0 <-> x[i] @ 40, x[i] for i in 1..6")
    with pytest.raises(rxnlang.UnsupportedError, match="max_memory"):
        genes.first_passage("x[1] >= 70", times, max_memory=3e7)


def test_states_beyond_the_condition_do_not_count():
    counters = rxnlang.parse("species x[1..3]; 0 -> x[i] @ 1000 for i in 1..3")
    found = counters.first_passage("sum(x) >= 80", [0.03, 100])
    np.testing.assert_allclose(found, [stats.poisson.sf(79, 90), 1], atol=1e-6)


def test_an_option_of_sampling_asks_for_runs():
    with pytest.raises(TypeError, match=r"without runs=.*'seed'"):
        rxnlang.parse("x -> x+1 @ 1").first_passage("x == 1", [2], seed=1)


def test_sampled_paths_agree():
    text = "species S = 99, I = 1, R; S + I -> 2 I @ 0.03*S*I; I -> R @ I"
    model, options = rxnlang.parse(text), {"before": "R >= 10"}
    exact = model.first_passage("I == 0", **options)
    sampled = model.first_passage("I == 0", runs=20_000, seed=1, **options)
    assert abs(sampled - exact) < 4.5 * sampled.error < 0.02
    assert abs(sampled.mean_time - exact.mean_time) < 4.5 * sampled.mean_time_error < 0.05
    curves = [
        model.first_passage("I == 0", [0.2, 1], **options, **more)
        for more in ({}, {"runs": 20_000, "seed": 2})
    ]
    assert (np.abs(curves[0].values - curves[1].values) < 4.5 * curves[1].error.values).all()


def test_sampled_paths_that_never_end_are_refused(monkeypatch):
    monkeypatch.setattr("rxnlang.solvers.first_passage.sampled._MOST_FIRINGS", 1e6)
    with pytest.raises(rxnlang.UnsupportedError, match="still going"):
        rxnlang.parse("species x = 1; x -> x+1 @ x").first_passage("x == 0", runs=10, seed=1)
