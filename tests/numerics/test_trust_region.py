import numpy as np
import pytest
from scipy import optimize

from rxnlang.numerics.trust_region import Iterate, maximise


def top_of(function, gradient, start, low, high):
    def measure(point, _):
        assert ((low <= point) & (point <= high)).all()
        return Iterate(point, function(point), gradient(point))

    return list(maximise(measure, start, low, high, None))[-1]


def test_a_curved_ridge():
    low, high = np.full(3, -5.0), np.full(3, 5.0)
    top = top_of(lambda x: -optimize.rosen(x), lambda x: -optimize.rosen_der(x), low, low, high)
    assert top.point == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("seed", range(30))
def test_narrow_hills_cut_by_bounds(seed):
    random = np.random.default_rng(seed)
    size = random.integers(1, 8)
    matrix = random.normal(size=(size, size)) * np.geomspace(0.3, 100, size)[:, None]
    target, (low, high) = (
        matrix @ random.normal(0, 3, size),
        np.sort(random.normal(0, 3, (2, size)), 0),
    )
    exact = optimize.lsq_linear(matrix, target, (low, high), method="bvls", tol=1e-14)
    top = top_of(
        lambda x: -np.sum((target - matrix @ x) ** 2) / 2,
        lambda x: (target - matrix @ x) @ matrix,
        low + 1e-12,
        low,
        high,
    )
    assert top.value == pytest.approx(-exact.cost, abs=1e-3)
