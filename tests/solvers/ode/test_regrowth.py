"""Amounts that multiply from near or below the end of float64's range."""

import math

import pytest

from rxnlang import parse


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
