import numpy as np
import pytest
from scipy import stats

import rxnlang
from tests.support.master import distance

BIRTH_DEATH = rxnlang.parse("species m = 50; m -> m+1 @ 50; m -> m-1 @ 0.5*m")
BOX = {"m": (35, 134)}


def test_absorbing_bounds_show_what_is_lost():
    result = rxnlang.parse("x -> x+1 @ 10").cme([1], bounds={"x": (0, 9)}, boundary="absorb")
    assert result.error[0] == pytest.approx(0.54207, abs=1e-5)
    np.testing.assert_allclose(result.marginal("x")[0], stats.poisson.pmf(range(10), 10), atol=1e-7)


@pytest.mark.parametrize("times", [None, [1, 30], [1e7]])
def test_reflecting_bounds_keep_the_sum(times):
    result = BIRTH_DEATH.cme(times, bounds=BOX, boundary="reflect")
    last = result if times is None else result.at(times[-1])
    exact = stats.poisson.pmf(np.arange(35, 135), 100)
    np.testing.assert_allclose(last.marginal("m")[35:], exact / exact.sum(), atol=1e-6)
    assert 1e-4 < last.boundary_mass < 1e-3
    assert last.error >= distance(last.marginal("m"), stats.poisson(100))


def test_the_other_species_stay_automatic():
    model = rxnlang.parse("x -> x+1 @ 5; x -> x-1 @ x; y -> y+1 @ 70; y -> y-1 @ y")
    result = model.cme(bounds={"x": (0, 3)})
    assert result.support()[1][:, 0].max() == 3
    assert distance(result.marginal("y"), stats.poisson(70)) < 1e-6


def test_a_burst_past_the_bounds_is_lost():
    result = rxnlang.parse("x -> x + geometric(3) @ 1").cme([2], bounds={"x": (0, 0)})
    assert result.error[0] == pytest.approx(1 - np.exp(-1.5), abs=1e-6)


def test_generator():
    model = rxnlang.parse("species x = 1; x -> x+1 @ 3; x -> x-1 @ 2*x")
    matrix, states = model.generator({"x": (0, 2)})
    assert states.tolist() == [[0], [1], [2]]
    assert matrix.toarray().tolist() == [[-3, 2, 0], [3, -5, 4], [0, 3, -4]]
    assert model.generator({"x": (0, 2)}, boundary="absorb")[0][2, 2] == -7


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bounds": {"m": (60, 134)}}, ValueError, "starts at 50, outside"),
        ({"bounds": {"n": (0, 9)}}, ValueError, "not a species"),
        ({"bounds": {"m": (90, 10)}}, ValueError, "low <= high"),
        ({"bounds": {"m": "wide"}}, TypeError, r"\(low, high\)"),
        ({"bounds": [0, 100]}, TypeError, "bounds must be like"),
        ({"bounds": BOX, "boundary": "wrap"}, ValueError, "'reflect' or 'absorb'"),
        ({"bounds": BOX, "boundary": "absorb"}, ValueError, "no steady state"),
        ({"boundary": "reflect"}, ValueError, "give bounds"),
        ({"tol": 1e-20}, ValueError, "tol must be"),
        ({"start": "steady"}, ValueError, "'stationary'"),
        ({"start": {"m": 3}}, TypeError, "use set"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        BIRTH_DEATH.cme(**options)
