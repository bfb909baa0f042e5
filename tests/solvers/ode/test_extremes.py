"""Amounts and rates far apart in size, at the default settings. The right values are closed forms,
the limit of a fast equilibrium, or SciPy's solution for the logarithms."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from rxnlang import SimulationError, UnsupportedError, parse


@pytest.mark.parametrize("turn", [30, 400, 5000, 1e6])
@pytest.mark.parametrize(
    "text",
    [
        "species x = 100; x -> 2 x @ k*x; x -> 0 @ x",
        "var x = -100; x' = (k - 1)*x",
        "species x = 100; x -> 2 x @ 1e30*k*mm(x, 1e30); x -> 0 @ x",
        "species x = 100, y = 100; 0 -> x @ k*y; 0 -> y @ k*x; x -> 0 @ x; y -> 0 @ y",
        "species x = 100, y = 100; 0 -> x @ k*sqrt(x*y); 0 -> y @ k*y; x -> 0 @ x; y -> 0 @ y",
    ],
)
def test_an_amount_returns_from_any_depth(text, turn):
    model = parse(f"param k = 0; {text}; at {turn}: k = 2")
    assert abs(model.ode([2 * turn])["x"].item()) == pytest.approx(100, rel=1e-4)


def test_a_decay_keeps_its_relative_error():
    times = np.array([1.0, 50, 600])
    found = parse("species a = 1e9, b; a -> b @ a; b -> 0 @ 3*b").ode(times)["b"].values
    assert found == pytest.approx(5e8 * (np.exp(-times) - np.exp(-3 * times)), rel=1e-5, abs=0)


@pytest.mark.parametrize(
    ("events", "factor"),
    [
        ("at 1500: x = x/1000", 1e-3),
        ("every 300: x = x/2", 2.0**-13),
        ("at 1500: y = x/4, x = 0; at 1600: x = y*exp(-100)", 0.25),
        ("when x <= 0: x = 5", 1),
    ],
)
def test_events_act_on_an_amount_below_the_range_of_floats(events, factor):
    model = parse(f"param k = -1; var x = 1, y = 0; x' = k*x; y' = 0; at 2000: k = 1; {events}")
    assert model.ode([4000])["x"].item() == pytest.approx(factor, rel=1e-4)


@pytest.mark.parametrize(
    ("supply", "expected"),
    [
        ("if(t > 2000, 3, 0)", 3 * (1 - 1 / math.e)),
        ("max(0, c - 2000)", 1 / math.e),
        ("1e-40*max(0, c - 2000)", 1e-40 / math.e),
    ],
)
def test_a_supply_revives_an_amount_that_had_faded(supply, expected):
    model = parse(f"species x = 1; var c = 0; c' = 1; 0 -> x @ {supply}; x -> 0 @ x")
    assert model.ode([2001])["x"].item() == pytest.approx(expected, rel=1e-5, abs=0)


def test_a_mutant_that_arises_in_the_trough_takes_over():
    model = parse("""param u = 0; species w = 1, m; at 1000: u = 3
        w -> 0 @ w; 0 -> m @ u*w; m -> 2 m @ 2*m""")
    assert model.ode([1500])["m"].item() == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("end", [100, 1e5])
def test_a_trace_that_multiplies_takes_off_on_time(end):
    model = parse("species s = 1, x, n; 0 -> x @ 1e-40*s; x -> 2 x @ x*(1 - x); 0 -> n @ 1 - x")
    assert model.ode([end])["n"].item() == pytest.approx(40 * math.log(10), abs=1e-3)


def test_a_spiral_returns_through_many_decades():
    model = parse("param k = -1; var x = 1, y = 0; x' = k*x - y; y' = x + k*y; at 200: k = 1")
    assert model.ode([400])["x"].item() == pytest.approx(math.cos(400), abs=1e-3)


def test_a_predator_and_its_prey_pass_through_deep_troughs():
    model = parse("species x = 200, y = 1; x -> 2 x @ x; x + y -> 2 y @ x*y; y -> 0 @ y")
    times = np.linspace(0, 450, 10)[1:]

    def logs(_, z):
        return [1 - math.exp(min(z[1], 50)), math.exp(min(z[0], 50)) - 1]

    exact = solve_ivp(logs, (0, 450), [math.log(200), 0], "DOP853", times, rtol=1e-12, atol=1e-12)
    assert np.log(model.ode(times)["x"].values) == pytest.approx(exact.y[0], abs=5e-3)


@pytest.mark.parametrize(("depth", "power"), [(3, 0.5), (8, 0.1)])
def test_a_small_power_of_an_amount_that_has_just_appeared(depth, power):
    chain = "; ".join(f"0 -> x{k + 1} @ x{k}" for k in range(1, depth))
    found = parse(f"0 -> x1 @ 1; {chain}; 0 -> z @ x{depth}^{power}").ode([0.001, 1])["z"]
    rise = depth * power + 1
    exact = found["time"].values ** rise / rise / math.factorial(depth) ** power
    assert found.values == pytest.approx(exact, rel=1e-4, abs=0)


@pytest.mark.parametrize("unit", [1e-23, 1, 1e23])
def test_units_do_not_change_the_accuracy(unit):
    model = parse(f"""species big = 1e6, a = {unit}, b, c
        a -> b @ a; b -> c @ b; c -> 0 @ c""")
    assert model.ode([3])["c"].item() / unit == pytest.approx(4.5 * math.exp(-3), rel=1e-5)


@pytest.mark.parametrize(
    "rates",
    [
        "z' = 0.3 - x - y - z; w' = z - 5*w",
        "z' = (x + 1e3) - (1e3 + 0.3 - y); w' = 1e4*(z - w)",
        "z' = 1 - exp(0.3 - x - y); w' = z*z",
    ],
)
def test_a_rate_that_is_only_rounding_does_not_stall(rates):
    model = parse(f"var x = 0.1, y = 0.2, z = 0, w = 0; x' = y - x/7; y' = x/7 - y; {rates}")
    result = model.ode([20])
    assert result["y"].item() == pytest.approx(0.0375 + 0.1625 * math.exp(-160 / 7), rel=1e-7)
    assert abs(result["z"].item()) < 1e-10


FAST = {
    "pair": ("a <-> b @ 3*K*a, K*b", 0.75),
    "two reactions": ("a -> b @ 3*K*a; b -> a @ K*b", 0.75),
    "cycle": ("a -> b @ K*a; b -> c @ K*b/3; c -> a @ K*c/7", 3 / 11),
}


@pytest.mark.parametrize("speed", [1e9, 1e13, 1e17])
@pytest.mark.parametrize("kind", FAST)
def test_a_fast_equilibrium_keeps_its_slow_total(kind, speed):
    """Each molecule is a `b` for a fixed share of the time, and all counts are Poisson."""
    fast, share = FAST[kind]
    fast = fast.replace("K", str(speed)) if kind == "pair" else f"{fast}; param K = {speed}"
    model = parse(f"species a, b, c; 0 -> a @ 2; b -> 0 @ 0.1*b; {fast}")
    then = 20 * (1 - math.exp(-3 * share))
    assert model.ode([30])["b"].item() == pytest.approx(then, rel=1e-6)
    assert model.ode()["b"].item() == pytest.approx(20, rel=1e-7)
    for solver in (model.lna, model.moments):
        assert solver([30]).var("b").item() == pytest.approx(then, rel=1e-5)
        assert solver().var("b").item() == pytest.approx(20, rel=1e-6)


@pytest.mark.parametrize("speed", [1e12, 1e16])
def test_a_fast_binding_at_rest(speed):
    model = parse(f"""species e = 2, s, c; 0 -> s @ 1
        e + s <-> c @ {speed}*e*s, {3 * speed}*c; c -> e @ c""")
    found = model.steady_states().squeeze("state")
    assert (model.ode()["s"].item(), found["s"].item()) == pytest.approx((3, 3), rel=1e-7)
    assert found["eigenvalue"].item() == pytest.approx(-1 / 7, rel=1e-5)


def test_a_fast_equilibrium_between_vars_that_are_spelt_differently():
    model = parse("var a = 1, b = 0; a' = 1e14*(b/3 - a) - 0.4*a; b' = 1e14*a - 1e14*b/3")
    assert model.ode([10])["b"].item() == pytest.approx(0.75 / math.e, rel=1e-6)


def test_a_fast_equilibrium_fades_and_returns():
    model = parse("""param k = 0; species a = 1, b = 3; a <-> b @ 3e12*a, 1e12*b
        a -> 0 @ 4*a; a -> 2 a @ k*a; at 900: k = 8""")
    assert model.ode([1800])["b"].item() == pytest.approx(3, rel=1e-4)


def test_a_very_slow_leak_is_no_conserved_total():
    model = parse("species a = 50, b; a <-> b @ 1e-3*a, 1e5*b; b -> 0 @ 1e-4*b; 0 -> a @ 1e-9")
    assert model.ode()["a"].item() == pytest.approx(1000, rel=1e-6)


def test_a_covariance_that_is_zero_does_not_stall_the_moments():
    model = parse(
        "species a, b, c, d = 9; 0 -> a @ 1e4; a -> b @ 3e3*a; b -> c @ 500*b\n"
        "a -> c @ 0.05*a; c <-> d @ 3e-3*c, 4e-4*d"
    )
    flows = np.zeros((5, 5))
    for source, target, rate in [
        (0, 1, 3e3),
        (1, 2, 500),
        (0, 2, 0.05),
        (2, 3, 3e-3),
        (3, 2, 4e-4),
    ]:
        flows[[target, source], source] += rate, -rate
    flows[0, 4] = 1e4
    mean = (expm(900 * flows) @ [0, 0, 0, 9, 1])[3]
    assert model.moments([900]).mean("d").item() == pytest.approx(mean, rel=1e-6)


def test_a_population_that_is_at_rest_in_a_trough_is_followed_out_of_it():
    model = parse(
        "species n = 1, drug = 300; n -> 2 n @ n; n -> 0 @ n*(drug + n/40); drug -> 0 @ drug/10"
    )
    assert model.ode()["n"].item() == pytest.approx(40)
    assert model.lna().var("n").item() == pytest.approx(40)


def test_an_event_that_only_clamps_is_no_error_at_its_threshold():
    model = parse("var x = 1; x' = 2 - x; when x > 2: x = 2")
    assert model.ode([200])["x"].item() == pytest.approx(2)


def test_a_dip_below_zero_between_the_outputs_is_refused():
    with pytest.raises(SimulationError, match="reaction 'use' has made 'x' negative"):
        parse("species x = 12; use: x -> x-1 @ 5; x -> x+1 @ t").ode([100])


def test_a_var_comes_to_rest():
    model = parse("param k = 6; var v = 0; v' = -k - 2*v; 0 -> x @ v^2; x -> 0 @ x; at 0: k = 0")
    assert model.ode([0], start="stationary")["x"].item() == pytest.approx(9)
    assert model.ode([1], start="stationary")["v"].item() == pytest.approx(-3 * math.exp(-2))
    found = parse("var v = 0.1, c = 2; v' = v*(c^2 - v^2); c' = 0").steady_states()
    assert found["v"].values == pytest.approx([-2, 0, 2])
    assert found["stable"].values.tolist() == [True, False, True]
    with pytest.raises(UnsupportedError, match="depend on t"):
        parse("var v = 0; v' = sin(t) - v").ode()


def test_rates_that_cancel_only_in_floats_make_no_fixed_point():
    found = parse("x -> x+1 @ x + 2; x -> x-1 @ x + 6*mm(x, 1)").steady_states()
    assert found["x"].values == pytest.approx([0.5])


@pytest.mark.parametrize("solver", ["ode", "lna", "moments"])
def test_the_time_of_an_event_follows_set(solver):
    model = parse("param T = 3; species x; at T: x = 1")
    for time, expected in (3, 0), (1, 1):
        result = getattr(model.set(T=time), solver)([2])
        assert (result["x"] if solver == "ode" else result.mean("x")).item() == expected


def test_steps_assignments_and_starts_take_their_true_means():
    model = parse(
        "species x ~ poisson(3)^2, y; x -> x + geometric(1)^2 @ 1; at 1: y = poisson(1)^3"
    )
    result = model.ode([2])
    assert (result["x"].item(), result["y"].item()) == pytest.approx((12 + 2 * 3, 5))


def test_an_amount_that_is_cut_down_by_an_event_regrows_accurately():
    model = parse("species n = 5; n -> 2 n @ 2*n; at 0.5: n = n*1e-220")
    assert model.ode([110 * math.log(10)])["n"].item() == pytest.approx(5, rel=1e-5)


def test_a_clamp_on_an_amount_below_the_range_of_floats_never_fires():
    model = parse("var a = 1, b = 0, n = 0; a' = -a; b' = a - 3*b; n' = 0; when b < 0: n = 1")
    assert model.ode([3000])["n"].item() == 0


@pytest.mark.parametrize("exchange", [1e-6, 1e-3, 0.16])
def test_a_total_holds_long_after_rest(exchange):
    model = parse(f"""
        species a = 213, b = 44, c = 56000
        c <-> 2 b @ mass_action(3.8e-7), mass_action(1e-10)
        c <-> a + b @ mass_action(2.2e-10), mass_action(3.8e-13)
        a <-> b @ mass_action({exchange}), mass_action({exchange}/6.5)
    """)
    late = model.ode([1e12, 1e16, 1e20])
    assert (late["a"] + late["b"] + 2 * late["c"]).values == pytest.approx(112257, rel=1e-9)
