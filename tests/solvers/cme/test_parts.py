import numpy as np
import pytest
from scipy import stats

from rxnlang.numerics.ctmc.gth import Envelope
from rxnlang.solvers.cme.space.pmfs import CountDistributions


@pytest.mark.parametrize("size", [2, 7, 8, 9, 40, 203])
def test_elimination_matches_dense_algebra(size):
    random = np.random.default_rng(size)
    rates = random.random((size, size)) * (random.random((size, size)) < 3 / size)
    rates += np.roll(np.eye(size), 1, axis=1)
    np.fill_diagonal(rates, 0)
    sources, targets = np.nonzero(rates)
    envelope = Envelope(size, sources.astype(np.int32), targets.astype(np.int32))
    matrix = np.diag(rates.sum(axis=1)) - rates
    kill, supply = random.random((2, size))
    times = envelope.factor(rates[sources, targets], kill).solve(supply)
    np.testing.assert_allclose(times @ (matrix + np.diag(kill)), supply, atol=1e-12)
    singular = envelope.factor(rates[sources, targets])
    np.testing.assert_allclose(singular.stationary() @ matrix, 0, atol=1e-14)
    balanced = supply - supply.mean()
    np.testing.assert_allclose(singular.solve(balanced) @ matrix, balanced, atol=1e-11)


@pytest.mark.parametrize(
    ("name", "arguments", "law"),
    [
        ("poisson", [0], stats.poisson(0)),
        ("poisson", [1e-9], stats.poisson(1e-9)),
        ("poisson", [700], stats.poisson(700)),
        ("geometric", [50], stats.nbinom(1, 1 / 51)),
        ("negative_binomial", [30, 0.2], stats.nbinom(0.2, 0.2 / 30.2)),
        ("negative_binomial", [300, 40], stats.nbinom(40, 40 / 340)),
        ("binomial", [5000, 0.7], stats.binom(5000, 0.7)),
        ("binomial", [3, 0.5], stats.binom(3, 0.5)),
        ("binomial", [9, 1], stats.binom(9, 1)),
        ("binomial", [0, 0.3], stats.binom(0, 0.3)),
    ],
)
def test_a_draw_lists_all_but_a_negligible_tail(name, arguments, law):
    values, chances = CountDistributions(name, np.array(arguments, float)[:, None], None).table()
    np.testing.assert_allclose(chances, law.pmf(values), rtol=1e-9)
    assert law.cdf(values.min() - 1) + law.sf(values.max()) < 1e-16
