import pickle

import numpy as np
import pytest
from scipy import stats

import rxnlang
from tests.support.distributions import assert_counts_follow

MODEL = rxnlang.parse(
    "x -> x+1 @ 3; y -> y+1 @ 5; observe total = x + y; observe gap = x - y; observe tenth = x/10"
)


@pytest.fixture(scope="module")
def result():
    return MODEL.cme([1, 2])


def test_a_joint_marginal_is_indexed_by_count(result):
    joint = result.marginal("y", "x")
    assert joint.dims == ("time", "y", "x")
    exact = stats.poisson.pmf(2, 6) * stats.poisson.pmf(7, 10)
    assert joint.sel(time=2, x=2, y=7) == pytest.approx(exact, abs=1e-7)
    assert joint[1, 7, 2] == joint.sel(time=2, x=2, y=7)


def test_observables(result):
    last = result.at(2)
    assert last.marginal("total").sel(total=16) == pytest.approx(
        stats.poisson.pmf(16, 16), abs=1e-6
    )
    assert last.marginal("gap").sel(gap=-3) == pytest.approx(stats.skellam.pmf(-3, 6, 10), abs=1e-6)
    assert last.marginal("tenth").sel(tenth=0.4) == pytest.approx(stats.poisson.pmf(4, 6), abs=1e-6)
    assert last.cov("total", "gap") == pytest.approx(-4, abs=1e-3)


def test_samples(result):
    cells = result.sample(20_000, seed=1)
    assert cells["x"].dims == ("run", "time")
    assert (cells["total"] == cells["x"] + cells["y"]).all()
    assert_counts_follow(cells["x"].sel(time=2), stats.poisson(6))
    assert cells.equals(result.sample(20_000, seed=1))


def test_to_xarray_holds_no_joint_table(result):
    data = pickle.loads(pickle.dumps(result)).to_xarray()
    assert data["P_x"].dims == ("time", "x")
    assert max(variable.ndim for variable in data.values()) == 2
    np.testing.assert_allclose(data["mean"].sel(species="y"), [5, 10], rtol=1e-5)
    assert "L1 error at most" in repr(result)


def test_mistakes(result):
    with pytest.raises(ValueError, match="Did you mean 'total'"):
        result.marginal("totl")
    with pytest.raises(ValueError, match="nearest is 2"):
        result.at(1.7)
    with pytest.raises(ValueError, match="start has the species x, y"):
        rxnlang.parse("x -> x+1 @ 1").cme(1, start=result)
