"""Amounts that multiply from near or below the end of float64's range."""

import math

import pytest

from rxnlang import SimulationError, parse


@pytest.mark.parametrize("wait", [60, 95, 110, 113, 115, 125, 150])
def test_a_faded_reservoir_seeds_a_population_of_two_stages(wait):
    """J + 2A grows at rate 1, and a quarter of it is A. The seed is worth exp(-5 wait)/6."""
    model = parse(f"""
        species R = 1, J, A; param k = 0
        R -> 0 @ 5*R; 0 -> J @ k*R
        J -> A @ J; A -> 0 @ A; A -> A + J @ 4*A
        at {wait}: k = 1
    """)
    assert model.ode([6 * wait])["A"].item() == pytest.approx(1 / 24, rel=1e-3)


@pytest.mark.parametrize("decades", [30, 210, 260])
def test_a_rare_mutant_takes_over_on_time(decades):
    model = parse(f"species W = 1, M; W -> 0 @ W; W -> W + M @ 1e-{decades}*W; M -> 2 M @ M")
    assert model.ode([decades * math.log(10)])["M"].item() == pytest.approx(0.5, rel=1e-3)


def test_a_culture_that_is_diluted_by_400_decades_grows_back():
    model = parse("species x = 1; param d = 1e-4; x -> 2 x @ x; every 1: x = x*d; at 100.5: d = 1")
    assert model.ode([400 * math.log(10)])["x"].item() == pytest.approx(1, rel=1e-3)


SPIRAL = "var x = 1, y = 0; x' = (t - {0})*x - y; y' = (t - {0})*y + x"


def test_a_swinging_var_returns_from_within_range():
    assert parse(SPIRAL.format(30)).ode([60])["x"].item() == pytest.approx(math.cos(60), rel=1e-4)


@pytest.mark.parametrize("turn", [37, 40, 100])
def test_a_swinging_var_that_would_return_from_out_of_range_is_refused(turn):
    with pytest.raises(SimulationError, match="too far to follow"):
        parse(SPIRAL.format(turn)).ode([2 * turn])


def test_a_swinging_var_may_fade_for_good():
    model = parse("var x = 1, y = 0; x' = x - 4*y; y' = 4*x - 3*y")
    assert abs(model.ode([2000])["x"].item()) < 1e-280
