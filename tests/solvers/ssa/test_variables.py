"""Continuous variables in a run, against closed forms."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from rxnlang import SimulationError, parse
from tests.support.lanes import ENGINES, use_engine

RATES = [1e-5, 0.03, 1, 700, 1e5]
# In units of 1/rate. Steps of a whole such unit once hid their error.
TIMES = np.array([1e-3, 0.37, 1, 2, 5, 11.3, 40])
PATHS = {
    "decay": ("var v = 3; v' = -k*v", lambda s: 3 * np.exp(-s)),
    "growth": ("var v = 3; v' = k*v", lambda s: 3 * np.exp(s)),
    "filling": ("var v = 0; v' = k*(2 - v)", lambda s: -2 * np.expm1(-s)),
    "two decays": ("var u = 1, v = 0; u' = -k*u; v' = k*(u - v)", lambda s: s * np.exp(-s)),
    "two growths": ("var u = 1, v = 0; u' = k*u; v' = k*(u + v)", lambda s: s * np.exp(s)),
    "logistic": ("var v = 1e-9; v' = k*v*(1 - v)", lambda s: 1 / (1 + (1e9 - 1) * np.exp(-s))),
    "oscillation": ("var u = 0, v = 3; u' = k*(v - 2); v' = -k*u", lambda s: 2 + np.cos(s)),
    "forcing": ("var v = 2; v' = k*cos(k*t)", lambda s: 2 + np.sin(s)),
}


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("case", PATHS)
def test_a_path_is_accurate_at_every_rate(case, rate):
    text, path = PATHS[case]
    runs = parse(f"param k = {rate}; {text}").simulate(TIMES / rate, seed=1)
    np.testing.assert_allclose(runs.v[0], path(TIMES), rtol=1e-6)


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("case", ["decay", "two growths", "logistic"])
def test_a_condition_sees_the_same_path(case, rate):
    text, path = PATHS[case]
    stop = f"v {'<=' if case == 'decay' else '>='} {float(path(19.0))!r}"
    runs = parse(f"param k = {rate}; {text}").simulate([99 / rate], seed=1, stop=stop)
    assert runs.stop_time.item() == pytest.approx(19 / rate, rel=1e-7)


@pytest.mark.parametrize("rate", [1e-5, 1, 1e5])
@pytest.mark.parametrize(("case", "mean"), [("decay", 9), ("two decays", 3)])
def test_a_rate_sees_the_same_path(case, mean, rate):
    model = parse(f"param k = {rate}; {PATHS[case][0]}; x -> x+1 @ 3*k*v")
    made = model.simulate([25 / rate], 600, seed=1).x.values
    # The count is Poisson. A false alarm at 4.5 standard errors has odds of 1 in 100,000.
    assert made.mean() == pytest.approx(mean, abs=4.5 * np.sqrt(mean / made.size))


def test_a_variable_that_makes_itself_returns_from_a_great_depth():
    model = parse("var v = 1; v' = (t - 30)*v")
    np.testing.assert_allclose(model.simulate([30, 60], seed=1).v[0], [np.exp(-450), 1], rtol=1e-5)


@pytest.mark.parametrize(
    "text", ["v' = (t - 100)*v", "param k = -50; v' = k*v; at 100: k = 50", "v' = v*(t - 100 - v)"]
)
def test_a_return_from_below_all_floats_is_refused(text):
    model = parse(f"var v = 1; {text}")
    assert model.simulate([100], seed=1).v.item() < 1e-280
    with pytest.raises(SimulationError, match="'v' fell below"):
        model.simulate([200], seed=1)
    cleared = parse(f"var v = 1; {text}; once v < 1e-20: v = 0")
    assert cleared.simulate([200], seed=1).v.item() == 0


def test_a_dose_revives_a_variable_that_has_faded():
    model = parse("var v = 1; v' = -1e4*v*(2 + sin(t)); every 1: v = v + 1")
    assert model.simulate([3], seed=1, max_steps=50_000).v.item() == 1


# An explicit method would take 1e9 steps or more over each of these.
FEW_STEPS = {"seed": 1, "max_steps": 50_000}


@pytest.mark.parametrize("k", [1e7, 1e10])
def test_a_stiff_variable_follows_a_signal(k):
    runs = parse(f"var v = 0; v' = {k}*(2 + cos(t) - v)").simulate(TIMES * 3, **FEW_STEPS)
    np.testing.assert_allclose(runs.v[0], 2 + np.cos(TIMES * 3 - 1 / k), rtol=2e-7)


def test_a_fast_equilibrium_leaks_slowly():
    model = parse("var a = 1, b = 0; a' = 1e9*(b - a); b' = 1e9*(a - b) - b")
    runs = model.simulate(TIMES, **FEW_STEPS)
    np.testing.assert_allclose(runs.b[0], np.exp(-TIMES / 2) / 2, rtol=1e-6)


def test_robertsons_stiff_reactions():
    model = parse(
        "var a = 1, b = 0, c = 0; a' = 1e4*b*c - 0.04*a; b' = 0.04*a - 1e4*b*c - 3e7*b^2\n"
        "c' = 3e7*b^2"
    )

    def change(_, y):
        slow, fast = 1e4 * y[1] * y[2] - 0.04 * y[0], 3e7 * y[1] ** 2
        return slow, -slow - fast, fast

    times = np.logspace(-4, 8, 7)
    exact = solve_ivp(change, (0, 1e8), [1, 0, 0], "LSODA", times, rtol=1e-10, atol=1e-22).y
    np.testing.assert_allclose(model.simulate(times, **FEW_STEPS).to_dataarray()[:, 0], exact, 1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "var v = 0; v' = 1e9*(m - v)",
        "var u = 0, v = 0; u' = 1e9*(m - u); v' = 1e9*(u - v)",
        "var v = 0; v' = 1e9*(m + m^3 - v - v^3)",
    ],
)
def test_a_fast_variable_keeps_up_with_a_count(text):
    # The count often returns to 0, where a root of an overshoot would be NaN.
    model = parse(f"{text}; 0 <-> m @ 2, m; x -> x+1 @ sqrt(v)")
    runs = model.simulate(TIMES / 2, **FEW_STEPS)
    np.testing.assert_allclose(runs.v, runs.m, atol=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "var v = 0; v' = 1 - v; when v >= 1",
        "var v = 5; v' = -3*v; when v <= 0",
        "var v = 0; v' = 1e4*(4 - v^2); when v >= 2",
        "var u = 0, v = 0; u' = 1e5*(3 - u); v' = 7*(u - v); when v == 3",
    ],
)
def test_a_variable_never_arrives_at_its_resting_value(text):
    assert parse(f"species n; {text}: n = 1").simulate([1e4], **FEW_STEPS).n.item() == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v' = if(v < 1, 1, -1)", [0.5, 1, 1, 1]),
        ("v' = if(v <= 1, 1, 0) - 0.5*(t > 2)", [0.5, 1, 1, 1]),
        ("v' = if(t < 4, 0.5, 2) - (v > 0)", [0, 0, 1, 5]),
        ("v' = if(v < 1 and t < 4, 1, -0.1)", [0.5, 1, 0.9, 0.5]),
        ("v' = if(v >= 1, -1, 1); at 4.5: v = 2", [0.5, 1, 1.5, 1]),
        ("v' = if(v < 1, 1, -2 - sin(t) - m); 0 <-> m @ 5, m", [0.5, 1, 1, 1]),
    ],
)
def test_a_variable_slides_along_a_threshold(text, expected):
    runs = parse(f"var v = 0; {text}").simulate([0.5, 3, 5, 9], **FEW_STEPS)
    np.testing.assert_allclose(runs.v[0], expected, atol=5e-7)


@pytest.mark.parametrize("limit", [0, 0.3, 1, 7e5])
@pytest.mark.parametrize("below", ["<", "<="])
def test_a_variable_arrives_where_its_rate_is_switched_off(below, limit):
    model = parse(f"var v = -2; v' = 0.7*(v {below} {limit})")
    runs = model.simulate([1e7], stop=f"v >= {limit}", **FEW_STEPS)
    assert runs.stop_time.item() == pytest.approx((limit + 2) / 0.7, rel=1e-6)
    assert model.simulate([1e7], **FEW_STEPS).v.item() == pytest.approx(limit, rel=1e-6, abs=1e-9)


def test_a_narrow_pulse_is_not_stepped_over():
    model = parse("var v = 1; v' = 1000*exp(-((t - 50)/0.001)^2)")
    assert model.simulate([100], seed=1).v.item() == pytest.approx(1 + np.sqrt(np.pi), rel=1e-7)


def test_variables_too_entangled_to_factorise_are_still_right():
    model = parse("var v[i] = i for i in 1..40; v[i]' = sum(v)/40 - v[i] for i in 1..40")
    assert model.simulate([2], seed=1)["v[1]"].item() == pytest.approx(20.5 - 19.5 * np.exp(-2))


def test_an_exponential_that_overflows_is_named():
    with pytest.raises(SimulationError, match="'v' or its rate of change stops being finite"):
        parse("var v = 1; v' = v").simulate([1000], seed=1)


def test_engines_agree_on_both_kinds_of_path(monkeypatch):
    text = "var u = 1, v = 0; u' = -u; v' = 1e5*(m - v^2); 0 <-> m @ 3, m; x -> x+1 @ 9*u + v"
    results = []
    for engine in ENGINES:
        use_engine(engine, monkeypatch)
        results.append(parse(text).simulate(3, 5, seed=1))
    assert results[0].equals(results[1])


INFECTION = "var I = 1, V = 1; param b = 0; I' = b*V - I; V' = 4*I - 2*V\n"


def test_variables_that_make_each_other_return_or_are_refused():
    model = parse(INFECTION + "param T = 600; at T: b = 1.5")
    # Both fall as exp(-t) with V = 4 I, and then 3/5 of that lies along the mode that is exp(t).
    assert model.simulate([1200]).V.item() == pytest.approx(2.4, rel=1e-5)
    with pytest.raises(SimulationError, match="too far to follow"):
        model.set(T=1000).simulate([2000])


def test_an_event_can_seed_variables_that_have_died_out():
    model = parse(INFECTION + "at 1000: I = 1")
    assert model.simulate([1001]).V.item() == pytest.approx(4 * (np.exp(-1) - np.exp(-2)))


def test_variables_that_have_died_out_take_long_steps():
    model = parse("var a = 1, b = 0; a' = 1e6*(b - 2*a); b' = 1e6*(a - 3*b)")
    assert abs(model.simulate([1e3], max_steps=1e5).a.item()) < 1e-280


def test_a_variable_grows_from_the_smallest_seed():
    model = parse("var R = 1, M = 0; R' = -R; M' = (t > 200)*(R + M)")
    assert model.simulate([400]).M.item() == pytest.approx(0.5, rel=1e-5)


@pytest.mark.parametrize(
    ("text", "time", "expected"),
    [
        ("var x = 1; x' = 1e-200 + x*(t - 20)", 40, 1),
        ("var x = 1; x' = 1e-20 + if(t < 100, -1, 1)*x*(1 - x/1e9)", 100 + np.log(1e20), 2),
        ("var x = 1, y = 1; x' = 1e-200 + y*t - 20*x; y' = x*t - 20*y", 40, 1),
    ],
)
def test_a_trickle_does_not_hide_a_deep_trough(text, time, expected):
    assert parse(text).simulate([time], seed=1)["x"].item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("rate", ["abs(h)", "max(0, h)", "h^2", "exp(h) - 1", "log(1 + h)"])
def test_a_function_of_a_remainder_that_is_only_rounding(rate):
    text = f"var A = 1000, B = 0, C = 0; let h = 1000 - A - B; A' = -A; B' = A; C' = {rate} - C"
    for result in (parse(text).simulate([100], seed=1, max_steps=1e5), parse(text).ode([100])):
        assert (result["B"].item(), result["C"].item()) == pytest.approx((1000, 0), abs=1e-6)


@pytest.mark.parametrize("solver", ["simulate", "ode"])
def test_a_tank_drains_once_its_root_is_written_as_advised(solver):
    with pytest.raises(SimulationError, match=r"sqrt\(max\(v, 0\)\)"):
        getattr(parse("var v = 1; v' = -sqrt(v)"), solver)([3])
    levels = getattr(parse("var v = 1; v' = -sqrt(max(v, 0))"), solver)([1, 3])["v"]
    np.testing.assert_allclose(levels.squeeze(), [0.25, 0], atol=1e-6)
