from itertools import islice, pairwise

import numpy as np
import pandas as pd
import pytest

import rxnlang
from rxnlang.language import parse
from rxnlang.solvers.discontinuities import Piece, Signals
from rxnlang.solvers.timeline import Advance, Fire, Output, instants, outputs_before, walk_timeline


def pieces_of(rate, end=100.0):
    network = parse(f"x -> x+1 @ {rate}")
    signals = Signals(network, [network.inline(network.reactions[0].rate)])
    return list(signals.pieces(network.values(), 0.0, end))


def test_events_within_rounding_share_an_instant_in_file_order():
    network = parse(
        "species x; every 0.1: x = 1; at 0.3: x = 2; every 1 from 0: x = 3; at 9: x = 4"
    )
    found = list(instants(network, 0.3))
    assert [instant.events for instant in found] == [(2,), (0,), (0,), (0, 1)]
    assert found[-1].time == 0.3


def test_instants_come_lazily_and_do_not_drift():
    stream = instants(parse("species x; every 0.1: x = 1"), 9e5)
    assert next(islice(stream, 9999, None)).time == pytest.approx(1000, rel=1e-15)


def test_an_output_at_an_instant_is_not_before_it():
    assert outputs_before(np.array([0.2, 0.3, 0.4]), 0.1 * 3) == 1


def walked(times, dense):
    def halves(start, end):
        middle = (start + end) / 2
        return [Piece(start, middle, np.inf, middle), Piece(middle, end, np.inf, end)]

    network = parse("species x; at 0: x = 1; at 2: x = 2; at 6: x = 3; at 7: x = 4")
    steps = list(walk_timeline(network, np.array(times, float), halves, dense=dense))
    assert sum(step.share for step in steps if isinstance(step, Advance)) == pytest.approx(1)
    return [
        (step.start, step.end, step.outputs.tolist()) if isinstance(step, Advance) else step
        for step in steps
    ]


def test_a_dense_walk_gives_outputs_on_the_way_and_after_the_events_at_their_time():
    assert walked([0, 0.5, 2, 5, 6], dense=True) == [
        *(Fire(0, (0,)), (0, 1, [0, 0.5]), (1, 2, [])),
        *(Fire(2, (1,)), (2, 4, [2]), (4, 6, [5])),
        *(Fire(6, (2,)), Output(6, 1)),
    ]


def test_any_other_walk_stops_at_each_output():
    assert walked([0.5, 2, 3], dense=False) == [
        *(Fire(0, (0,)), (0, 0.5, []), Output(0.5, 1), (0.5, 1, []), (1, 2, [])),
        *(Fire(2, (1,)), Output(2, 1), (2, 2.5, []), (2.5, 3, []), Output(3, 1)),
    ]


@pytest.mark.parametrize(
    ("period", "message"), [(0, "period of this event is 0"), (1e-9, "more than"), (-1, "is -1")]
)
def test_impossible_periods_are_refused(period, message):
    network = parse("species x; param T = 1; every T: x = 1").with_values({"T": period})
    with pytest.raises(rxnlang.ModelError, match=message):
        list(instants(network, 10))


def test_jumps_are_found_to_the_last_bit():
    pieces = pieces_of("if(t >= 50 and t < 50.01, 1, 0)")
    assert [piece.end for piece in pieces] == [50, 50.01, 100]
    assert pieces[0].inside(50) == np.nextafter(50, 0)


@pytest.mark.parametrize(
    "rate",
    [
        "exp(-((t - 50)/0.001)^2)",
        "exp(-mod(t, 25))",
        "if(t*t - 2*t + 1 >= 0, 1, 0)",
        "exp(sin(t) - sin(t))",
        "if(t > 5, sqrt(t - 5), 0)",
    ],
)
def test_a_few_pieces_cover_the_time(rate):
    pieces = pieces_of(rate)
    assert (pieces[0].start, pieces[-1].end) == (0, 100)
    assert all(first.end == second.start for first, second in pairwise(pieces))
    assert len(pieces) < 30


def daily(days, rate):
    terms = (f"if(t >= {day} and t < {day + 1}, {rate(day)}, 0)" for day in range(days))
    return rxnlang.parse(f"x -> x+1 @ {' + '.join(terms)}")


def test_thousands_of_switches_are_each_found():
    rate = " + ".join(f"(t >= {(7 * k) % 3001 / 4})" for k in range(1, 3001))
    assert [piece.end for piece in pieces_of(rate, 800)] == [*(np.arange(1, 3001) / 4), 800]


@pytest.mark.parametrize("solver", ["ode", "lna", "moments", "cme", "simulate", "likelihood"])
def test_a_rate_for_each_of_many_days(solver):
    model, total = daily(300, lambda day: (day % 5) / 60), 10
    if solver == "simulate":
        # A false alarm at 4.5 standard errors has odds of 1 in 100,000.
        mean = model.simulate([300], 100, seed=1).x.mean()
        assert mean == pytest.approx(total, abs=4.5 * np.sqrt(total / 100))
    elif solver == "likelihood":
        assert model.log_likelihood(pd.DataFrame({"x": [0]}), time=300) == pytest.approx(-total)
    else:
        result = getattr(model, solver)([300])
        mean = result["x"] if solver == "ode" else result.mean("x")
        assert mean.item() == pytest.approx(total, rel=1e-5)


def test_long_signals_may_be_smooth_and_multiply_a_count():
    loss = " + ".join(f"if(t >= {day} and t < {day + 1}, t/800, 0)" for day in range(40))
    left = rxnlang.parse(f"species x = 6; x -> x-1 @ x*({loss})").cme([20, 40]).mean("x")
    assert left.values == pytest.approx(6 * np.exp([-0.25, -1]), rel=1e-5)


def test_hundreds_of_narrow_pulses_are_each_followed():
    pulses = " + ".join(f"exp(-((t - {day + 0.5})/0.001)^2)" for day in range(200))
    made = rxnlang.parse(f"x -> x+1 @ {pulses}").ode([200])["x"].item()
    assert made == pytest.approx(0.2 * np.sqrt(np.pi), rel=1e-5)
