"""A hopeless run is stopped, and one that will end is not."""

import pytest
from scipy.special import exprel

import rxnlang
from rxnlang import SimulationError
from rxnlang.language.reading import parse_condition
from rxnlang.solvers.ssa import faults


def test_exponential_growth_is_stopped_unless_it_levels_off_within_reach():
    with pytest.raises(SimulationError, match="on course for more than"):
        rxnlang.parse("species N = 1; N -> N+1 @ N").simulate(100, seed=1)
    logistic = rxnlang.parse("species N = 1; N -> N+1 @ N*(1 - N/2e7)")
    assert logistic.simulate([100], seed=1)["N"].item() == 2e7


@pytest.mark.parametrize(
    ("events", "stop"),
    [
        ("", "N > 1e30"),
        ("every 1: N = binomial(N, 0.8)", None),
        ("param seen = 0; when N > 1e7: seen = seen + 1", None),
        ("at 2: N = 5; once N > 100: N = 2*N; var V = 1; V' = V; when V > 2: V = 1", None),
    ],
)
def test_growth_is_stopped_if_no_event_will_end_it(events, stop):
    with pytest.raises(SimulationError, match="on course for more than"):
        rxnlang.parse(f"species N = 9; N -> N+1 @ N; {events}").simulate(100, seed=1, stop=stop)


@pytest.mark.parametrize(
    ("events", "stop", "last"),
    [
        ("", "N >= 2e7", 2e7),
        ("", "mod(N, 2e7) < 0.5", 2e7),
        ("when N >= 2e7: N = 0", None, 0),
        ("every 9: N = if(t < 17, N, 0)", None, 0),
    ],
)
def test_growth_that_an_event_will_end_goes_on(events, stop, last, monkeypatch):
    forecasts, forecast = [], faults.firings_ahead
    monkeypatch.setattr(
        faults, "firings_ahead", lambda *args: forecasts.append(args) or forecast(*args)
    )
    monkeypatch.setattr(faults, "_LOOKS_BEFORE_FORECAST", 0)
    model = rxnlang.parse(f"species N = 9; N -> N+1 @ 0.82*N; {events}")
    assert model.simulate([100], seed=1, stop=stop)["N"].item() == last
    assert 0 < forecast(*forecasts[0]) < 1e8


@pytest.mark.parametrize(
    ("rest", "stop"),
    [
        ("y -> y+1 @ 2e6; y -> y-1 @ y", "y > 2001000"),
        ("y -> y+1 @ N", "abs(N - y) > 8000"),
        ("y -> y+1 @ N; var V = 1; V' = N - y", "V > 2"),
        ("N -> N-1 @ 0.8*N; at 2: N = 1", None),
        # The count crosses the threshold many times, but the rate equations only once.
        ("N -> N-1 @ 0.8*N; when N > 3e6: b = 0.9*b", None),
        ("y -> y+1 @ 2e6; y -> y-1 @ y; N -> N-1 @ 3*N*(y > 2000100)", None),
        ("at 2: b = 1 - mod(N, 2)", None),
        # These would keep the rate equations busy for much longer than the run.
        ("N -> N-1 @ floor(N/4)", None),
        ("every 1e-5: y = y + 1", None),
    ],
)
def test_no_forecast_reaches_past_where_chance_may_end_the_growth(rest, stop):
    network = rxnlang.parse(
        f"param b = 1; species N = 2e6, y = 2e6; N -> N+1 @ b*N; {rest}"
    )._network
    halt = stop and parse_condition(stop, network)
    values, fired = {**network.values(), "t": 0.0}, [0] * len(network.events)
    assert faults.firings_ahead(network, halt, values, fired, 200) < 1e9


def test_a_forecast_keeps_what_past_events_have_set():
    text = "param k = 1, b = 2*k; species N = 2e6, y; N -> N+1 @ b*N; at 1: b = 0.01; at 3: y = 1"
    network = rxnlang.parse(text)._network
    values = {**network.values(), "b": 0.01, "t": 2.0}
    firings = faults.firings_ahead(network, None, values, [1, 0], 30)
    assert firings == pytest.approx(2e6 * 0.28 * exprel(0.28), rel=1e-2)
