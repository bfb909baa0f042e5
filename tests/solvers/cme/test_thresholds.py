"""Steady states that depend on what the rates do far beyond the likely counts."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special

import rxnlang
from rxnlang.language import parse
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.stationary.modes import Modes
from tests.support.master import assert_follows, balanced

GENE = "species u = 1, v, w, r = 4, q = 40; 0 <-> r @ 4, r; 0 <-> q @ 2*r, 0.2*q; "


def rising(x, half, power):
    return special.expit(power * np.log(np.maximum(x, 1e-9) / half))


@pytest.mark.parametrize(
    ("births", "rate"),
    [
        ("if(x >= 60 and x < 300, 900, 6)", lambda x: np.where((x >= 60) & (x < 300), 900, 6)),
        ("6 + 1e6*(x > 1500)*(x < 7000)", lambda x: 6 + 1e6 * (x > 1500) * (x < 7000)),
        ("6 + min(5000, 70*max(0, x - 150))", lambda x: 6 + (70 * (x - 150)).clip(0, 5000)),
        ("6 + 7000*x^40/(250^40 + x^40)", lambda x: 6 + 7000 * rising(x, 250, 40)),
        (
            "6 + 900*hill(x, 60, 45)*hillr(x, 350, 45)",
            lambda x: 6 + 900 * rising(x, 60, 45) * rising(x, 350, -45),
        ),
        ("6 + 1e9*exp(-((x - 250)/25)^2)", lambda x: 6 + 1e9 * np.exp(-(((x - 250) / 25) ** 2))),
        ("6 + 3*(x > 1e10)", lambda x: 6 + 0 * x),
    ],
)
def test_a_mode_beyond_a_rise_in_the_births(births, rate):
    result = rxnlang.parse(f"species x = 6; 0 <-> x @ {births}, x").cme()
    assert_follows(result, "x", balanced(rate, lambda x: x))


def test_a_place_where_everything_slows_down_holds_the_cells():
    def pace(x):
        return np.where(x < 55, 1, 1e-50)

    model = rxnlang.parse("let pace = if(x < 55, 1, 1e-50); 0 <-> x @ 6*pace, x*pace")
    assert_follows(model.cme(), "x", balanced(lambda x: 6 * pace(x), lambda x: x * pace(x)))


def test_a_mode_held_by_a_threshold_on_two_species():
    text = "0 <-> x @ if(x + y >= 70 and x < 300, 3000, 5), x; 0 <-> y @ 5, y"
    result = rxnlang.parse(text).cme()
    assert_follows(result, "x", balanced(lambda x: np.where(x < 300, 3000, 5), lambda x: x))


@pytest.mark.parametrize(
    ("reactions", "share"),
    [
        ("u -> v @ u*(q >= 130)", 1),
        ("u -> v @ u*max(0, q - 700)", 1),
        ("u -> v @ u*hill(q, 900, 600)", 1),
        ("u -> v @ u*(q >= 100 and r >= 35)", 1),
        ("u + 50 r -> v @ mass_action(1)", 1),
        ("u -> w @ u*(q >= 120); w -> v @ w*(r >= 45)", 1),
        ("u -> v @ u*(q >= 140); u -> w @ 4*u*(q >= 140)", 0.2),
        ("u <-> v @ 2*u*(q >= 140), 3*v*(q >= 140)", 0.4),
        ("u <-> v @ 3*u*hill(q, 170, 60), v*hill(q, 170, 60)", 0.75),
    ],
)
def test_a_reaction_that_fires_only_far_out(reactions, share):
    result = rxnlang.parse(GENE + reactions).cme()
    assert float(result.error) <= 1e-6
    assert result.mean("v").item() == pytest.approx(share, abs=1e-6)


def test_a_switch_is_weighed_by_both_of_its_tails():
    text = "species on, x; 0 <-> x @ 40, x; 0 <-> on @ (on == 0)*(x >= 110), on*(x <= 0)"
    model = rxnlang.parse(text)
    # Each flip follows a visit to a tail, and those are rare: so the rates are one over mean times.
    counts = np.arange(250)
    poisson = np.exp(counts * np.log(40) - 40 - special.gammaln(counts + 1))
    moves = np.diag(np.full(249, 40.0), 1) + np.diag(counts[1:] * 1.0, -1)
    fluxes = []
    for tail in (counts >= 110, counts <= 0):
        # The probability of flipping before returning to the mean.
        system = np.diag(moves.sum(axis=1) + tail) - moves
        system[40] = counts == 40
        fluxes.append(poisson @ (tail * (1 - linalg.solve(system, tail * 1.0))))
    assert model.cme().mean("on").item() == pytest.approx(fluxes[0] / sum(fluxes), rel=1e-5)


def test_a_stationary_start_passes_the_threshold_too():
    result = rxnlang.parse(GENE + "u -> v @ u*(q >= 130)").cme([0.1], start="stationary")
    assert result.mean("v").item() == pytest.approx(1)


def test_the_stationary_likelihood_passes_it_too():
    model = rxnlang.parse("0 <-> x @ if(x >= 60 and x < 300, 900, 6), x")
    exact = balanced(lambda x: np.where((x >= 60) & (x < 300), 900, 6), lambda x: x)
    assert model.log_likelihood(pd.DataFrame({"x": [6]})) == pytest.approx(np.log(exact[6]))


def test_bounds_that_cut_off_a_mode_show_in_the_error():
    model = rxnlang.parse("0 <-> x @ if(x >= 60 and x < 300, 900, 6), x")
    assert model.cme(bounds={"x": 40}).error == 2
    assert model.cme(bounds={"x": 400}).error < 1e-6


def test_a_far_threshold_that_changes_nothing_costs_little():
    text = "0 <-> x @ 4, x; 0 <-> y @ 4 + (x > 1e6), y; 0 <-> z @ min(4, 1e8 - y), z"
    result = rxnlang.parse(text).cme(max_work=2e9)
    assert result.mean("y").item() == pytest.approx(4)


def test_a_fast_equilibrium_is_not_taken_for_a_line_of_modes():
    text = "0 -> x @ 3 + (y > 40); x <-> y @ 1e6*x, 1e6*y; y -> 0 @ y"
    modes = Modes(MarkovChain(parse(text)), np.zeros((1, 2), np.int64))
    assert not modes.are_several
    assert 40 < modes.high[1] < 80
