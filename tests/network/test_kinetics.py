"""A chemical form has the rate 0 without its reactants, even where its formula is not finite."""

import numpy as np
import pandas as pd
import pytest

import rxnlang
from rxnlang.expr.nodes import walk
from rxnlang.network.kinetics import propensity
from tests.support.distributions import assert_counts_follow

# Each has the rate 2*A while there is any A, so the survivors are binomial.
RATES = ["2*A^2/A", "2*A*A*(1/A)", "2*A*log(exp(1)*A/A)", "2*A^3*A^-2", "2*A*mm(A, K)"]
SURVIVES = np.exp(-2 * 0.7)


def decay(rate):
    return rxnlang.parse(f"param K = 1; species A = 2, B; A -> B @ {rate}").set(K=0)


@pytest.mark.parametrize("rate", RATES)
def test_exact_solvers(rate):
    expected = [(1 - SURVIVES) ** 2, 2 * SURVIVES * (1 - SURVIVES), SURVIVES**2]
    model = decay(rate)
    np.testing.assert_allclose(model.cme([0.7]).marginal("A")[0], expected, atol=1e-5)
    for method in ("direct", "first_reaction", "rejection", "tau_leap"):
        assert_counts_follow(model.simulate([0.7], 3000, seed=1, method=method)["A"], expected)


def test_a_rate_that_varies_in_time():
    model = decay("t*A^2/A")
    survives = np.exp(-0.5)
    assert model.cme([1]).mean("A").item() == pytest.approx(2 * survives, rel=1e-5)
    expected = [(1 - survives) ** 2, 2 * survives * (1 - survives), survives**2]
    assert_counts_follow(model.simulate([1], 3000, seed=1)["A"], expected)


def test_the_likelihood():
    found = decay(RATES[0]).log_likelihood(pd.DataFrame({"A": [0]}), time=0.7)
    assert found == pytest.approx(2 * np.log(1 - SURVIVES), abs=1e-5)


def test_the_rate_equations_from_an_empty_start():
    model = rxnlang.parse("0 -> S @ 1; 0 -> I @ 1; S + I -> 0 @ 2*S*I/(S + I)")
    assert model.ode([1])["S"].item() == pytest.approx(1 - np.exp(-1), rel=1e-5)
    assert model.lna([1]).mean("S").item() == pytest.approx(1 - np.exp(-1), rel=1e-5)
    assert str(model.symbolic.odes["S"]) == "-2*I*S/(I + S) + 1"


def test_a_sweep_through_a_divisor_of_zero():
    runs = decay("mm(A, K)").set(K=1).sweep(K=[1, 0]).simulate([99], 5, seed=1)
    assert (runs["B"] == 2).all()


def test_a_pair_needs_two():
    model = rxnlang.parse("species A = 3; 2 A -> 0 @ A*(A - 1)^2/(A - 1)")
    assert model.cme([0.1]).mean("A").item() == pytest.approx(1 + 2 * np.exp(-0.6), rel=1e-5)


def test_with_its_reactants_it_is_still_an_error():
    model = rxnlang.parse("species A = 1, B; A -> 0 @ A/B")
    for solve in (model.cme, model.simulate):
        with pytest.raises(rxnlang.SimulationError, match="is inf"):
            solve([1])


@pytest.mark.parametrize("rate", ["K*A*B/3", "A*hill(B, K, 2.5)", "mm(A, K)", "A*log(1 + B)/K"])
def test_a_rate_that_is_always_finite_pays_nothing(rate):
    network = decay(rate).set(K=2)._network
    assert all(node.op != "guarded" for node in walk([propensity(network, network.reactions[0])]))
