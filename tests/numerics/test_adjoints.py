"""The log-space kernels against dense linear algebra, and their adjoints against differences."""

import numpy as np
import pytest
from scipy import linalg, special, stats

from rxnlang.numerics.ctmc.adjoint_limit import AdjointLimit
from rxnlang.numerics.ctmc.adjoint_uniformization import AdjointUniformization
from rxnlang.numerics.ctmc.log_sums import log_of, log_sums
from rxnlang.numerics.ctmc.magnus import NODES, half_step_rates


def dense(sources, targets, rates, passing):
    """The generator among the real states, with those that take no time folded in."""
    flows = np.zeros((passing.size, passing.size))
    np.add.at(flows, (sources, targets), rates)
    real = ~passing
    through = np.linalg.inv(np.eye(passing.sum()) - flows[passing][:, passing])
    flows = flows[real][:, real] + flows[real][:, passing] @ through @ flows[passing][:, real]
    return flows - np.diag(flows.sum(axis=1))


def random_chain(seed, with_passing):
    """A ring of 8 with chords and repeated transitions, and 3 passing states in a row."""
    random = np.random.default_rng(seed)
    sources = np.append(range(8), random.integers(0, 8, 12))
    targets = np.append(np.roll(range(8), 1), random.integers(0, 8, 12))
    rates = random.lognormal(size=20)
    if not with_passing:
        return sources, targets, rates, np.zeros(8, bool)
    sources = np.append(sources, [2, 5, 8, 8, 9, 9, 10])
    targets = np.append(targets, [8, 9, 9, 0, 10, 3, 7])
    return sources, targets, np.append(rates, [2, 1, 0.7, 0.3, 0.4, 0.6, 1]), np.arange(11) > 7


def differences(function, point):
    steps = 1e-6 * np.eye(point.size)
    return np.array([function(point + step) - function(point - step) for step in steps]) / 2e-6


def weighted(logs, weights):
    return logs[weights > 0] @ weights[weights > 0]


def test_log_sums_hold_what_a_float_cannot():
    terms = np.array([-2000.0, 3.0, -2001.0, -np.inf])
    logs, shares = log_sums(np.array([0, 1, 0, 2]), terms, 4)
    assert logs == pytest.approx([special.logsumexp(terms[[0, 2]]), 3, -np.inf, -np.inf])
    assert shares == pytest.approx([special.expit(1), 1, special.expit(-1), 0])


@pytest.mark.parametrize("in_logs", [False, True])
@pytest.mark.parametrize("with_passing", [False, True])
@pytest.mark.parametrize("duration", [0.4, 700])
def test_uniformization_and_its_adjoint(in_logs, with_passing, duration):
    sources, targets, rates, passing = random_chain(1, with_passing)
    start, weights = np.random.default_rng(2).random((2, passing.size)) * ~passing
    scales = np.linspace(-1, 1, rates.size) if in_logs else None
    given = rates * np.exp(-scales) if in_logs else rates
    method = AdjointUniformization(sources, targets, passing)

    def advance(logs, own):
        return method.advance(logs, own, duration, 40.0, scales)

    logs, pullback = advance(log_of(start), given)
    exact = start[~passing] @ linalg.expm(duration * dense(sources, targets, rates, passing))
    assert np.exp(logs[~passing]) == pytest.approx(exact, rel=1e-9)
    assert (logs[passing] == -np.inf).all()
    by_start, by_rates = pullback(weights)
    expected = differences(lambda x: weighted(advance(log_of(start), x)[0], weights), given)
    assert by_rates == pytest.approx(expected, rel=1e-4, abs=1e-5)
    expected = differences(
        lambda x: weighted(advance(log_of(start) + x, given)[0], weights), 0 * start
    )
    assert by_start == pytest.approx(expected, abs=1e-5)


def test_uniformization_keeps_the_far_tail_of_a_poisson_process():
    counts = np.arange(600)
    method = AdjointUniformization(counts, counts + 1, np.zeros(601, bool))
    start = log_of(np.eye(601)[0])
    logs, pullback = method.advance(start, np.full(600, 2.0), 1.0, 3200.0, np.zeros(600))
    assert logs[:-1] == pytest.approx(stats.poisson.logpmf(counts, 2), rel=1e-12)
    assert pullback(np.eye(601)[500])[1].sum() == pytest.approx(500 / 2 - 1)


def limit_of(sources, targets, passing, start, sinks=0):
    states = np.arange(passing.size - sinks)[:, None]
    used = np.ones(sources.size, bool)
    return AdjointLimit(states, passing, (sources, targets), used, np.flatnonzero(start))


# States 0 to 2 lead to the classes {3, 4}, {5} and {6, 7}; nothing leads to 8.
MIXTURE = (
    np.array([0, 1, 1, 2, 0, 1, 2, 2, 3, 4, 6, 7, 8]),
    np.array([1, 0, 2, 0, 3, 5, 6, 4, 4, 3, 7, 6, 0]),
    np.random.default_rng(3).lognormal(size=13),
    np.zeros(9, bool),
)


@pytest.mark.parametrize("in_logs", [False, True])
@pytest.mark.parametrize(
    ("chain", "starts"),
    [
        (random_chain(4, False), [0]),
        (random_chain(5, True), [3]),
        (MIXTURE, [0, 2, 6]),
        (MIXTURE, [3, 5]),
    ],
)
def test_the_limit_and_its_adjoint(chain, starts, in_logs):
    sources, targets, rates, passing = chain
    start = np.bincount(starts, minlength=passing.size) / len(starts)
    scales = np.linspace(-1, 1, rates.size) if in_logs else None
    given = rates * np.exp(-scales) if in_logs else rates
    limit = limit_of(sources, targets, passing, start)
    logs, pullback = limit.solve(log_of(start), given, scales)
    exact = start[~passing] @ linalg.expm(1e3 * dense(sources, targets, rates, passing))
    assert np.exp(logs[~passing]) == pytest.approx(exact, rel=1e-9, abs=1e-15)
    weights = np.random.default_rng(6).random(passing.size) * (logs > -np.inf)

    def value(shift, own):
        return weighted(limit.solve(log_of(start) + shift, own, scales)[0], weights)

    by_start, by_rates = pullback(weights)
    assert by_rates == pytest.approx(differences(lambda x: value(0, x), given), abs=1e-6)
    assert by_start == pytest.approx(differences(lambda x: value(x, given), 0 * start), abs=1e-6)


@pytest.mark.parametrize("scales", [None, np.zeros(4000)])
def test_the_limit_keeps_the_far_tail_of_a_poisson_distribution(scales):
    counts, start = np.arange(2000), np.eye(1, 2001)[0]
    ends = np.append(counts, counts + 1), np.append(counts + 1, counts)
    rates = np.append(np.full(2000, 3.0), counts + 1)
    logs, _ = limit_of(*ends, np.zeros(2001, bool), start).solve(log_of(start), rates, scales)
    assert logs == pytest.approx(stats.poisson.logpmf(range(2001), 3), rel=1e-11)


def test_the_escape_from_a_gamblers_ruin():
    """From 1, with odds of 1 to 3 at each step, 1,000 is reached before 0 once in 3^1000/2."""
    counts, start = np.arange(1, 1000), np.eye(1, 1001, 1)[0]
    ends = np.tile(counts, 2), np.append(counts + 1, counts - 1)
    limit = limit_of(*ends, np.zeros(1001, bool), start, sinks=1)
    escaped = limit.escaped(log_of(start), np.repeat([1.0, 3.0], 999), None)
    assert escaped == pytest.approx([np.log(2) - 1000 * np.log(3)])


def test_magnus_steps_have_order_four():
    sources, targets, rates, passing = random_chain(7, False)

    def propagator(steps):
        result = np.eye(8)
        for step in range(steps):
            nodes = [rates * (2 + np.sin((step + x) / steps + np.arange(20))) for x in NODES]
            for half in half_step_rates(*nodes)[0]:
                result = result @ linalg.expm(dense(sources, targets, half, passing) / (2 * steps))
        return result

    coarse, fine = (np.abs(propagator(steps) - propagator(512)).max() for steps in (32, 64))
    assert coarse / fine == pytest.approx(16, rel=0.15)


def test_magnus_rates_are_never_negative_and_have_their_adjoint():
    nodes, weights = np.array([1, 0.01, 3, 1.2, 2, 0.02]), np.array([[1.0, 2, 3], [-1, 5, 0.5]])
    halves, pullback = half_step_rates(*nodes.reshape(2, 3))
    assert np.min(halves) == 0
    assert np.sum(halves, axis=0) == pytest.approx(nodes[:3] + nodes[3:])
    expected = differences(lambda x: np.sum(half_step_rates(*x.reshape(2, 3))[0] * weights), nodes)
    assert np.concatenate(pullback(*weights)) == pytest.approx(expected)
