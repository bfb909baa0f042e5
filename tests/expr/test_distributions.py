"""The records of the distributions, against SciPy and against the samplers."""

import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from scipy import stats

from rxnlang.expr.distributions import DISCRETE, DISTRIBUTIONS, draw
from rxnlang.expr.nodes import name, number
from rxnlang.expr.operations import evaluate
from rxnlang.kernels.draws import execute_with_draws
from rxnlang.kernels.program import Assembler
from rxnlang.symbolic.convert import to_sympy

CASES = [
    ("geometric", (4.0,), stats.nbinom(1, 0.2)),
    ("poisson", (2.5,), stats.poisson(2.5)),
    ("negative_binomial", (6.0, 1.5), stats.nbinom(1.5, 0.2)),
    ("binomial", (7.0, 0.3), stats.binom(7, 0.3)),
    ("uniform", (1.0, 4.0), stats.uniform(1, 3)),
    ("exponential", (2.0,), stats.expon(scale=2)),
    ("beta", (2.0, 5.5), stats.beta(2, 5.5)),
    ("normal", (1.0, 2.0), stats.norm(1, 2)),
    ("lognormal", (0.3, 0.5), stats.lognorm(0.5, scale=np.exp(0.3))),
    ("gamma", (3.5, 2.0), stats.gamma(3.5, scale=2)),
]
each = pytest.mark.parametrize(("key", "args", "peer"), CASES, ids=[case[0] for case in CASES])
each_count = pytest.mark.parametrize(("key", "args", "peer"), CASES[:4], ids=list(DISCRETE))


def test_every_distribution_has_a_case():
    assert [case[0] for case in CASES] == list(DISTRIBUTIONS)


@each
def test_cumulants_and_central_moments(key, args, peer):
    family, given = DISTRIBUTIONS[key], list(map(number, args))
    mean, variance, third, fourth = (evaluate(family.cumulant(k, *given), {}) for k in (1, 2, 3, 4))
    shape = mean, variance, third / variance**1.5, fourth / variance**2
    assert shape == pytest.approx(peer.stats("mvsk"), rel=1e-9, abs=1e-12)
    sixth = peer.expect(lambda x: (x - mean) ** 6)
    assert evaluate(family.central_moment(6, *given), {}) == pytest.approx(sixth, rel=1e-6)


@each
def test_formulas_and_supports(key, args, peer):
    family, given = DISTRIBUTIONS[key], list(map(number, args))
    formula = to_sympy(family.formula(name("x"), *given))
    for x in peer.ppf([0.05, 0.5, 0.99]):
        expected = peer.pmf(x) if family.is_discrete else peer.pdf(x)
        assert float(formula.subs("x", x)) == pytest.approx(expected, rel=1e-10)
    assert tuple(end.value for end in family.support(*given)) == peer.support()


@each_count
def test_probabilities_far_into_the_tail(key, args, peer):
    family, counts = DISCRETE[key], np.arange(150.0)
    np.testing.assert_allclose(family.log_pmf(counts, *args), peer.logpmf(counts), rtol=1e-11)
    np.testing.assert_allclose(family.tail(counts + 1, *args), peer.sf(counts), rtol=1e-10)
    a, b = family.recurrence(*args)
    near = counts[:7]
    np.testing.assert_allclose((a + b * near) / (near + 1), peer.pmf(near + 1) / peer.pmf(near))


@each_count
def test_scores_are_derivatives(key, args, peer):
    family, counts = DISCRETE[key], np.arange(8.0)
    for position, score in list(enumerate(family.score(counts, *args)))[family.has_trials :]:
        step = 1e-6 * np.eye(len(args))[position]
        rise = family.log_pmf(counts, *(args + step)) - family.log_pmf(counts, *(args - step))
        np.testing.assert_allclose(score, rise / 2e-6, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("key", "args", "value"),
    [
        ("geometric", (0.0,), 0),
        ("poisson", (0.0,), 0),
        ("negative_binomial", (0.0, 2.0), 0),
        ("binomial", (3.0, 1.0), 3),
        ("binomial", (0.0, 0.5), 0),
    ],
)
def test_draws_that_are_certain(key, args, value):
    counts = np.arange(5.0)
    np.testing.assert_allclose(np.exp(DISCRETE[key].log_pmf(counts, *args)), counts == value)
    assert np.isfinite([score[value] for score in DISCRETE[key].score(counts, *args)]).all()


@pytest.mark.parametrize(("key", "args", "peer"), CASES[4:])
def test_quantiles(key, args, peer):
    z = np.array([-7, -1, 0.3, 7])
    expected = np.where(z < 0, peer.ppf(stats.norm.cdf(z)), peer.isf(stats.norm.sf(z)))
    np.testing.assert_allclose(DISTRIBUTIONS[key].from_normal(z, *args), expected, rtol=1e-9)


@pytest.mark.parametrize("key", DISTRIBUTIONS)
def test_the_samplers_take_just_the_domain(key):
    family = DISTRIBUTIONS[key]
    assembler = Assembler([family.arguments], leading=["#a", "#b", "#c", "#d"])
    block = assembler.block([draw(key, tuple(map(name, family.arguments)))])
    program = assembler.finish()
    edges = [-np.inf, -1, -1e-20, 0, 1e-3, 0.5, 1, 1.5, 0.3 / 0.1, 70, np.inf, np.nan]
    for args in product(edges, repeat=len(family.arguments)):
        registers = program.registers(dict(zip(family.arguments, args, strict=True)))
        registers[:4] = [1.1, 2.3, 3.7, 4.9]
        execute_with_draws(program.code, block.start, block.stop, registers)
        assert np.isnan(registers[block.outputs[0]]) != family.allows(*args), args


def test_reading_a_model_with_draws_imports_no_large_library():
    script = (
        "import sys, rxnlang\n"
        "rxnlang.parse('species x ~ round(gamma(2, 3)); x -> x + poisson(2) @ 1').describe()\n"
        "assert not {'scipy', 'sympy', 'numba'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
