"""The distributions that a draw can follow: one record for each. `kernels.draws` samples them.

Formulas take and give expressions. Numerical functions take arrays, which broadcast, and import
SciPy only when they are called, so that reading a model stays quick.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rxnlang.expr.nodes import ONE, ZERO, Expr, apply, fold, number, total, walk
from rxnlang.expr.operations import is_whole
from rxnlang.support.arrays import Floats

Formula = Callable[..., Expr]


class ArgumentRange(NamedTuple):
    """The values that an argument may have, in words and as a test. All are finite."""

    words: str
    holds: Callable[[Floats], NDArray[np.bool_]]


_REAL = ArgumentRange("finite", np.isfinite)
_NOT_NEGATIVE = ArgumentRange("finite and not negative", lambda x: (x >= 0) & (x < np.inf))
_POSITIVE = ArgumentRange("finite and above 0", lambda x: (x > 0) & (x < np.inf))
_PROBABILITY = ArgumentRange("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
_TRIALS = ArgumentRange("a whole number, 0 or more", lambda x: is_whole(x) & (x > -0.5))


@dataclass(frozen=True, kw_only=True)
class DistributionFamily:
    """Each function takes the distribution's arguments last, in order.

    `formula(x, ...)` is the probability or density at x, and `support(...)` the least and greatest
    value. `cumulant(order, ...)` is the mean at order 1 and the variance at order 2.
    """

    name: str
    domains: dict[str, ArgumentRange]
    cumulant: Formula
    formula: Formula
    support: Callable[..., tuple[Expr, Expr]] = lambda *args: (ZERO, number(math.inf))
    # Whether the second argument must be at least the first.
    is_ordered: bool = False
    # Whether the first argument is a number of trials, and so the greatest value.
    has_trials: bool = False

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(self.domains)

    @property
    def is_discrete(self) -> bool:
        return isinstance(self, DiscreteFamily)

    @property
    def requirement(self) -> str:
        """The domain as a sentence, for the remedy of an error."""
        parts = [f"{key} must be {domain.words}" for key, domain in self.domains.items()]
        order = ", and at least a" * self.is_ordered
        return f"In {self.name}({', '.join(self.domains)}), {'; '.join(parts)}{order}."

    def allows(self, *args: ArrayLike | None) -> NDArray[np.bool_]:
        """Whether each set of arguments is in the domain. None stands for one not yet known."""
        given = [None if arg is None else np.asarray(arg, np.float64) for arg in args]
        allowed = np.array(True)
        for domain, arg in zip(self.domains.values(), given, strict=True):
            allowed = allowed if arg is None else allowed & domain.holds(arg)
        if self.is_ordered and given[0] is not None and given[1] is not None:
            return allowed & (given[0] <= given[1])
        return allowed

    def mean(self, *args: Expr) -> Expr:
        return self.cumulant(1, *args)

    def variance(self, *args: Expr) -> Expr:
        return self.cumulant(2, *args)

    def central_moment(self, order: int, *args: Expr) -> Expr:
        cumulants = {k: self.cumulant(k, *args) for k in range(2, order + 1)}
        moments = [ONE, ZERO]
        for n in range(2, order + 1):
            terms = (
                math.comb(n - 1, k - 1) * cumulants[k] * moments[n - k] for k in range(2, n + 1)
            )
            moments.append(total(terms))
        return moments[order]


@dataclass(frozen=True, kw_only=True)
class DiscreteFamily(DistributionFamily):
    """A distribution on 0, 1, 2, ...

    `log_pmf(k, ...)` keeps its relative accuracy far into the tails, and `score(k, ...)` lists its
    derivatives by each argument (0 by a number of trials). `tail(k, ...)` is P(X >= k), for k >= 1.
    `recurrence(...)`, of arrays or expressions, is (a, b) in P(k + 1)/P(k) = (a + b*k)/(k + 1).
    """

    log_pmf: Callable[..., Floats]
    score: Callable[..., list[Floats]]
    tail: Callable[..., Floats]
    recurrence: Callable[..., tuple[Any, Any]]
    # The formula of log P(0), in the interpreter's operations, which include log1p.
    log_pmf_at_zero: Formula


@dataclass(frozen=True, kw_only=True)
class ContinuousFamily(DistributionFamily):
    """`from_normal(z, ...)` is the quantile at which a standard normal variable has the value z."""

    from_normal: Callable[..., Floats]


def _special() -> ModuleType:
    from scipy import special

    return special


def _count_cumulant(order: int, mean: Expr, odds: Expr) -> Expr:
    """Of a count whose factorial cumulants are (k - 1)! * mean * odds^(k - 1)."""
    return mean * total(
        _stirling(order, k) * math.factorial(k - 1) * odds ** (k - 1) for k in range(1, order + 1)
    )


def _stirling(n: int, k: int) -> int:
    """The ways to split n things into k groups."""
    return sum((-1) ** (k - j) * math.comb(k, j) * j**n for j in range(k + 1)) // math.factorial(k)


def _from_raw_moments(raw: Formula, variance: Formula) -> Formula:
    """Cumulants from `raw(order, ...)`. The variance has a formula in which nothing cancels."""

    def cumulant(order: int, *args: Expr) -> Expr:
        found = [ZERO, raw(1, *args), variance(*args)]
        for n in range(3, order + 1):
            lower = (math.comb(n - 1, k - 1) * found[k] * raw(n - k, *args) for k in range(1, n))
            found.append(raw(n, *args) - total(lower))
        return found[order]

    return cumulant


def _uniform_cumulant(order: int, a: Expr, b: Expr) -> Expr:
    if order % 2:
        return (a + b) / 2 if order == 1 else ZERO
    # The Bernoulli number over the order, from the series of x/(exp(x) - 1).
    series = [1.0]
    for n in range(1, order + 1):
        series.append(-sum(series[k] / math.factorial(n + 1 - k) for k in range(n)))
    divisor = 1 / (series[order] * math.factorial(order - 1))
    return (b - a) ** order / float(f"{divisor:.13g}")


def _over(count: Floats, divisor: Floats) -> Floats:
    """The ratio, which is 0 for a count of 0 whatever the divisor."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(count == 0, 0.0, np.divide(count, divisor))


def _poisson_log_pmf(k: Floats, mean: Floats) -> Floats:
    return _special().xlogy(k, mean) - mean - _special().gammaln(k + 1)


def _binomial_log_pmf(k: Floats, n: Floats, p: Floats) -> Floats:
    special, n = _special(), np.rint(n)
    misses = np.maximum(n - k, 0)
    ways = -np.log1p(n) - special.betaln(k + 1, misses + 1)
    return np.where(k <= n, ways + special.xlogy(k, p) + special.xlog1py(misses, -p), -np.inf)


def _binomial_score(k: Floats, n: Floats, p: Floats) -> list[Floats]:
    by_p = _over(k, p) - _over(np.maximum(np.rint(n) - k, 0), 1 - p)
    return [np.zeros_like(by_p), by_p]


def _binomial_tail(k: Floats, n: Floats, p: Floats) -> Floats:
    n = np.rint(n)
    return np.where(k <= n, _special().betainc(k, np.maximum(n - k, 0) + 1, p), 0.0)


def _negative_binomial_log_pmf(k: Floats, mean: Floats, size: Floats | float) -> Floats:
    ways = -np.log(k + size) - _special().betaln(size, k + 1)
    return ways + _special().xlogy(k, mean / (mean + size)) - size * np.log1p(mean / size)


def _negative_binomial_score(k: Floats, mean: Floats, size: Floats | float) -> list[Floats]:
    rise = _special().digamma(k + size) - _special().digamma(size)
    return [
        _over(k, mean) - (k + size) / (mean + size),
        rise - np.log1p(mean / size) + (mean - k) / (mean + size),
    ]


def _by_tails(z: Floats, lower: Callable[..., Floats], upper: Callable[..., Floats]) -> Floats:
    """A quantile from the probability of the nearer tail, which does not round to 1."""
    tail = _special().ndtr(-np.abs(z))
    return np.where(z < 0, lower(tail), upper(tail))


def _gamma_from_normal(z: Floats, shape: Floats, scale: Floats) -> Floats:
    special = _special()
    return scale * _by_tails(
        z, lambda p: special.gammaincinv(shape, p), lambda p: special.gammainccinv(shape, p)
    )


def _beta_from_normal(z: Floats, a: Floats, b: Floats) -> Floats:
    inverse = _special().betaincinv
    return _by_tails(z, lambda p: inverse(a, b, p), lambda p: 1 - inverse(b, a, p))


def _normal_density(x: Expr, mean: Expr, sd: Expr) -> Expr:
    return apply("exp", -((x - mean) ** 2) / (2 * sd**2)) / (sd * apply("sqrt", 2 * apply("pi")))


def _gamma_function(x: Expr) -> Expr:
    return apply("factorial", x - 1)


# The order is that of the interpreter's opcodes. Only sympy takes the operation "choose".
_FAMILIES: Sequence[DistributionFamily] = (
    DiscreteFamily(
        name="geometric",
        domains={"mean": _NOT_NEGATIVE},
        cumulant=lambda order, mean: _count_cumulant(order, mean, mean),
        formula=lambda k, mean: mean**k / (1 + mean) ** (k + 1),
        log_pmf=lambda k, mean: _special().xlogy(k, mean / (1 + mean)) - np.log1p(mean),
        score=lambda k, mean: [_over(k, mean) - (k + 1) / (mean + 1)],
        tail=lambda k, mean: np.exp(_special().xlogy(k, mean / (1 + mean))),
        recurrence=lambda mean: (mean / (1 + mean), mean / (1 + mean)),
        log_pmf_at_zero=lambda mean: -apply("log1p", mean),
    ),
    DiscreteFamily(
        name="poisson",
        domains={"mean": _NOT_NEGATIVE},
        cumulant=lambda order, mean: mean,
        formula=lambda k, mean: mean**k * apply("exp", -mean) / apply("factorial", k),
        log_pmf=_poisson_log_pmf,
        score=lambda k, mean: [_over(k, mean) - 1],
        tail=lambda k, mean: _special().gammainc(k, mean),
        recurrence=lambda mean: (mean, 0 * mean),
        log_pmf_at_zero=lambda mean: -mean,
    ),
    DiscreteFamily(
        name="negative_binomial",
        domains={"mean": _NOT_NEGATIVE, "size": _POSITIVE},
        cumulant=lambda order, mean, size: _count_cumulant(order, mean, mean / size),
        formula=lambda k, mean, size: (
            apply("choose", k + size - 1, k) * mean**k * size**size / (mean + size) ** (k + size)
        ),
        log_pmf=_negative_binomial_log_pmf,
        score=_negative_binomial_score,
        tail=lambda k, mean, size: _special().betainc(k, size, mean / (mean + size)),
        recurrence=lambda mean, size: (mean / (1 + mean / size), mean / (mean + size)),
        log_pmf_at_zero=lambda mean, size: -size * apply("log1p", mean / size),
    ),
    DiscreteFamily(
        name="binomial",
        domains={"n": _TRIALS, "p": _PROBABILITY},
        cumulant=lambda order, n, p: _count_cumulant(order, n * p, -p),
        formula=lambda k, n, p: apply("choose", n, k) * p**k * (1 - p) ** (n - k),
        support=lambda n, p: (ZERO, n),
        log_pmf=_binomial_log_pmf,
        score=_binomial_score,
        tail=_binomial_tail,
        recurrence=lambda n, p: (n * (p / (1 - p)), -(p / (1 - p))),
        log_pmf_at_zero=lambda n, p: n * apply("log1p", -p),
        has_trials=True,
    ),
    ContinuousFamily(
        name="uniform",
        domains={"a": _REAL, "b": _REAL},
        is_ordered=True,
        cumulant=_uniform_cumulant,
        formula=lambda x, a, b: 1 / (b - a),
        support=lambda a, b: (a, b),
        from_normal=lambda z, a, b: _by_tails(
            z, lambda p: a + (b - a) * p, lambda p: b - (b - a) * p
        ),
    ),
    ContinuousFamily(
        name="exponential",
        domains={"mean": _NOT_NEGATIVE},
        cumulant=lambda order, mean: math.factorial(order - 1) * mean**order,
        formula=lambda x, mean: apply("exp", -x / mean) / mean,
        from_normal=lambda z, mean: -mean * _special().log_ndtr(-z),
    ),
    ContinuousFamily(
        name="beta",
        domains={"a": _POSITIVE, "b": _POSITIVE},
        cumulant=_from_raw_moments(
            lambda order, a, b: math.prod(((a + k) / (a + b + k) for k in range(order)), start=ONE),
            lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
        ),
        formula=lambda x, a, b: (
            x ** (a - 1)
            * (1 - x) ** (b - 1)
            * _gamma_function(a + b)
            / (_gamma_function(a) * _gamma_function(b))
        ),
        support=lambda a, b: (ZERO, ONE),
        from_normal=_beta_from_normal,
    ),
    ContinuousFamily(
        name="normal",
        domains={"mean": _REAL, "sd": _NOT_NEGATIVE},
        cumulant=lambda order, mean, sd: {1: mean, 2: sd * sd}.get(order, ZERO),
        formula=_normal_density,
        support=lambda mean, sd: (number(-math.inf), number(math.inf)),
        from_normal=lambda z, mean, sd: mean + sd * z,
    ),
    ContinuousFamily(
        name="lognormal",
        domains={"mu": _REAL, "sigma": _NOT_NEGATIVE},
        cumulant=_from_raw_moments(
            lambda order, mu, sigma: apply("exp", order * mu + order * order * sigma * sigma / 2),
            lambda mu, s: (apply("exp", s * s) - 1) * apply("exp", 2 * mu + s * s),
        ),
        formula=lambda x, mu, sigma: _normal_density(apply("log", x), mu, sigma) / x,
        from_normal=lambda z, mu, sigma: np.exp(mu + sigma * z),
    ),
    ContinuousFamily(
        name="gamma",
        domains={"shape": _POSITIVE, "scale": _NOT_NEGATIVE},
        cumulant=lambda order, shape, scale: math.factorial(order - 1) * shape * scale**order,
        formula=lambda x, k, s: x ** (k - 1) * apply("exp", -x / s) / (_gamma_function(k) * s**k),
        from_normal=_gamma_from_normal,
    ),
)
DISTRIBUTIONS = {family.name: family for family in _FAMILIES}
DISCRETE = {family.name: family for family in _FAMILIES if isinstance(family, DiscreteFamily)}


def draw(distribution: str, args: tuple[Expr, ...], serial: int = 0) -> Expr:
    return Expr("draw", args, (distribution, serial))


def distribution_of(node: Expr) -> DistributionFamily:
    return DISTRIBUTIONS[node.value[0]]


def draws_in(*roots: Expr) -> list[Expr]:
    """The draw nodes, inner ones first."""
    return [node for node in walk(roots) if node.op == "draw"]


def with_mean_draws(expr: Expr) -> Expr:
    """A typical value, with each draw at its mean. The true mean is `expectation`."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        return distribution_of(node).mean(*args) if node.op == "draw" else node.with_args(args)

    return fold(expr, visit)
