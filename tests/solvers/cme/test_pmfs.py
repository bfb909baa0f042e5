import numpy as np
import pytest
from scipy import stats

from rxnlang.solvers.cme.space.pmfs import CountDistributions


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
