import numpy as np
import pytest
from scipy import linalg, stats

from rxnlang.numerics.ctmc.poisson import poisson_weights
from rxnlang.numerics.ctmc.uniformization import Uniformization
from tests.support.chains import dense, pattern_from, random_chain


@pytest.mark.parametrize("mean", [0, 1e-9, 3, 700, 2e6])
@pytest.mark.parametrize("tail", [1e-3, 1e-8])
def test_poisson_weights_are_within_their_tail(mean, tail):
    first, weights = poisson_weights(mean, tail)
    exact = stats.poisson.pmf(first + np.arange(weights.size), mean)
    assert np.abs(weights - exact).sum() + 1 - exact.sum() <= tail


@pytest.mark.parametrize("size", [2, 8, 9, 70])
@pytest.mark.parametrize("blocked", [-1, 1])
def test_every_output_matches_the_matrix_exponential(size, blocked):
    pattern, rates, start = random_chain(size, size, blocked=blocked)
    durations = np.array([0, 0.01, 1, 1.1, 40])
    found = Uniformization(pattern, rates).advance(start, durations, 1e-13)
    exact = [linalg.expm(dense(pattern, rates) * duration) @ start for duration in durations]
    np.testing.assert_allclose(found.vectors, exact, rtol=1e-10, atol=1e-12)
    assert found.vectors.min() >= 0


def test_the_flows_through_the_exits_add_up_to_the_sinks():
    pattern, rates, start = random_chain(30, 1)
    (vector,), flows, _ = Uniformization(pattern, rates).advance(start, np.array([3.0]), 1e-13)
    np.testing.assert_allclose(np.bincount(pattern.sinks, flows.actual), vector[-2:], rtol=1e-10)
    assert (flows.ahead >= flows.actual).all()


def test_a_state_that_does_not_hold_hands_on_at_once():
    holding = np.array([True, False, False, True])
    pattern = pattern_from(4, [0, 1, 1, 2, 2, 3], [1, 2, 3, 3, 4, 0], holding=holding)
    stepper = Uniformization(pattern, np.array([2, 0.25, 0.75, 0.5, 0.5, 3]))
    (found,) = stepper.advance(np.eye(6)[0], np.array([1.5]), 1e-13).vectors
    direct = dense(pattern_from(4, [0, 0, 3], [3, 4, 0]), np.array([1.75, 0.25, 3]))
    np.testing.assert_allclose(found, linalg.expm(1.5 * direct)[:, 0], atol=1e-12)
