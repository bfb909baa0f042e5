import math

import numpy as np
import pytest
from scipy.linalg import expm

from rxnlang import SimulationError, UnsupportedError, parse

GENE = "m -> m+1 @ 2; m -> m-1 @ 0.2*m; p -> p+1 @ 10*m; p -> p-1 @ 0.05*p"
TELEGRAPH = "species off = 1, on, x; off <-> on @ 2*off, 3*on; on -> on + x @ 50*on; x -> 0 @ x"
Q = math.exp(-1)


@pytest.mark.parametrize(
    ("text", "mean", "variance"),
    [
        ("x -> x+1 @ 50; x -> x-1 @ 0.5*x", 100, 100),
        (GENE.replace("p", "x"), 2000, 2000 * (1 + 10 / 0.25)),
        (TELEGRAPH, 20, 20 * (1 + 50 * 3 / (5 * 6))),
        ("x -> x+1 @ 99 - 0.99*x; x -> x-1 @ 0.01*x", 99, 0.99),
        ("x -> x + geometric(4) @ 2; x -> x-1 @ x", 8, 40),
        ("param n = 3; x -> x + n @ 2; x -> x-1 @ x", 6, 12),
        ("species x = 4, y; x <-> y @ x, 3*y", 3, 0.75),
        ("species x ~ poisson(4), y; x <-> y @ x, 3*y", 3, 3),
        ("species y = 1e12, x; y <-> x @ 1e-12*y, x", 1, 1),
        ("species A = 2, B = 2, x; A + B <-> x @ A*B, x", 1, 1 / 3),
        ("species x = 5; x -> x-1 @ x", 0, 0),
        ("species x, v; x -> x+1 @ 3; x -> x-1 @ x; v -> v+1 @ x*v", 3, 3),
        ("y -> y+1 @ 9; y -> y-1 @ y; observe x = sqrt(y)", 3, 0.25),
        ("species x = 3", 3, 0),
    ],
)
def test_stationary_moments(text, mean, variance):
    result = parse(text).lna()
    assert (result.mean("x").item(), result.var("x").item()) == pytest.approx((mean, variance))


@pytest.mark.parametrize(
    ("text", "time", "mean", "variance"),
    [
        ("0 -> x + x @ 3", 1, 6, 12),
        ("species x = 1; x -> x+1 @ x", 1, 1 / Q, (1 - Q) / Q**2),
        ("species x = 20; x -> x-1 @ x", 1, 20 * Q, 20 * Q * (1 - Q)),
        (
            "species x = 50; x -> x+1 @ 50; x -> x-1 @ 0.5*x",
            2,
            100 - 50 * Q,
            100 - 50 * Q - 50 * Q**2,
        ),
        ("x -> x+1 @ 10*sin(pi*t)^2", 2, 10, 10),
        ("x -> x+1 @ if(t > 50 and t < 50.01, 1000, 0)", 100, 10, 10),
        ("param k = 0; x -> x+1 @ k; at 1: k = 5; at 2: k = 0", 3, 5, 5),
        ("x -> x + poisson(3) @ 2", 1, 6, 24),
        ("species x = 16; every 1: x = binomial(x, 0.5)", 2, 4, 3),
        ("x -> x+1 @ 2; every 10: x = binomial(x, 0.5)", 25, 25, 25),
        ("species y = 12, x; at 1: x = binomial(y, 0.5), y = y - x; at 2: x = x + y", 2, 12, 0),
        ("species x = 10; at 1: let f = uniform(0, 1), x = binomial(x, f)", 1, 5, 10),
        ("species x ~ poisson(20); x -> x-1 @ x", 1, 20 * Q, 20 * Q),
        ("species a = 1, x; a -> a-1 @ 1e16*a; x -> x+1 @ 0.1", 100, 10, 10),
        ("param c = 1; y -> y+1 @ 2; observe x = c*y; at 1: c = 3", 2, 12, 36),
        ("species x = 3", 1, 3, 0),
        ("x -> x+1 @ if(x < 100, 10, 1)", 15, 105, 1 + 5),
    ],
)
def test_moments_in_time(text, time, mean, variance):
    result = parse(text).lna([time])
    found = result.mean("x").item(), result.var("x").item()
    assert found == pytest.approx((mean, variance), rel=1e-6, abs=1e-9)


def test_covariances_reach_their_steady_values():
    model = parse(GENE + "; observe s = m + p")
    for result in (model.lna(), model.lna([1000])):
        assert result.cov("m", "p").item() == pytest.approx(400)
        assert result.cov("s", "m").item() == pytest.approx(410)


def test_starts():
    model = parse("param k = 4; x -> x + 2 @ k; x -> x-1 @ x; at 0: k = 0")
    assert model.lna([1], start="stationary").var("x") == pytest.approx(12 * Q**2 + 8 * Q * (1 - Q))
    poisson = parse("x -> x+1 @ 6; x -> x-1 @ x").cme()
    assert model.lna([1], start=poisson).var("x") == pytest.approx(6 * Q, rel=1e-3)


def test_many_species_in_a_stiff_ring_are_multinomial():
    size = 40
    rates = np.where(np.arange(size) % 3, 1.0, 1e4)
    lines = [f"x{i} -> x{(i + 1) % size} @ {rate}*x{i}" for i, rate in enumerate(rates)]
    model = parse("\n".join(lines)).set(x0=100)
    generator = np.roll(np.diag(rates), 1, axis=0) - np.diag(rates)
    for result, shares in [
        (model.lna([5]), expm(5 * generator)[:, 0]),
        (model.lna(), 1 / rates / (1 / rates).sum()),
    ]:
        names = [f"x{i}" for i in range(size)]
        found = result.to_xarray().covariance.sel(species=names, species_2=names).squeeze()
        assert np.abs(found - 100 * (np.diag(shares) - np.outer(shares, shares))).max() < 1e-3


@pytest.mark.parametrize(
    ("text", "times", "error", "message"),
    [
        (
            "species x = 2; x -> x+1 @ 6 + 6*x^2; x -> x-1 @ 11*x + x^3",
            None,
            UnsupportedError,
            "unstable",
        ),
        (
            "species S = 9, I = 1; S + I -> 2 I @ S*I; I -> 0 @ 5*I",
            None,
            UnsupportedError,
            "restoring",
        ),
        ("x -> x+1 @ if(x < 10, 5, 0); x -> x-1 @ 0.1*x", None, UnsupportedError, "restoring"),
        ("x -> x+1 @ if(x < 10, 5, 0); x -> x-1 @ 0.1*x", 10, UnsupportedError, "threshold"),
        ("param k = 1; x -> x+1 @ k; at 1: k = x", 2, UnsupportedError, "parameter 'k' random"),
        ("x -> x+1 @ 1; when x > 3: x = 0", 2, UnsupportedError, "conditional events"),
        ("species x = 9; x -> x+1 @ 5 - x", 2, SimulationError, "propensity of reaction 1 is -4"),
    ],
)
def test_refusals(text, times, error, message):
    with pytest.raises(error, match=message):
        parse(text).lna(times)
