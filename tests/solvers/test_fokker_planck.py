import numpy as np
import pytest
from scipy import stats
from scipy.integrate import cumulative_trapezoid

from rxnlang import SimulationError, UnsupportedError, parse

BIRTH_DEATH = "species x = 50; x -> x+1 @ 50; x -> x-1 @ 0.5*x"


def distance(density, law):
    """In L1, from a law known up to a constant."""
    x = density[density.dims[0]].values
    return np.trapezoid(abs(density.values - law / np.trapezoid(law, x)), x)


@pytest.mark.parametrize(
    ("text", "birth", "death"),
    [
        ("x -> x+1 @ 50; x -> x-1 @ 0.5*x", lambda x: 50, lambda x: 0.5 * x),
        ("x -> x+1 @ 2; x -> x-1 @ x", lambda x: 2, lambda x: x),
        ("species x = 8, y; x <-> y @ x, 3*y", lambda x: 3 * (8 - x), lambda x: x),
        (
            "x -> x+1 @ 20 + 200*hill(x, 101, 4); x -> x-1 @ x",
            lambda x: 20 + 200 * x**4 / (101**4 + x**4),
            lambda x: x,
        ),
    ],
)
def test_steady_state_and_potential_in_one_dimension(text, birth, death):
    result = parse(text).fokker_planck(check=False)
    density = result.marginal("x")
    fine = np.linspace(density.x[0].item(), density.x[-1].item(), 200_001)
    f, g = birth(fine), death(fine)
    potential = cumulative_trapezoid(-2 * (f - g) / (f + g), fine, initial=0)
    potential = np.interp(density.x, fine, potential)
    potential -= potential.min()
    assert result.potential.values == pytest.approx(potential, abs=1e-5)
    law = np.exp(-potential) / np.interp(density.x, fine, f + g)
    assert distance(density, law) < 2 * result.error <= 2e-3
    assert density.integrate("x") == pytest.approx(1)


@pytest.mark.parametrize("c", [0, 0.5, 0.99])
def test_one_mean_with_three_noise_levels(c):
    result = parse("n -> n+1 @ 99 - c*n; n -> n-1 @ (1 - c)*n").set(c=c).fokker_planck()
    assert [result.mean("n"), result.fano("n")] == pytest.approx([99, 1 - c], rel=3e-3)


def test_a_peak_that_a_coarse_grid_misses_is_resolved():
    result = parse("n -> n+1 @ 99 - 0.99*n; n -> n-1 @ 0.01*n").fokker_planck(tol=0.02)
    assert result.var("n") == pytest.approx(0.99, rel=0.03)


def test_pure_diffusion_is_a_spreading_gaussian():
    result = parse("species x = 1001; x -> x+1 @ 3; x -> x-1 @ 1").fokker_planck(
        [0, 0.1, 20], check=False
    )
    density = result.marginal("x")
    assert density.min() >= 0
    assert density.integrate("x").values == pytest.approx(1)
    assert result.var("x").values == pytest.approx([0, 0.4, 80], rel=1e-4)
    for time in (0.1, 20):
        law = stats.norm(1001 + 2 * time, np.sqrt(4 * time))
        assert distance(density.sel(time=time), law.pdf(density.x)) < 3e-3


def test_extinction_follows_fellers_formula():
    result = parse("species x = 3; x -> x+1 @ x; x -> x-1 @ x").fokker_planck([2], check=False)
    _, states, masses = result.support()
    # The node at 0 also holds half a cell of the survivors, whose density is x0/t^2 times this.
    extinct = np.exp(-3 / 2)
    expected = extinct * (1 + 3 / 4 * result.attrs["spacing"][0] / 2)
    assert masses[states[:, 0] == 0].sum() == pytest.approx(expected, abs=1e-3)


def test_the_start_decides_between_absorbing_ends():
    model = parse("species A = 3, B = 7; A + B -> 2 A @ A*B; A + B -> 2 B @ A*B")
    result = model.fokker_planck()
    assert [result.mean("A"), result.var("A")] == pytest.approx([3, 21])


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("x -> x+1 @ 1e6; x -> x-1 @ x", None),
        ("p -> p + geometric(4) @ 20; p -> p-1 @ p; observe twice = 2*p", None),
        ("species x ~ poisson(80); x -> x+1 @ 50; x -> x-1 @ x", [0.3]),
        ("m -> m+1 @ 20; m -> m-1 @ m; p -> p+1 @ 2*m; p -> p-1 @ 0.5*p", None),
        ("0 -> A @ 1e6; A -> B @ A; B -> 0 @ 2*B", None),
        ("0 -> m @ 30; m, p -> m-1, p + geometric(3) @ m; p -> 0 @ p", None),
        ("species A = 50, B = 20; 0 -> A + B @ 30; A -> 2 B @ A; B -> 0 @ 2*B", [0.5]),
        ("species A = 60, B = 30, C = 30; A <-> B @ A, B; B -> C @ B; C -> A @ 2*C", [0.4]),
    ],
)
def test_linear_rates_give_the_exact_moments_away_from_zero(text, times):
    model = parse(text)
    result, exact = model.fokker_planck(times), model.moments(times)
    assert result.support()[2].sum() == pytest.approx(1)
    assert result.snapshots[-1].probabilities.min() >= 0
    for first in exact.names:
        assert result.mean(first).item() == pytest.approx(exact.mean(first).item(), rel=1e-3)
        for second in exact.names:
            scale = (exact.std(first) * exact.std(second)).item()
            assert abs(result.cov(first, second) - exact.cov(first, second)).item() < 0.02 * scale


def test_cross_diffusion_gives_the_gaussian_itself():
    text = "species x = 100, y = 100; x, y -> x+1, y-1 @ 3; x, y -> x-2, y-1 @ 1; y -> y+1 @ 2"
    density = parse(text).fokker_planck([1], tol=0.01).marginal("x", "y")[0]
    law = stats.multivariate_normal([101, 98], [[7, -1], [-1, 6]])
    expected = law.pdf(np.stack(np.meshgrid(density.x, density.y, indexing="ij"), axis=-1))
    assert abs(density - expected).integrate(["x", "y"]) < 0.015


def test_starts():
    model = parse(BIRTH_DEATH)
    steady = model.fokker_planck([0, 1], start="stationary")
    assert steady.var("x").values == pytest.approx(100, rel=2e-3)
    resumed = model.fokker_planck([1], start=model.cme([1]))
    assert resumed.mean("x").item() == pytest.approx(100 - 50 / np.e, rel=1e-4)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("0 -> a @ 1; a -> b @ a; b -> c @ b", "this model has 3"),
        ("species x = 3", "this model has 0"),
        ("x -> x+1 @ if(t > x, 2, 1)", "depends on the state"),
        ("x -> x+1 @ 1; at 1: x = 0", "timed events"),
        ("species A ~ poisson(9), B; A <-> B @ A, B", "conserved total"),
        ("0 -> x @ 1; x, y -> x - 1, y + poisson(x) @ x", "depend on the state"),
    ],
)
def test_refusals_name_the_cause(text, named):
    with pytest.raises(UnsupportedError, match=named):
        parse(text).fokker_planck(1)


def test_a_timed_event_changes_a_parameter_and_those_derived_from_it():
    model = parse("param k = 25, j = 2*k; x -> x+1 @ j; x -> x-1 @ x; at 1: k = 40")
    density = model.fokker_planck([1, 2], start="stationary")
    means = [50, 80 - 30 * np.exp(-1)]
    assert density.mean("x").values == pytest.approx(means, rel=1e-3)
    assert density.var("x").values == pytest.approx(means, rel=1e-2)
    assert not hasattr(density, "potential")


@pytest.mark.parametrize("rate", ["100*(1 + sin(t)/2)", "if(t > 1 and t < 1.01, 2000, 100)"])
def test_a_rate_may_depend_on_time(rate):
    model = parse(f"species x = 100; x -> x+1 @ {rate}; x -> x-1 @ x")
    density, exact = model.fokker_planck([1.5, 3]), model.moments([1.5, 3])
    assert density.mean("x").values == pytest.approx(exact.mean("x").values, rel=1e-4)
    assert density.var("x").values == pytest.approx(exact.var("x").values, rel=3e-3)
    assert not hasattr(density, "potential")


def test_the_error_holds_with_a_rate_in_time():
    model = parse("species x = 500; x -> x+1 @ 300 + 200*sin(3*t); x -> x-1 @ 300")
    density = model.fokker_planck([0.3]).at(0.3)
    found, moved = density.marginal("x"), 200 * (1 - np.cos(0.9)) / 3
    exact = stats.norm.pdf(found.x, 500 + moved, np.sqrt(180 + moved))
    assert abs(found - exact).integrate("x") == pytest.approx(float(density.error), rel=0.2)


def test_counts_that_run_away_past_a_barrier_have_no_steady_state():
    with pytest.raises(SimulationError, match="can grow without bound"):
        parse("species x = 10; x -> x+1 @ 10 + 0.02*x*x; x -> x-1 @ x").fokker_planck()


def test_grids_that_lose_a_small_start_do_not_count_as_agreeing():
    # Feller's diffusion, dx = a x dt + sqrt(b x) dW, dies out with chance exp(-2 a x / b).
    model = parse("species x = 1; x -> x+1 @ 2*x*(1 - x/40000); x -> x-1 @ x")
    _, states, chances = model.fokker_planck([16], tol=0.1, check=False).support()
    assert chances[states[:, 0] < 1].sum() == pytest.approx(np.exp(-2 / 3), abs=0.05)


def test_a_grid_that_would_take_too_much_work_is_not_begun():
    with pytest.raises(UnsupportedError, match=r"spacing 0.000\d+: .* more than max_work"):
        parse(BIRTH_DEATH).fokker_planck(10, tol=1e-9, max_work=1e8)


def test_one_dear_grid_does_not_foretell_the_next():
    model = parse("species x = 200; 0 <-> x @ 200*max(0, sin(t)), 0.1*x*(t > 2)")
    means = [item([1, 4, 9]).mean("x").values for item in (model.fokker_planck, model.moments)]
    assert means[0] == pytest.approx(means[1], rel=1e-4)


def test_too_much_work_is_refused():
    with pytest.raises(UnsupportedError, match="max_work"):
        parse(BIRTH_DEATH).fokker_planck(10, tol=1e-9, max_work=1e6)


def test_an_undefined_propensity_is_an_error():
    with pytest.raises(SimulationError, match="propensity of reaction 'rise' is nan"):
        parse("species x = 5; rise: x -> x+1 @ 9*sqrt(10 - x); x -> x-1 @ x").fokker_planck([5])


@pytest.mark.parametrize(
    ("reaction", "cause"), [("x -> x-1 @ 1", "'x' negative"), ("x -> x+1 @ 1 - x", "is -1")]
)
def test_reflection_does_not_hide_a_faulty_model(reaction, cause):
    with pytest.raises(SimulationError, match=cause):
        parse(f"species x = 2; {reaction}").fokker_planck(3)


@pytest.mark.parametrize(
    ("text", "times", "named"),
    [
        ("species on = 1, off, p; on <-> off @ on, off/4; 0 <-> p @ 300*on, p", None, "'on'"),
        ("x -> x+1 @ 2; x -> x-1 @ x", None, "'x' comes within"),
        ("x -> x+1 @ 100; x -> x-1 @ x", [0.01], "'x' comes within"),
        ("p -> p + geometric(50) @ 0.5; p -> p-1 @ p", None, "'p' comes within"),
        ("species I = 1; I -> I+1 @ 10*I*(1 - I/200); I -> I-1 @ I", [2], "'I' comes within"),
        ("species x = 900; x -> x + geometric(400) @ 0.5; 0 <-> x @ 900, x", [1], "x <= "),
        ("x -> x+1 @ 100 + 4000*hill(x, 1500, 4); x -> x-1 @ x", None, "several stable states"),
    ],
)
def test_a_diffusion_that_does_not_hold_is_refused(text, times, named):
    model = parse(text)
    with pytest.raises(UnsupportedError, match=f"does not hold.*{named}"):
        model.fokker_planck(times)
    assert model.fokker_planck(times, check=False).support()[2].sum() == pytest.approx(1)
    assert model.cme(times).error.item() < 1e-5


def test_a_spike_of_extinction_in_a_wide_cell_is_no_departure():
    density = parse("species x = 1000; x -> x+1 @ x; x -> x-1 @ x").fokker_planck([1000])
    assert density.var("x").item() == pytest.approx(2e6, rel=1e-2)


def test_a_doubt_that_cannot_be_settled_is_refused(monkeypatch):
    def too_large(*_, **__):
        raise UnsupportedError("too many states")

    monkeypatch.setattr("rxnlang.solvers.fokker_planck.api.cme_on_states", too_large)
    with pytest.raises(UnsupportedError, match="may not hold, as 'x' comes within"):
        parse("x -> x+1 @ 2; x -> x-1 @ x").fokker_planck()
    assert parse(BIRTH_DEATH).fokker_planck().mean("x") == pytest.approx(100, rel=1e-3)


def test_the_counts_stand_in_while_a_product_rises_from_zero():
    density = parse("x -> x+1 @ 50; x -> x-1 @ 0.5*x").fokker_planck(5)
    poisson = 100 * (1 - np.exp(-density.times / 2))
    assert density.mean("x").values == pytest.approx(poisson, rel=0.1)
    assert density.var("x").values == pytest.approx(poisson, rel=0.1)
    assert 0 < density.attrs["exact_until"] < 1
    assert density.marginal("x").integrate("x").values == pytest.approx(1)
