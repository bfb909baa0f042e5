"""Both methods for rates that vary, against SciPy's integration of the dense equations."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from rxnlang.numerics.ctmc.extrapolation import SUBSTEP_ENDS, extrapolated_step
from rxnlang.numerics.ctmc.resolvent import Resolvent
from rxnlang.numerics.ctmc.time_varying import NODES, PolynomialStep, VaryingRates
from rxnlang.numerics.ctmc.uniformization import Uniformization
from tests.support.chains import dense, random_chain

SIZE = 20


def table(time):
    """Each state's rates follow a course of their own."""
    return 1.5 + np.sin(2 * time + np.arange(SIZE)) * np.exp(-time * np.arange(SIZE) / SIZE)


def exact(pattern, rates, start, times):
    def generator(time, _):
        return dense(pattern, rates * table(time)[pattern.sources])

    options = {"t_eval": times, "jac": generator, "rtol": 1e-12, "atol": 1e-14}
    return solve_ivp(
        lambda t, p: generator(t, p) @ p, (0, times[-1]), start, "LSODA", **options
    ).y.T


def by_polynomials(pattern, rates, start, times):
    shares = rates / pattern.rates_out(rates)[pattern.sources]

    def weigh(row):
        return shares * row[pattern.sources]

    tables = np.array([table(time) for time in times[-1] * NODES]) * pattern.rates_out(rates)
    stepper, varying = Uniformization(pattern, rates), VaryingRates(weigh, weigh)
    return PolynomialStep(stepper, varying, tables, times[-1], 1e-11).take(start, times)


def by_extrapolation(pattern, rates, start, times):
    courses = (rates * table(time)[pattern.sources] for time in times[-1] * SUBSTEP_ENDS)
    return extrapolated_step(Resolvent(pattern), courses, start, times[-1])


@pytest.mark.parametrize(
    ("method", "times"), [(by_polynomials, [0.05, 0.17, 0.3]), (by_extrapolation, [0.05])]
)
@pytest.mark.parametrize("blocked", [-1, 0])
def test_a_step_is_within_its_estimate(method, times, blocked):
    problem = *random_chain(SIZE, 2, blocked=blocked), np.array(times)
    step = method(*problem)
    errors = np.abs(step.vectors - exact(*problem)).sum(axis=1)
    assert errors.max() <= step.error + step.rounding + 1e-11
    assert step.error < 1e-8


@pytest.mark.parametrize("method", [by_polynomials, by_extrapolation])
def test_the_estimate_falls_with_the_order_given(method):
    pattern, rates, start = random_chain(SIZE, 3)
    # An implicit method shows its order only in steps that are short beside the waits.
    long, short = (method(pattern, rates / 10, start, np.array([step])) for step in (1.0, 0.5))
    assert short.error > short.rounding
    assert np.log2(long.error / short.error) == pytest.approx(long.order, abs=1.5)


def test_extrapolation_is_stable_however_stiff():
    pattern, rates, start = random_chain(SIZE, 4)
    rates = rates * np.where(pattern.targets < SIZE, 1e9, 1.0)
    step = by_extrapolation(pattern, rates, start, np.array([0.05]))
    truth = exact(pattern, rates / np.where(pattern.targets < SIZE, 1e3, 1.0), start, [0.05])
    np.testing.assert_allclose(step.vectors, truth, atol=1e-5)
