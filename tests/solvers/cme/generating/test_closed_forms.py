"""Networks with too many states to list, against distributions that are known exactly."""

import numpy as np
import pytest
from scipy import integrate, signal, special, stats

import rxnlang
from tests.support.generating import assert_agree, on_states, transformed
from tests.support.master import distance

MAMMALIAN = """species on = 1, off, m, p; off <-> on @ 0.5*off, on
m -> m+1 @ 4*on; m -> m-1 @ 0.077*m; p -> p+1 @ 140*m; p -> p-1 @ 0.015*p"""


def assert_follows(text, time, name, law, tol=1e-6, start=None):
    result = transformed(rxnlang.parse(text), time and [time], tol, start)
    last = result.at(time) if time else result
    assert last.marginal(name).min() >= 0
    assert distance(last.marginal(name), law) <= last.error <= tol
    if hasattr(law, "pmf"):
        assert last.mean(name) == pytest.approx(law.mean(), rel=1e-9)
        assert last.var(name) == pytest.approx(law.var(), rel=1e-9)


def spaced(law, step):
    table = np.zeros(step * int(law.isf(1e-14)) + 1)
    table[::step] = law.pmf(np.arange(table[::step].size))
    return table


PULSE = 3e5 * 1e-4 * np.sqrt(np.pi) * np.exp(-0.01 * (100 - 61.3))
KNOWN = {
    "a mean of a million": ("x -> x+1 @ 1e6; x -> x-1 @ x", 2, stats.poisson(-1e6 * np.expm1(-2))),
    "bursts at steady state": (
        "x -> x + geometric(267) @ 8; x -> x-1 @ 0.03*x",
        None,
        stats.nbinom(8 / 0.03, 1 / 268),
    ),
    "rare large bursts": (
        "x -> x + geometric(5000) @ 0.01; x -> x-1 @ x",
        None,
        stats.nbinom(0.01, 1 / 5001),
    ),
    "negative binomial start": (
        "species x ~ negative_binomial(4e4, 2.5); x -> 0 @ x",
        1,
        stats.nbinom(2.5, 2.5 / (2.5 + 4e4 / np.e)),
    ),
    "division": ("species x = 1; x -> 2 x @ x", 9, stats.geom(np.exp(-9))),
    "nearly critical": (
        "x -> x+1 @ 5 + 0.999*x; x -> x-1 @ x",
        None,
        stats.nbinom(5 / 0.999, 0.001),
    ),
    "a closed pool": ("species y = 1e7, x; y <-> x @ y, 3*x", None, stats.binom(10**7, 0.25)),
    "rival ends": (
        "species s = 1e6, x, y; s -> x @ s; s -> y @ 4*s",
        None,
        stats.binom(10**6, 0.2),
    ),
    "a constant catalyst": (
        "species G = 2, x; G -> G + x @ 1e5*G; x -> 0 @ x",
        None,
        stats.poisson(2e5),
    ),
    "rates over twelve decades": (
        "0 -> y @ 1; y <-> x @ 1e8*y, 1e8*x; y -> 0 @ 1e-4*y; x -> 0 @ 1e-4*x",
        1e4,
        stats.poisson(-5e3 * np.expm1(-1)),
    ),
    "bursts that are gone at once": (
        "x -> x + geometric(50) @ 3e12; x -> x-1 @ 1e12*x; every 1e3: x = binomial(x, 0.5)",
        5500,
        stats.nbinom(3, 1 / 51),
    ),
    "a narrow pulse": (
        "x -> x+1 @ 3e5*exp(-((t - 61.3)/1e-4)^2); x -> x-1 @ 0.01*x",
        100,
        stats.poisson(PULSE),
    ),
    "the cell cycle": (
        "x -> x+1 @ 500; every 20: x = binomial(x, 0.5)",
        1219.5,
        stats.poisson(500 * 39.5),
    ),
    "a dose and a change": (
        "param d = 1; x -> 0 @ d*x; at 1: x = x + 1e5; at 2: d = d/2",
        4,
        stats.binom(10**5, np.exp(-2)),
    ),
    "pairs": ("x -> x+2 @ 3e4", 1, spaced(stats.poisson(3e4), 2)),
    "doses by the toss of a coin": (
        "species g, x; every 1: g = binomial(1, 0.5), x = x + 37*g",
        300,
        spaced(stats.binom(300, 0.5), 37),
    ),
    "sevens, through a conversion": (
        "species x, y ~ poisson(2e4); y -> 7 x @ y",
        None,
        spaced(stats.poisson(2e4), 7),
    ),
}


@pytest.mark.parametrize("case", KNOWN)
def test_known_distributions(case):
    text, time, law = KNOWN[case]
    assert_follows(text, time, "x", law)


@pytest.mark.parametrize("tol", [1e-2, 1e-12])
def test_the_tolerance_is_met(tol):
    assert_follows(
        "x -> x + geometric(40) @ 3; x -> x-1 @ x", None, "x", stats.nbinom(3, 1 / 41), tol
    )


def test_the_mammalian_gene():
    result = rxnlang.parse(MAMMALIAN).cme(np.linspace(0, 200, 21))
    assert result.attrs["representation"] == "generating function"
    assert result.mean("p")[-1] == pytest.approx(151_824.9, abs=0.05)
    assert result.var("p")[-1] == pytest.approx(6.7966e8, abs=5e3)
    table = result.marginal("p")
    mean = table.dot(table.p)
    np.testing.assert_allclose(mean, result.mean("p"), 1e-6)
    np.testing.assert_allclose(table.dot((table.p - mean) ** 2, dim="p"), result.var("p"), 1e-5)


def test_a_spike_at_zero_beside_a_broad_peak():
    """Proteins are stable, and come from one mRNA for as long as it lives."""
    counts, made, lost, time = np.arange(40_000), 3000.0, 0.2, 10.0
    ended = stats.geom(lost / (made + lost), -1).pmf(counts)
    ended *= special.gammainc(counts + 1, (made + lost) * time)
    law = 0.7 * (ended + np.exp(-lost * time) * stats.poisson(made * time).pmf(counts))
    law[0] += 0.3
    text = f"species m ~ binomial(1, 0.7), p; m -> m + p @ {made}*m; m -> 0 @ {lost}*m"
    assert_follows(text, time, "p", law)


@pytest.mark.parametrize(
    "text",
    ["species m ~ poisson(150), p; m -> m + p @ 600*m", "p -> p + poisson(600) @ 150"],
)
def test_a_comb_under_a_smooth_outline(text):
    """Its transform has narrow peaks far from 0, with nothing between them."""
    law = np.zeros(160_000)
    for families in range(70, 250):
        near = np.arange(600 * families - 3000, 600 * families + 3000)
        law[near] += stats.poisson.pmf(families, 150) * stats.poisson.pmf(near, 600 * families)
    assert_follows(text, 1, "p", law)


def test_parity_from_a_round_of_the_promoter():
    model = rxnlang.parse("g, x -> g+1, x+1 @ 3000*(1 - g); g, x -> g-1, x+1 @ 6e4*g")
    assert_agree(transformed(model, [0.3]), on_states(model, [0.3], tol=1e-8), "x")


@pytest.mark.parametrize(("on", "off"), [(0.3, 0.7), (2e7, 6e7), (1e-3, 3e-3)])
def test_the_telegraph_gene_at_any_speed(on, off):
    """Its count is Poisson, with a mean that has a beta distribution."""
    counts, fraction = np.arange(2400), stats.beta(on, off)
    edges = fraction.ppf([1e-15, 1 - 1e-15]) if on > 1 else (0, 1)

    def cumulative(x):
        change = stats.poisson.pmf(counts - 1, 2000 * x) - stats.poisson.pmf(counts, 2000 * x)
        return 2000 * change * fraction.sf(x)

    law = integrate.quad_vec(cumulative, *edges, epsabs=1e-10)[0]
    law += stats.poisson.pmf(counts, 2000 * edges[0])
    text = f"species off = 1, on, m; off <-> on @ {on}*off, {off}*on; m -> m+1 @ 2000*on"
    assert_follows(text + "; m -> 0 @ m", None, "m", law)


def test_a_long_chain_and_its_total():
    result = rxnlang.example("elongation").cme([1, 30])
    assert result.attrs["structure"].startswith("first order in x[1], x[2]")
    assert distance(result.at(30).marginal("nascent"), stats.poisson(4)) <= result.error[-1]
    on_fifth = stats.poisson(0.2 * special.gammainc(5, 10))
    assert distance(result.at(1).marginal("x[5]"), on_fifth) <= result.error[0]


def test_a_difference_of_large_counts():
    text = "x -> x+1 @ 5e4; y -> y+1 @ 6e4; observe gap = x - y"
    gap = transformed(rxnlang.parse(text), [1]).at(1).marginal("gap")
    counts = np.arange(45_000, 65_000)
    law = signal.correlate(stats.poisson.pmf(counts, 5e4), stats.poisson.pmf(counts, 6e4))
    assert np.abs(gap.values - law[gap.gap + counts.size - 1]).sum() < 5e-7


@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("x -> x+1 @ 3000; x -> x-1 @ x", stats.poisson(3000)),
        ("x -> x + geometric(30) @ 80; x -> x-1 @ x", stats.nbinom(80, 1 / 31)),
        ("x -> x+1 @ 1e-7; x -> x-1 @ x", stats.poisson(1e-7)),
        ("species y = 300, x; y <-> x @ 9*y, x", stats.binom(300, 0.9)),
    ],
)
def test_a_steady_state_keeps_the_digits_of_its_tails(text, law):
    table = transformed(rxnlang.parse(text)).marginal("x")
    exact = law.pmf(table.x)
    assert table.x[0] == 0
    assert law.sf(table.x[-1]) < 1e-12
    np.testing.assert_allclose(table[exact > 1e-295], exact[exact > 1e-295], 1e-6)


def test_the_moments_are_those_of_the_moment_equations():
    model = rxnlang.parse(MAMMALIAN + "; every 60: p = binomial(p, 0.5); observe q = p - 9*m")
    ours, theirs = model.cme([30, 150]), model.moments([30, 150])
    for pair in (("p", "p"), ("m", "p"), ("on", "p"), ("q", "m"), ("on", "off")):
        np.testing.assert_allclose(ours.cov(*pair), theirs.cov(*pair), 1e-6)


def test_one_molecule_that_is_sure_to_make_very_many():
    # Its generating function is far closer to 0 than a distance from 1 can tell.
    text = "species a = 1, x; a, x -> a-1, x + poisson(4000) @ 50*a"
    assert_follows(text, 2, "x", stats.poisson(4000))


def test_a_cycle_that_releases_a_batch_at_each_turn():
    text = "species a = 1, b, x; a -> b @ 90*a; b -> a + 300 x @ 90*b"
    steps = stats.poisson(270).pmf(np.arange(600))
    table = np.zeros(300 * 300)
    table[::300] = steps.reshape(-1, 2).sum(axis=1)
    assert_follows(text, 3, "x", table)
