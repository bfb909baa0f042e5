"""The resolvent, and the Krylov steps that are built on it."""

import numpy as np
import pytest
from scipy import linalg, stats

from rxnlang.numerics.ctmc.krylov import IMPLICIT_STEPS, krylov_step
from rxnlang.numerics.ctmc.resolvent import Resolvent
from tests.support.chains import dense, lattice, pattern_from, random_chain


@pytest.mark.parametrize("blocked", [-1, 1])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_resolvent_step_is_implicit_euler(blocked, is_sparse):
    pattern, rates, start = random_chain(50, 5, blocked=blocked, decades=4)
    resolvent = Resolvent(pattern)
    resolvent.is_sparse = is_sparse
    resolvent.factor(4.0, rates)
    after, flows = resolvent.step(start)
    np.testing.assert_allclose(after, linalg.solve(np.eye(52) - dense(pattern, rates) / 4, start))
    np.testing.assert_allclose(np.bincount(pattern.sinks, flows), after[-2:])


def take(pattern, rates, start, durations, allowed, **options):
    resolvent, shift = Resolvent(pattern), IMPLICIT_STEPS / durations[-1]
    resolvent.factor(shift, rates)
    return krylov_step(resolvent, start, shift * np.array(durations), allowed, **options)


@pytest.mark.parametrize(("size", "decades"), [(5, 0), (150, 0), (150, 5)])
@pytest.mark.parametrize("allowed", [1e-5, 1e-9])
def test_every_output_is_within_the_error(size, decades, allowed):
    pattern, rates, start = random_chain(size, size, decades=decades)
    durations = [0.5, 1, 4, 10]
    step = take(pattern, rates, start, durations, allowed)
    exact = [linalg.expm(dense(pattern, rates) * duration) @ start for duration in durations]
    assert np.abs(step.vectors - exact).sum(axis=1).max() <= 2 * step.error <= 3 * allowed
    assert step.vectors.min() >= 0


def test_no_ripples_are_left_where_the_chain_has_been():
    states, sources, targets, rates = lattice((6000,), (5000,))
    step = take(pattern_from(6000, sources, targets), rates, np.eye(1, 6002)[0], [9], 1e-6)
    exact = stats.poisson.pmf(states[:, 0], 5000 * (1 - np.exp(-9)))
    assert np.abs(step.vectors[0, :-2] - exact).sum() < 2e-6
    assert not step.vectors[0, :4000].any()


def test_it_goes_on_until_the_result_is_good():
    chain, sizes = random_chain(150, 1), []
    rough = take(*chain, [10], 1e-3)
    fine = take(*chain, [10], 1e-3, on_vector=sizes.append, is_good=lambda _: len(sizes) > 30)
    assert len(sizes) == 32
    assert fine.error < rough.error


def test_a_peak_that_travels_far_stalls_the_basis():
    counts = np.arange(20_000)
    pattern = pattern_from(counts.size, counts, counts + 1)
    assert take(pattern, np.ones(counts.size), np.eye(1, 20_002)[0], [15_000], 1e-6) is None
