"""Elimination, aggregation and the classes of a chain."""

import numpy as np
import pytest
from scipy import linalg, stats

from rxnlang.numerics.ctmc.classes import communicating_classes
from rxnlang.numerics.ctmc.graphs import Graph
from rxnlang.numerics.ctmc.gth import Envelope
from rxnlang.numerics.ctmc.multilevel import aggregate
from tests.support.chains import lattice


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


def poisson_product(states, means):
    probabilities = stats.poisson.pmf(states, means).prod(axis=1)
    return probabilities / probabilities.sum()


def test_elimination_keeps_the_digits_of_the_farthest_tail():
    states, sources, targets, rates = lattice((120, 30), (2, 5))
    found = Envelope(len(states), sources, targets, states).factor(rates).stationary()
    assert found.min() < 1e-170
    np.testing.assert_allclose(found, poisson_product(states, (2, 5)), rtol=1e-11)


def test_aggregation_matches_the_dense_null_vector():
    states, sources, targets, rates = lattice((30, 30), (9, 12))
    rates *= np.random.default_rng(1).uniform(0.5, 2, rates.size)
    graph = Graph.of(len(states), sources, targets, rates)
    found, error = aggregate(graph, np.ones(len(states)), 1e-8, False)
    matrix = np.zeros((len(states), len(states)))
    matrix[targets, sources] = rates
    matrix -= np.diag(matrix.sum(axis=0))
    matrix[0] = 1
    assert np.abs(found - linalg.solve(matrix, np.eye(len(states))[0])).sum() <= error < 1e-8


def test_aggregation_settles_the_tails_when_asked():
    states, sources, targets, rates = lattice((24, 24, 24), (2, 4, 6))
    graph, work = Graph.of(len(states), sources, targets, rates), []
    found, error = aggregate(graph, np.ones(len(states)), 1e-7, True, work.append)
    assert error < 1e-7
    np.testing.assert_allclose(found, poisson_product(states, (2, 4, 6)), rtol=1e-2)
    assert sum(work) > sources.size


@pytest.mark.parametrize("seed", range(5))
def test_classes_match_dense_reachability(seed):
    links = np.random.default_rng(seed).random((30, 30)) < 0.04
    leaks = np.arange(30) == 7
    sources, targets = (ends.astype(np.int32) for ends in np.nonzero(links))
    labels, closed = communicating_classes(30, sources, targets, leaks)
    reaches = np.linalg.matrix_power(links + np.eye(30), 30) > 0
    np.testing.assert_array_equal(labels[:, None] == labels, reaches & reaches.T)
    np.testing.assert_array_equal(closed, (reaches <= reaches.T).all(axis=1) & ~reaches[:, 7])
    assert (labels[targets] <= labels[sources]).all()
