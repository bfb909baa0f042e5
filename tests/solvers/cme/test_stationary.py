import numpy as np
import pytest
from scipy import integrate, stats

import rxnlang
from tests.support.master import assert_follows


@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("x -> x+1 @ 50; x -> x-1 @ 0.5*x", stats.poisson(100)),
        ("x -> x+1 @ 0.999; x -> x-1 @ if(x > 0, 1, 0)", stats.nbinom(1, 0.001)),
        ("x -> x+1 @ 99 - 0.99*x; x -> x-1 @ 0.01*x", stats.binom(100, 0.99)),
        ("x -> x + geometric(4) @ 2; x -> x-1 @ x", stats.nbinom(2, 1 / 5)),
        ("x -> x + geometric(1000) @ 0.5; x -> x-1 @ x", stats.nbinom(0.5, 1 / 1001)),
        ("x -> x+1 @ 3; x -> x-x @ 1", stats.nbinom(1, 1 / 4)),
        ("species x = 4, y; x <-> y @ x, 3*y", stats.binom(4, 0.75)),
        ("species a = 2, b = 2, x; a + b <-> x @ a*b, x", [1 / 7, 4 / 7, 2 / 7]),
        ("species x = 3; 2 x -> 0 @ mass_action(1)", [0, 1]),
        ("species x ~ binomial(3, 0.25); 2 x -> 0 @ mass_action(1)", [0.5625, 0.4375]),
        ("species a = 9, x, y; a -> x @ a; a -> y @ 2*a", stats.binom(9, 1 / 3)),
        ("species x = 10; x -> x+1 @ 2*x; x -> x-1 @ x + x^2/3000", [1]),
        ("species x ~ poisson(5), y; x <-> y @ x, y", stats.poisson(2.5)),
        ("species x = 4", stats.randint(4, 5)),
    ],
)
def test_known_law(text, law):
    result = rxnlang.parse(text).cme()
    assert_follows(result, "x", law)
    assert result.mean("x").dims == ()


def test_a_huge_count_costs_only_its_width():
    result = rxnlang.parse("x -> x+1 @ 1e8; x -> x-1 @ x").cme()
    assert len(result.support()[1]) < 3e5
    assert [result.mean("x"), result.var("x")] == pytest.approx([1e8, 1e8], rel=1e-4)


def test_names_that_mean_something_elsewhere():
    model = rxnlang.parse("S -> S+1 @ Sa*lambda*inflow; S -> S-1 @ gamma*E*S")
    model = model.set({"Sa": 2, "lambda": 3, "inflow": 1, "gamma": 1, "E": 2})
    assert_follows(model.cme(), "S", stats.poisson(3))


def test_parity_is_kept():
    result = rxnlang.parse("species x = 1; x -> x+2 @ 400; x -> x-2 @ x - 1").cme()
    assert (result.support()[1] % 2 == 1).all()
    assert result.mean("x") == pytest.approx(401)


def test_two_stage_gene():
    result = rxnlang.parse("m -> m+1 @ 2; m -> m-1 @ m; p -> p+1 @ 10*m; p -> p-1 @ 0.1*p").cme()
    assert_follows(result, "m", stats.poisson(2))
    assert [result.mean("p"), result.fano("p")] == pytest.approx([200, 1 + 10 / 1.1], rel=1e-5)


def test_telegraph_is_beta_poisson():
    text = "g -> g+1 @ 2*(1-g); g -> g-1 @ 3*g; m -> m+1 @ 40*g; m -> m-1 @ m"
    counts = np.arange(150)
    law = integrate.quad_vec(
        lambda x: stats.beta.pdf(x, 2, 3) * stats.poisson.pmf(counts, 40 * x), 0, 1, epsabs=1e-14
    )[0]
    assert_follows(rxnlang.parse(text).cme(), "m", law)


def test_a_slow_promoter_is_followed():
    text = "g -> g+1 @ 1e-14*(1-g); g -> g-1 @ 3e-14*g; m -> m+1 @ 5 + 3000*g; m -> m-1 @ m"
    result = rxnlang.parse(text).cme()
    assert [result.mean("g"), result.mean("m")] == pytest.approx([0.25, 755], rel=1e-6)


@pytest.mark.parametrize("size", [30, 1000, 30_000])
def test_the_far_mode_beyond_a_deep_valley(size):
    birth = f"{size}*(6 + 6*(x/{size})^2)"
    death = f"11*x + x^3/{size}^2"
    result = rxnlang.parse(f"species x = {size}; x -> x+1 @ {birth}; x -> x-1 @ {death}").cme()
    x = np.arange(12 * size, dtype=np.longdouble) / size
    logs = np.append(0, np.cumsum(np.log((6 + 6 * x[:-1] ** 2) / (11 * x[1:] + x[1:] ** 3))))
    exact = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    assert_follows(result, "x", exact.astype(float))
    between = np.arange(size, 3 * size)
    found = result.marginal("x").sel(x=between)
    np.testing.assert_allclose(found, exact[between].astype(float), rtol=1e-8, atol=1e-290)


def test_a_symmetric_switch_weighs_its_modes_alike():
    text = "u -> u+1 @ 3 + 90*hillr(v, 25, 4); v -> v+1 @ 3 + 90*hillr(u, 25, 4)"
    model = rxnlang.parse(f"species u = 90, v = 3; {text}; u -> u-1 @ u; v -> v-1 @ v")
    result = model.cme()
    assert result.mean("u") == pytest.approx(float(result.mean("v")), rel=1e-6)


def test_modes_are_weighed_when_elimination_does_not_fit():
    text = "u -> u+1 @ 2 + 40*hillr(v, 12, 4); v -> v+1 @ 2 + 40*hillr(u, 12, 4); w -> w+1 @ u/40"
    model = rxnlang.parse(f"species u = 40, v, w; {text}; u -> u-1 @ u; v -> v-1 @ v; w -> w-1 @ w")
    result = model.cme(max_memory=1.5e8)
    assert result.mean("u") == pytest.approx(float(result.mean("v")), rel=1e-5)


def test_three_long_axes():
    text = "0 -> x @ 12; x -> y @ x; y -> z @ 1.5*y; z -> 0 @ z"
    result = rxnlang.parse(text).cme()
    _, states, probabilities = result.support()
    exact = stats.poisson.pmf(states, [12, 8, 12]).prod(axis=1)
    assert np.abs(probabilities - exact).sum() + 1 - exact.sum() <= result.error <= 1e-6


def test_an_epidemic_ends_in_many_states():
    text = "species S = 149, I = 1, R; S + I -> 2 I @ 0.02*S*I; I -> R @ I"
    final = rxnlang.parse(text).cme()
    assert final.mean("I") < 1e-6
    assert final.marginal("R").sel(R=1) == pytest.approx(1 / 3.98)


def test_a_model_that_changes_has_none():
    with pytest.raises(rxnlang.UnsupportedError, match="no steady state"):
        rxnlang.parse("x -> x+1 @ t; x -> x-1 @ x").cme()


@pytest.mark.filterwarnings("error")
def test_a_long_way_to_the_mode_keeps_to_the_work_limit():
    text = "0 -> x @ if(y >= 0, 3000, 0); x -> y @ x; y -> 0 @ y"
    with pytest.raises(rxnlang.UnsupportedError, match="max_work"):
        rxnlang.parse(text).cme(max_work=1e9)
