"""What `cme` chooses, and the calls of a Distribution that holds a generating function."""

import pickle

import numpy as np
import pytest
from scipy import stats

import rxnlang
from tests.support.distributions import assert_counts_follow
from tests.support.generating import assert_agree, on_states, transformed
from tests.support.master import distance

GENE = "param k = 2; m -> m+1 @ k; m -> m-1 @ 0.2*m; p -> p+1 @ 10*m; p -> p-1 @ 0.05*p"
WIDE = "param k = 400; x -> x+1 @ k; x -> y @ x; y -> z @ y; z -> 0 @ z"
SMALL = "param V = 2; x -> x+1 @ 6; x -> y @ x; y -> 0 @ y/2; at 1.5: V = 3"


@pytest.mark.parametrize(
    ("text", "times", "options", "representation"),
    [
        (GENE, 200, {}, "generating function"),
        (WIDE, None, {}, "generating function"),
        ("m -> m+1 @ 2; m -> m-1 @ m", 10, {}, "states"),
        ("species x[1] = 1, x[2..99]; x[i] -> x[i+1] @ x[i] for i in 1..98", 50, {}, "states"),
        ("species x, y ~ poisson(2e4); y -> x @ y", None, {}, "generating function"),
        ("species x ~ poisson(1e6), y ~ poisson(1e6); x -> y @ x", [0], {}, "generating function"),
        ("x -> x+1 @ 1e7*(t < 1); x -> x-1 @ x", [30], {}, "generating function"),
        (GENE, 1, {"bounds": {"p": (0, 90)}}, "states"),
        ("x -> x+1 @ 3e3; x -> x-1 @ x^2", 1, {}, "states"),
    ],
)
def test_the_choice(text, times, options, representation):
    assert rxnlang.parse(text).cme(times, **options).attrs["representation"] == representation


@pytest.mark.parametrize(
    ("extra", "times", "message"),
    [
        ("z -> z+1 @ cos(3*t)", 2, "propensity of reaction 5 is -"),
        ("z -> z+1 @ (1 - k)*x", 2, "propensity of reaction 5 is -"),
        ("z -> z + geometric(1 - k) @ 1", 2, "geometric"),
        ("at 0.01: x = binomial(x, k)", 2, "binomial"),
        ("at 0.01: x = x/k", 2, "not a count"),
        ("z -> z-1 @ 1", 2, "make 'z' negative"),
    ],
)
def test_mistakes_are_still_reported(extra, times, message):
    model = rxnlang.parse(f"{WIDE}; {extra}").set(k=1.5)
    with pytest.raises(rxnlang.RxnError, match=message):
        model.cme(times)


@pytest.mark.parametrize(
    "text", ["x -> x+1 @ 5", "x -> x+1 @ 1 + 2*x; x -> x-1 @ x", "species g = 1, x; g -> g + x @ g"]
)
def test_no_steady_state_is_made_up(text):
    with pytest.raises(rxnlang.RxnError, match="no steady state"):
        rxnlang.parse(text).cme()


def test_what_does_not_fit_is_refused_at_once():
    with pytest.raises(rxnlang.RxnError, match="counts at each of 101 times"):
        rxnlang.example("growth").cme(30)


@pytest.mark.parametrize(
    "formula",
    [
        "x/10",
        "y/V",
        "(x + y)/V",
        "x + V*y",
        "0.5*x - 0.25*y + 3",
        "x + y > 12",
        "x*y",
        "V*t",
        "x + pi*y",
    ],
)
def test_any_observable(formula):
    model = rxnlang.parse(f"{SMALL}; observe q = {formula}")
    result, exact = transformed(model, [1, 2], 1e-9), on_states(model, [1, 2], tol=1e-10)
    assert_agree(result, exact, "q")
    assert_agree(result, exact, "x", "q")


def test_a_function_of_a_sum_needs_no_joint_table():
    result = rxnlang.parse(WIDE + "; observe high = x + y + z > 1250").cme()
    assert result.mean("high") == pytest.approx(stats.poisson.sf(1250, 1200), rel=1e-6)


@pytest.mark.parametrize("times", [None, [40]])
def test_the_mean_of_a_steep_function_is_not_cut_off(times):
    result = rxnlang.parse(WIDE + "; observe f = 1.2^y").cme(times)
    assert result.mean("f").item() == pytest.approx(np.exp(80), rel=1e-5)


def test_an_infinite_mean_is_not_given():
    model = rxnlang.parse("x -> x + geometric(1) @ 1; x -> 0 @ x; observe f = 2.05^x")
    with pytest.warns(UserWarning, match="mean of 'f' is given as NaN"):
        assert np.isnan(transformed(model).mean("f"))


def test_a_sign_that_only_the_values_show():
    model = rxnlang.parse("""param a = 3, b = -1; g -> g+1 @ a + b*g; g -> g-1 @ g
        x -> x+1 @ 9*g; x -> 0 @ x""")
    assert_agree(transformed(model, [2]), on_states(model, [2], tol=1e-9), "g", "x")


def test_the_report_names_the_structure():
    report = rxnlang.parse(GENE + "; g -> g+1 @ 1 - g").report("first_order")
    assert "First order in m, p, driven by g." in report


def test_the_support_and_a_joint_table():
    model = rxnlang.parse(GENE)
    result, exact = transformed(model, [2, 6]), on_states(model, [2, 6], tol=1e-8)
    assert_agree(result, exact, "p", "m")
    species, states, probabilities = result.support()
    table = exact.at(6).marginal(*species)
    is_listed = (states < table.shape).all(axis=1)
    assert np.abs(table.values[*states[is_listed].T] - probabilities[is_listed]).sum() < 1e-6
    assert probabilities[is_listed].sum() == pytest.approx(1, abs=1e-6)


def test_a_support_that_conservation_keeps_small():
    result = rxnlang.parse("species x[1] = 2, x[2..12]; x[i] -> x[i+1] @ x[i] for i in 1..11").cme(
        [4]
    )
    assert result.attrs["representation"] == "generating function"
    _, states, probabilities = result.support()
    assert (states.sum(axis=1) == 2).all()
    assert probabilities[states[:, 0] == 2] == pytest.approx(np.exp(-8), abs=1e-7)


@pytest.mark.parametrize("times", [None, [1, 2]])
def test_cells_of_many_species_are_simulated(times):
    model = rxnlang.parse("""species x[1..9]; observe total = sum(x); 0 -> x[1] @ 30
        x[i] -> x[i+1] @ 9*x[i] for i in 1..8; x[9] -> 0 @ x[9]""")
    result = model.cme(times)
    cells = result.sample(2000, seed=3)
    assert cells.equals(result.sample(2000, seed=3))
    first = cells.isel(time=0) if times else cells
    assert_counts_follow(first["total"], stats.poisson(result.mean("total").values.flat[0]))


def test_cells_of_one_abundant_species_come_from_its_table():
    cells = rxnlang.parse("x -> x+1 @ 1e8; x -> x-1 @ x").cme([40]).sample(5000, seed=1)
    assert stats.kstest(cells["x"].values.ravel(), stats.norm(1e8, 1e4).cdf).pvalue > 1e-3


def test_it_is_saved_shown_and_swept():
    model = rxnlang.parse(WIDE)
    result = pickle.loads(pickle.dumps(model.cme([1, 40])))
    assert "generating function, L1 error about 5e-07" in repr(result)
    data = result.to_xarray()
    assert data["mean"].sel(time=40).values == pytest.approx(400)
    assert distance(data["P_z"].sel(time=40), stats.poisson(400)) < 1e-6
    assert len(result.plot().axes) >= 3
    swept = model.sweep(k=[0.1, 900]).cme()
    assert swept.marginal("y").sel(k=900, y=880) == pytest.approx(stats.poisson.pmf(880, 900))
    assert swept.marginal("y").sel(k=0.1, y=1) == pytest.approx(stats.poisson.pmf(1, 0.1))


def test_runs_are_compared_with_it():
    comparison = rxnlang.parse(WIDE).compare([1, 3], runs=500, seed=1)
    assert comparison.cme.attrs["representation"] == "generating function"
    assert comparison.p_value > 1e-3


@pytest.mark.parametrize("start", ["stationary", "steady", "earlier"])
def test_a_start_is_carried_on_without_its_states(start):
    model = rxnlang.parse(WIDE)
    given = {"steady": model.cme(), "earlier": model.cme([50, 60]).at(50)}.get(start, start)
    later = rxnlang.parse(WIDE + "; at 0: k = 0").cme([1], start=given).at(1)
    assert distance(later.marginal("y"), stats.poisson(800 / np.e)) <= later.error


def test_its_moments_start_the_approximations():
    model = rxnlang.example("mammalian_gene")
    steady = model.cme()
    assert model.ode([5], start=steady)["p"].item() == pytest.approx(steady.mean("p").item())
    assert model.lna([5], start=steady).var("p").item() == pytest.approx(steady.var("p").item())


def test_a_start_from_states():
    start = rxnlang.parse("species x = 40, y; 2 x -> y @ mass_action(0.02)").cme([1])
    model = rxnlang.parse("species y, x; x -> y @ x; y -> y + geometric(2) @ x")
    result = transformed(model, [0, 0.2], start=start)
    assert_agree(result, on_states(model, [0, 0.2], tol=1e-9, start=start), "x", "y")


def test_a_deep_valley_keeps_its_digits():
    model = rxnlang.parse("""species off = 1, on, m, p; off <-> on @ 1e-13*off, 1e-13*on
        m -> m+1 @ 20 + 300*on; m -> 0 @ m; p -> p+1 @ 20; p -> 0 @ p""")
    result = model.cme()
    assert result.attrs["representation"] == "generating function"
    exact = on_states(model).marginal("m").sel(m=130).item()
    assert result.marginal("m").sel(m=130).item() == pytest.approx(exact, rel=1e-4, abs=0)


def test_a_function_of_a_count_weighs_rare_cells_beyond_the_table():
    model = rxnlang.parse("x -> x+1 @ 8; x -> x + 9000 @ 5e-10; observe square = x^2")
    mean, variance = 8 + 9000 * 5e-10, 8 + 9000**2 * 5e-10
    assert transformed(model, [1]).mean("square").item() == pytest.approx(mean**2 + variance, 1e-5)


def test_a_variance_that_a_trial_of_states_cannot_give_is_still_given():
    text = "species g, x; g -> g+1 @ 1e-10*(1 - g); 0 <-> x @ 10 + 3e4*g, x; observe f = x^2"
    made = 1 - np.exp(-5)
    spread = 1e-10 * 3e4**2 * (5 - 2 * made + (1 - np.exp(-10)) / 2)
    assert rxnlang.parse(text).cme([5]).var("x").item() == pytest.approx(10 * made + spread, 1e-5)
