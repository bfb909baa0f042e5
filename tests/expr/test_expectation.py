"""Means of functions of draws, against sums and integrals by SciPy."""

import numpy as np
import pytest
from scipy import integrate, stats

from rxnlang import UnsupportedError
from rxnlang.expr.expectation import covariance, expectation
from rxnlang.expr.nodes import walk
from rxnlang.expr.operations import evaluate
from rxnlang.language import parse

COUNTS = np.arange(20_000)
VALUES = {"x": 7.0, "k": 2.5}


def formula(text):
    return parse(f"species x, y; param k; at 1: y = {text}").events[0].assignments[0].value


def summed(function, peer):
    weights = peer.pmf(COUNTS)
    return function(COUNTS[weights > 0].astype(float)) @ weights[weights > 0]


def rounded(peer):
    """The mean of a positive variable rounded, as the sum of its tails."""
    return peer.sf(COUNTS + 0.5).sum()


def geometric(mean):
    return stats.nbinom(1, 1 / (1 + mean))


MEANS = {
    "poisson(2)^2": 6,
    "min(poisson(3), 5)": summed(lambda n: np.minimum(n, 5), stats.poisson(3)),
    "min(poisson(k), 5)": summed(lambda n: np.minimum(n, 5), stats.poisson(2.5)),
    "min(poisson(x), 5.5)": summed(lambda n: np.minimum(n, 5.5), stats.poisson(7)),
    "min(poisson(3), x)": summed(lambda n: np.minimum(n, 7), stats.poisson(3)),
    "min(poisson(1e4*x), 200)": 200,
    "max(1, min(negative_binomial(x, k), 9))": summed(
        lambda n: np.clip(n, 1, 9), stats.nbinom(2.5, 2.5 / 9.5)
    ),
    "abs(geometric(x) - 3)^3": summed(lambda n: np.abs(n - 3) ** 3, geometric(7)),
    "min(geometric(k), x)": summed(lambda n: np.minimum(n, 7), geometric(2.5)),
    "geometric(k) > x": geometric(2.5).sf(7),
    "x <= geometric(k)": geometric(2.5).sf(6),
    "x >= geometric(k)": geometric(2.5).cdf(7),
    "poisson(x) == 4": stats.poisson(7).pmf(4),
    "if(binomial(x, 0.9) > 5, x, k)": 2.5 + 4.5 * stats.binom(7, 0.9).sf(5),
    "min(binomial(x, 1), 3)": 3,
    "max(0, x - binomial(x, 0.25))": 5.25,
    "sqrt(x + binomial(4, x/10))": summed(lambda n: np.sqrt(7 + n), stats.binom(4, 0.7)),
    "if(uniform(0, 1) < x/10, 3, 1)": 2.4,
    "min(exponential(k), x)": 2.5 * (1 - np.exp(-7 / 2.5)),
    "x/(1 + poisson(k))": 7 * (1 - np.exp(-2.5)) / 2.5,
    "exp(poisson(k))": np.exp(2.5 * (np.e - 1)),
    "1.2^geometric(4)": 5,
    "round(poisson(x))": 7,
    "round(gamma(2, 3))": rounded(stats.gamma(2, scale=3)),
    "binomial(round(gamma(0.1, k)), x/10)": 0.7 * rounded(stats.gamma(0.1, scale=2.5)),
    "max(0, round(normal(k, 30)))": rounded(stats.norm(2.5, 30)),
    "floor(exponential(k))": 1 / np.expm1(0.4),
    "round(normal(1e4, 2e3))": 1e4,
    "exp(normal(k, 3))": np.exp(7),
    "log(1 - uniform(0, 1))": -1,
    "1/gamma(3, k)": 0.2,
    "abs(normal(0, 1) - k) < 1e-4": stats.norm.sf(2.4999) - stats.norm.sf(2.5001),
    "exp(-(1e3*(normal(0, 1) - 0.3))^2)": np.exp(-0.09 / 2.000001) / np.sqrt(2e6 + 1),
    "max(normal(0, 1), normal(0, 1))": 1 / np.sqrt(np.pi),
    "min(poisson(gamma(2, k)), 5)": summed(lambda n: np.minimum(n, 5), stats.nbinom(2, 1 / 3.5)),
    "round(beta(2, 5)) + round(beta(2, 5))*round(beta(2, 5))": 7 / 64 + (7 / 64) ** 2,
    "sqrt(lognormal(1, 0.5) + poisson(1))": summed(
        np.vectorize(
            lambda n: integrate.quad(
                lambda z: np.sqrt(n + np.exp(1 + z / 2)) * np.exp(-z * z / 2), -12, 12
            )[0]
        ),
        stats.poisson(1),
    )
    / np.sqrt(2 * np.pi),
}


@pytest.mark.parametrize("text", MEANS)
def test_means(text):
    mean = expectation(formula(text), fixed=["k"])
    assert evaluate(mean, VALUES) == pytest.approx(MEANS[text], rel=2e-7)
    assert all(arg.value == "k" for node in walk([mean]) if node.op == "mean" for arg in node.args)


def test_a_real_number_of_trials_lies_between_its_neighbours():
    means = evaluate(expectation(formula("binomial(x, 0.9) > 2")), {"x": np.array([3, 3.25, 4])})
    low, high = stats.binom([3, 4], 0.9).sf(2)
    np.testing.assert_allclose(means, [low, 0.75 * low + 0.25 * high, high])


def test_a_variance_is_accurate_far_from_zero():
    amount = formula("round(normal(1e5, k))")
    variance = evaluate(covariance(amount, amount, fixed=["k"]), VALUES)
    assert variance == pytest.approx(2.5**2 + 1 / 12, rel=1e-7)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("round(x*beta(9, 9))", r"beta\(\) has no formula, and depends on x"),
        ("min(poisson(x), k)", "depends on x"),
        ("exp(x*poisson(3))", "depends on x"),
        ("2^geometric(k)", "no finite mean"),
        ("1/poisson(k)", "no finite mean"),
        ("1/uniform(0, 1)", "no finite mean"),
        ("1/(1 - uniform(0, 1))", "no finite mean"),
        ("1/normal(0.3, 1)", "no finite mean"),
        ("exp(exponential(1))", "no finite mean"),
        ("sqrt(normal(1, 1))", "no finite mean"),
        ("sqrt(poisson(-k))", "no finite mean"),
        ("sqrt(poisson(1e15))", "too many terms"),
    ],
)
def test_what_has_no_mean_is_refused(text, cause):
    with pytest.raises(UnsupportedError, match=cause):
        evaluate(expectation(formula(text), fixed=["k"]), VALUES)
