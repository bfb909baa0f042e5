from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rxnlang

GENE = rxnlang.parse("param k = 5, d = 1; species m = 0; m -> m+1 @ k; m -> m-1 @ d*m")
K, D = [2.0, 8.0, 20.0], [0.5, 2.0]
MEANS = np.divide.outer(K, D)


def test_every_point_of_a_grid_has_its_own_distribution():
    runs = GENE.sweep(k=K, d=D).simulate([30], runs=4000, seed=1)
    assert runs["m"].dims == ("k", "d", "run", "time")
    for k in K:
        for d in D:
            counts = runs["m"].sel(k=k, d=d, time=30).values
            assert abs(counts.mean() - k / d) < 4.5 * np.sqrt(k / d / 4000)
            assert counts.var() == pytest.approx(k / d, rel=0.12)


def test_equal_points_have_independent_runs_whatever_the_threads():
    sweep = GENE.sweep(k=np.full(3000, 5.0))
    one, two = (sweep.simulate([20], seed=2, threads=threads) for threads in (1, 2))
    assert one.identical(two)
    assert float(one["m"].var()) == pytest.approx(5, rel=0.12)


def test_statistics_are_those_of_the_runs():
    sweep = GENE.sweep({"k": K}, d=D)
    runs, moments = sweep.simulate(2, 50, seed=3), sweep.statistics(2, 50, seed=3)
    assert moments.fano("m").dims == ("k", "d", "time")
    np.testing.assert_allclose(moments.mean("m"), runs["m"].mean("run"))
    np.testing.assert_allclose(moments.var("m"), runs["m"].var("run", ddof=1), atol=1e-12)


@pytest.mark.parametrize("solver", ["lna", "moments", "cme"])
def test_summaries_keep_their_calls(solver):
    steady = getattr(GENE.sweep(k=K, d=D), solver)()
    np.testing.assert_allclose(steady.mean("m"), MEANS, rtol=1e-5)
    np.testing.assert_allclose(steady.fano("m"), 1, rtol=1e-4)
    assert steady.to_xarray()["variance"].dims == ("k", "d", "species")
    assert solver in repr(steady)


def test_marginals_share_one_axis():
    solved = GENE.sweep(k=K).cme([1, 40])
    marginal = solved.marginal("m").sel(time=40)
    np.testing.assert_allclose(marginal, stats.poisson.pmf(marginal.m, np.c_[K]), atol=1e-6)
    assert solved.to_xarray()["P_m"].equals(solved.marginal("m").rename("P_m"))
    assert float(solved.at(40).sel(k=8).mean("m")) == pytest.approx(8, rel=1e-5)
    assert solved.sample(7, seed=1)["m"].dims == ("k", "run", "time")
    assert (solved.error < 1e-6).all()


def test_densities_on_different_grids_keep_their_mass():
    density = GENE.sweep(k=[30, 60, 300]).fokker_planck().marginal("m")
    np.testing.assert_allclose(density.integrate("m"), 1, atol=2e-3)
    np.testing.assert_allclose((density * density.m).integrate("m"), [30, 60, 300], rtol=3e-3)


def test_a_spike_of_extinct_cells_keeps_its_mass_on_a_shared_grid():
    model = rxnlang.parse("param k = 1; species x = 20; x -> x+1 @ k*x; x -> x-1 @ k*x")
    density = model.sweep(k=np.geomspace(0.1, 100, 9)).fokker_planck([1], check=False).marginal("x")
    np.testing.assert_allclose(density.integrate("x"), 1)
    np.testing.assert_allclose((density * density.x).integrate("x"), 20, rtol=0.02)


@pytest.mark.parametrize("name", ["m", "m_start"])
def test_start_values(name):
    sweep = GENE.sweep({name: [0, 10]})
    np.testing.assert_allclose(sweep.ode([1])["m"].sel(m_start=10), 5 + 5 * np.exp(-1.0), rtol=1e-6)
    assert sweep.simulate([0])["m"].values.ravel().tolist() == [0, 10]


@pytest.mark.parametrize("solver", ["simulate", "ode"])
def test_start_values_that_would_be_replaced(solver):
    with pytest.raises(ValueError, match="replaces the swept start values of 'm'"):
        getattr(GENE.sweep(m=[0, 100]), solver)([0], start=GENE.cme())


def test_formulas_follow_a_swept_parameter_that_had_no_value():
    model = rxnlang.parse("param n, twice = 2*n; species x = twice; x -> x-1 @ x")
    assert model.sweep(n=[1, 4]).simulate([0])["x"].values.ravel().tolist() == [2, 8]


def test_a_table_gives_paired_values():
    table = pd.DataFrame({"k": [2, 9], "d": [1, 3]}, index=["low", "high"])
    steady = GENE.sweep(table).ode()
    assert float(steady["m"].sel(point="high")) == pytest.approx(3)
    assert steady["d"].values.tolist() == [1, 3]
    assert GENE.sweep(table).simulate(1, 3)["m"].dims == ("point", "run", "time")


def test_each_point_starts_from_its_own_steady_state():
    sweep = GENE.sweep(k=[3, 3, 40])
    runs = sweep.simulate([0], 2000, start="stationary")
    np.testing.assert_allclose(runs["m"].mean("run").squeeze(), [3, 3, 40], rtol=0.08)
    assert not np.array_equal(runs["m"][0], runs["m"][1])
    assert runs.identical(sweep.simulate([0], 2000, start="stationary", seed=runs.attrs["seed"]))


def test_a_bifurcation_is_padded():
    model = rxnlang.parse("x -> x+1 @ a + 6*x^2; x -> x-1 @ 11*x + x^3")
    found = model.sweep(a=[0.5, 6]).steady_states()
    np.testing.assert_allclose(found["x"].sel(a=6), [1, 2, 3])
    assert found["x"].sel(a=0.5).count() == 1
    assert found["stable"].sum("state").values.tolist() == [1, 2]


def test_swept_names_never_hide_a_result():
    model = rxnlang.parse("param omega = 1, k = 1; m -> m+1 @ k; m -> m-1 @ omega*m")
    spectra = model.sweep(omega=[1, 2]).spectrum([0, 1])
    np.testing.assert_allclose(spectra["m"].sel(omega=0, omega_=2), 2 / 2**2)
    switched = rxnlang.parse("param k = 1; m -> m+1 @ k; at 1: k = 0").sweep(k=[3, 4]).ode([2])
    np.testing.assert_allclose(switched["m"].sel(k_start=4), 4)


def test_trajectories_say_which_point_each_event_is_from():
    model = rxnlang.parse("species x; x -> x-1 @ x")
    events = model.sweep(x=[2, 3]).trajectory(1000, seed=1)
    assert events["x"].values.tolist() == [1, 0, 2, 1, 0]
    assert events["x_start"].values.tolist() == [2, 2, 3, 3, 3]


def test_other_results():
    sweep = GENE.sweep(k=K)
    reached = sweep.first_passage("m >= 1", [0.1])
    np.testing.assert_allclose(reached.squeeze(), 1 - np.exp(-0.1 * np.array(K)), atol=1e-6)
    surface = sweep.log_likelihood(pd.DataFrame({"m": [7]}))
    np.testing.assert_allclose(surface, stats.poisson.logpmf(7, K))
    fit = GENE.sweep(d=[1, 3]).fit(pd.DataFrame({"m": [7]}), {"k": (1, 99)}).sel(d=3).item()
    assert fit.model.parameters == pytest.approx({"k": 21, "d": 3}, rel=1e-3)
    assert sweep.generator({"m": 3}).sel(k=8).item()[0][1, 0] == 8


def test_an_executor_gives_the_same_numbers():
    with ThreadPoolExecutor(2) as pool:
        assert GENE.sweep(k=K).ode(3, executor=pool).identical(GENE.sweep(k=K).ode(3))


def test_an_error_names_its_point():
    with pytest.raises(rxnlang.RxnError, match=r"d = 0\b"):
        GENE.sweep(d=[1, 0]).cme()


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({}, ValueError, "something to sweep"),
        ({"kk": [1]}, ValueError, "Did you mean 'k'"),
        ({"k": 3}, TypeError, "use set"),
        ({"k": []}, ValueError, "no values"),
        ({"k": [1, np.nan]}, ValueError, "NaN"),
        ({"m": [1, -1]}, ValueError, "cannot start"),
        ({"m": [1], "m_start": [2]}, ValueError, "twice"),
        ({"k": range(10**4), "d": range(10**4)}, ValueError, "at most"),
    ],
)
def test_bad_values(values, error, message):
    with pytest.raises(error, match=message):
        GENE.sweep(values)
