"""What is said of models that do not settle, and of jobs that would not end."""

import math

import pytest

import rxnlang
from rxnlang.solvers.cme import costs


@pytest.mark.parametrize(
    "text",
    [
        "x -> x+1 @ 1",
        "x -> x + geometric(3) @ 1; x -> 0 @ 2*(x > 0)",
        "species x = 1; x -> x+1 @ 2*x; x -> x-1 @ x",
        "x -> x+1 @ x + 1; x -> x-1 @ x",
        "x -> x+1 @ 1; x -> x-1 @ if(x > 0, 1, 0)",
        "m -> m+1 @ 1 - m; m -> m-1 @ m; x -> x+1 @ m",
        "x -> x+1 @ 1 + x^2/100; x -> x-1 @ x",
        "0 -> x @ 1; 2 x -> 3 x @ mass_action(0.01); x -> 0 @ x",
        "0 <-> x @ 5 + 4*max(0, x - 150), x",
        "0 <-> x @ 5, x*(x < 90)",
        "0 <-> y @ 5, y; 0 -> x @ (y >= 60)",
        "0 -> x @ 1; x <-> y @ x, y",
    ],
)
def test_growth_without_bound_is_proved(text):
    with pytest.raises(rxnlang.SimulationError, match=r"has no steady state: 'x( \+ y)?' can grow"):
        rxnlang.parse(text).cme()


def test_growth_that_rests_on_the_rate_equations_is_not_called_proved():
    with pytest.raises(rxnlang.SimulationError, match=r"no steady state was found: 'x' rises"):
        rxnlang.parse("0 -> m @ 1; m -> x @ m").cme()


def test_a_way_out_with_no_proof_is_told_as_it_was_found():
    text = "0 <-> x @ 1 + y^2/30, x; 0 <-> y @ x, y"
    with pytest.raises(rxnlang.SimulationError, match=r"no steady state was found.*rate equations"):
        rxnlang.parse(text).cme()


@pytest.mark.parametrize(
    "text",
    [
        "0 <-> m @ 30, 0.2*m; 0 <-> p @ 10*m, 0.05*p",
        "0 <-> x @ 1 + 1e-6, x/(1 + x) + 1e-9*x",
        "x -> x+1 @ 2*x + 1; x -> x-x @ 1",
    ],
)
def test_a_wide_steady_state_is_not_called_unbounded(text):
    with pytest.raises(rxnlang.UnsupportedError, match="max_memory"):
        rxnlang.parse(text).cme(max_memory=4e7)


def test_a_way_out_that_no_path_can_take_does_not_count():
    # Nothing makes the catalyst, without which x only decays.
    text = "species x, c; 0 <-> x @ 2*(1 - c), x; c, x -> c-1, x + 5 @ c*x"
    assert rxnlang.parse(text).cme().mean("x").item() == pytest.approx(2)


def test_a_pool_that_is_used_up_is_not_called_unbounded():
    result = rxnlang.parse("species x, y ~ poisson(150); y -> 7 x @ y").cme()
    assert result.mean("x").item() == pytest.approx(1050)


def test_a_population_that_barely_declines_dies_out():
    assert rxnlang.parse("species x = 1; 0 <-> x @ x, 1.001*x").cme().mean("x") == 0


@pytest.fixture
def brief_trial(monkeypatch):
    monkeypatch.setattr(costs, "TRIAL", 2e7)


@pytest.mark.usefixtures("brief_trial")
@pytest.mark.parametrize(
    ("text", "until"),
    [
        ("0 <-> x @ 1e9, x", 10),
        ("x -> x+1 @ 1e6*(2 + sin(t))", 1e4),
        ("species x = 1; x -> x+1 @ x", 200),
    ],
)
def test_a_hopeless_job_is_stopped_by_its_pace(text, until):
    with pytest.raises(rxnlang.UnsupportedError, match=r"has reached t = .* at this pace"):
        rxnlang.parse(text).cme(until)


@pytest.mark.usefixtures("brief_trial")
def test_growth_with_no_proof_is_stopped_without_being_called_unbounded():
    text = "0 <-> x @ 1 + 5*y, 4*x; 0 <-> y @ 2*x, y"
    with pytest.raises(rxnlang.UnsupportedError, match="still presses on their edge"):
        rxnlang.parse(text).cme()


@pytest.mark.usefixtures("brief_trial")
def test_a_job_goes_on_with_no_limit_on_work():
    model = rxnlang.parse("x -> x+1 @ 1.5e5*(t < 1)")
    with pytest.raises(rxnlang.UnsupportedError, match=r"at this pace(.|\n)*max_work=inf"):
        model.cme([1e9])
    assert model.cme([1e9], max_work=math.inf).mean("x").item() == pytest.approx(1.5e5)


@pytest.mark.parametrize("times", [None, 10])
def test_too_many_states_are_refused_within_the_memory(times):
    model = rxnlang.parse("species x[1..10]; 0 <-> x[i] @ 20, x[i] for i in 1..10")
    with pytest.raises(rxnlang.UnsupportedError, match=r"more than .* states(.|\n)*max_memory"):
        model.cme(times, max_memory=1e8)


def test_a_rate_that_the_rate_equations_overstate_is_no_obstacle():
    text = "species a = 1, b, x, y; a <-> b @ 2*a, b; 0 <-> x @ 1e7*a*b, x; 0 <-> y @ 50, y"
    assert rxnlang.parse(text).cme([30]).mean("y").item() == pytest.approx(50)
