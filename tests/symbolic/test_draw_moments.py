import numpy as np
import pytest
from scipy import stats

from rxnlang import UnsupportedError
from rxnlang.equations.draw_moments import (
    covariance,
    event_outcomes,
    expectation,
    joint_moment,
    reaction_amounts,
)
from rxnlang.expr.operations import evaluate
from rxnlang.language import parse

LAWS = {
    "geometric(4)": stats.nbinom(1, 0.2),
    "poisson(2.5)": stats.poisson(2.5),
    "negative_binomial(6, 2)": stats.nbinom(2, 0.25),
    "binomial(7, 0.3)": stats.binom(7, 0.3),
    "uniform(1, 4)": stats.uniform(1, 3),
    "exponential(2)": stats.expon(scale=2),
    "beta(2, 5)": stats.beta(2, 5),
    "normal(1, 2)": stats.norm(1, 2),
    "lognormal(0.3, 0.5)": stats.lognorm(0.5, scale=np.exp(0.3)),
    "gamma(3, 2)": stats.gamma(3, scale=2),
    "poisson(gamma(2, 3))": stats.nbinom(2, 0.25),
    "binomial(9, beta(2, 5))": stats.betabinom(9, 2, 5),
    "1 + geometric(4)": stats.geom(0.2),
}


def outcomes(assignments):
    network = parse(f"species x, y; param k = 1, twice = 2*k; at 1: {assignments}")
    return event_outcomes(network, network.events[0])


@pytest.mark.parametrize("text", LAWS)
def test_raw_moments_match_scipy(text):
    amount = outcomes(f"k = {text}")["k"]
    for order in range(1, 6):
        ours = evaluate(joint_moment([amount] * order), {})
        assert ours == pytest.approx(LAWS[text].moment(order), rel=1e-7)


def test_later_assignments_see_earlier_draws():
    after = outcomes("let f = beta(2, 2), x = binomial(x, f), y = 10 - x")
    assert set(after) == {"x", "y"}
    variance = stats.betabinom(10, 2, 2).var()
    assert evaluate(covariance(after["x"], after["y"]), {"x": 10.0}) == pytest.approx(-variance)


def test_derived_parameters_follow_within_an_event():
    assert evaluate(outcomes("k = 5, x = twice")["x"], {"k": 1.0}) == 10


def test_draws_written_alike_are_independent():
    network = parse("x, y -> x + poisson(3), y + poisson(3) @ 1")
    amounts = reaction_amounts(network, network.reactions[0])
    assert evaluate(joint_moment(amounts.values()), {}) == 9


def test_variance_is_accurate_at_a_large_mean():
    amount = outcomes("x = binomial(x, 0.5)")["x"]
    assert evaluate(covariance(amount, amount), {"x": 1e15 + 1}) == (1e15 + 1) / 4


def test_a_function_of_a_draw_is_refused():
    with pytest.raises(UnsupportedError, match="geometric"):
        expectation(outcomes("x = min(geometric(3), 5)")["x"])
