"""The mean of a function of draws, by summing or integrating over each draw in turn."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike, NDArray

from rxnlang.expr.distributions import ContinuousFamily, DiscreteFamily, distribution_of, draws_in
from rxnlang.expr.intervals import enclose, named_ranges
from rxnlang.expr.nodes import Expr, name, number, substitute, walk
from rxnlang.expr.operations import COMPARISONS, evaluate, expand_macros
from rxnlang.expr.peaks import is_curve, may_hide_peak
from rxnlang.expr.properties import depends_on
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import Span, UnsupportedError

# Errors relative to the mean of the absolute value: what is sought, and the worst that is accepted.
# Rounding a wide draw has thousands of jumps, and ends between the two.
_SOUGHT, _ACCEPTED = 1e-10, 1e-6
# Evaluations for each case of one integral, for all its cases, and in all: a few seconds' worth.
_MOST_PER_CASE, _MOST_AT_ONCE, _MOST_IN_ALL = 1e6, 3e6, 2e7
# A tail or a cell with less probability than this is not searched.
_NEGLIGIBLE = 1e-17

# The first cells, in standard deviations of a normal variable. Its density underflows past 37.
_HALF = np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 13, 17, 22, 29, 37.0])
_EDGES = np.concatenate([-_HALF[::-1], [0], _HALF])
# Past this a quantile may round to the end of the support, and a function of it overflow.
_RELIABLE = 8.0
# The Clenshaw-Curtis rule has both ends among its points, so a jump cannot lie outside them.
_POINTS = chebyshev.chebpts2(13)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_POINTS, _POINTS.size - 1))
_WEIGHTS = np.array([0 if k % 2 else 2 / (1 - k * k) for k in range(_POINTS.size)]) @ _TO_SERIES
_CELL = np.dtype(
    [("case", np.intp), ("sums", float, 3)]
    + [(field, float) for field in ("start", "end", "error", "doubt")]
)

Cases = dict[str, Floats]


class Integrand(NamedTuple):
    """The `value` of a "mean" node, whose operands give the `names` in `body`."""

    body: Expr
    names: tuple[str, ...]
    span: Span | None

    def __call__(self, *values: ArrayLike) -> Floats:
        return np.vectorize(lambda *given: _mean(self, given), otypes=[float])(*values, 0.0)[()]


class _TooCostlyError(Exception):
    pass


@lru_cache(maxsize=1024)
def _mean(integrand: Integrand, values: tuple[float, ...]) -> float:
    body, span = expand_macros(integrand.body), integrand.span
    cases = {key: np.array([value]) for key, value in zip(integrand.names, values, strict=False)}
    draws = " and ".join(dict.fromkeys(f"{node.value[0]}()" for node in draws_in(body)))
    try:
        with np.errstate(all="ignore"):
            mean, size, error = _Averager().average(body, cases, 1)[:, 0]
    except _TooCostlyError:
        cause = f"the mean of this function of {draws} takes too many terms to compute"
    else:
        if np.isfinite(mean) and error <= _ACCEPTED * size:
            return float(mean)
        cause = f"no finite mean was found for this function of {draws}"
    remedy = "Only add and multiply draws, or use simulate(), which needs no mean."
    raise UnsupportedError(cause, remedy, span)


class _Averager:
    """Results have a column for each case: the mean, that of the absolute value, and the error."""

    def __init__(self) -> None:
        self._left = _MOST_IN_ALL

    def average(self, body: Expr, cases: Cases, count: int) -> Floats:
        def column(expr: Expr) -> Floats:
            return np.broadcast_to(evaluate(expr, cases), count)

        draws = draws_in(body)
        if not draws:
            values = column(body)
            return np.stack([values, np.abs(values), np.zeros(count)])
        family, key = distribution_of(draws[0]), f"#draw {len(draws)}"
        args = list(map(column, draws[0].args))
        args = [np.where(family.allows(*args), arg, np.nan) for arg in args]
        inner = _Inner(self, substitute(body, {draws[0]: name(key)}), key, cases)
        if isinstance(family, DiscreteFamily):
            return _sum(inner, family, args)
        assert isinstance(family, ContinuousFamily)
        return _integral(inner, family, args)

    def spend(self, evaluations: float) -> None:
        self._left -= evaluations
        if self._left < 0:
            raise _TooCostlyError


class _Inner(NamedTuple):
    """What is left to average once the draw called `key` has a value."""

    averager: _Averager
    body: Expr
    key: str
    cases: Cases

    def at(self, case: NDArray[np.intp], drawn: Floats) -> Floats:
        given = {key: values[case] for key, values in self.cases.items()}
        return self.averager.average(self.body, given | {self.key: drawn}, case.size)

    def may_hide(self, case: NDArray[np.intp], drawn: Floats) -> NDArray[np.bool_]:
        """Whether a condition or a curve may do something unseen within each row of `drawn`."""
        ranges, varies = named_ranges([self.key]), depends_on([self.key])
        given = {key: values[case, None] for key, values in self.cases.items()}
        low, high = ranges[self.key]
        given |= {self.key: drawn, low.value: drawn[:, :1], high.value: drawn[:, -1:]}
        hides = np.zeros(case.size, bool)
        for node in walk([self.body]):
            is_step = node.op in (*COMPARISONS, "floor", "ceil") and varies(node)
            if (is_step or is_curve(node, varies, corners=True)) and not draws_in(node):
                seen = evaluate(node, given)
                least, most = (evaluate(end, given)[:, 0] for end in enclose(node, ranges))
                hides |= may_hide_peak(least, most, seen.min(1), seen.max(1), np.abs(seen).max(1))
        return hides


def _sum(inner: _Inner, family: DiscreteFamily, args: list[Floats]) -> Floats:
    """Over a window about the mean, which widens until its outer half adds nothing."""
    given = dict(zip(family.arguments, args, strict=True))
    mean, variance = (
        evaluate(family.cumulant(order, *map(name, given)), given) for order in (1, 2)
    )
    is_valid, count = np.isfinite(mean), mean.size
    reach = np.ceil(np.where(is_valid, 16 * np.sqrt(variance), 0) + 16)
    centre = np.rint(np.where(is_valid, mean, 0))
    while True:
        low = np.maximum(centre - reach, 0)
        sizes = centre + reach - low + 1
        inner.averager.spend(sizes.sum())
        case = np.repeat(np.arange(count), sizes.astype(np.intp))
        drawn = np.arange(case.size) + (low - np.cumsum(sizes) + sizes)[case]
        weights = np.exp(family.log_pmf(drawn, *(arg[case] for arg in args)))
        case, drawn, weights = (column[weights > 0] for column in (case, drawn, weights))
        # Dividing by the total takes out the rounding error that large counts share.
        weights /= np.bincount(case, weights, count)[case]
        terms = weights * inner.at(case, drawn)
        sums = np.array([np.bincount(case, row, count) for row in terms], float)
        is_outer = np.abs(drawn - centre[case]) > reach[case] / 2
        widens = np.bincount(case, is_outer * terms[1], count) > _SOUGHT * sums[1]
        widens |= np.bincount(case, is_outer * weights, count) > _SOUGHT
        if not widens.any():
            # Where the probabilities underflow first, the last term shows if the series diverges.
            is_last = weights < 1e-290
            sums[2] += np.bincount(case, is_last * terms[1], count)
            return np.where(is_valid, sums, np.nan)
        reach[widens] *= 2


def _integral(inner: _Inner, family: ContinuousFamily, args: list[Floats]) -> Floats:
    """Over a normal variable that has the draw as its quantile, halving the worst cells."""
    count = args[0].size

    def measured(case: NDArray[np.intp], start: Floats, end: Floats) -> NDArray[np.void]:
        inner.averager.spend(case.size * _POINTS.size)
        half = (end - start)[:, None] / 2
        z = start[:, None] + half * (1 + _POINTS)
        drawn = family.from_normal(z, *(arg[case, None] for arg in args))
        density = half * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
        terms = density * inner.at(case.repeat(_POINTS.size), drawn.ravel()).reshape(3, *z.shape)
        is_lost = ~np.isfinite(terms).all(0) & (np.abs(z) > _RELIABLE)
        terms[:, is_lost] = 0
        is_last = is_lost.any(1) | (np.abs(z).max(1) >= _EDGES[-1])
        cells = np.empty(case.size, _CELL)
        cells["case"], cells["start"], cells["end"] = case, start, end
        cells["sums"] = (terms @ _WEIGHTS).T
        # What the last cells hold is all that shows of what lies beyond them.
        cells["sums"][:, 2] += is_last * terms[1].max(1)
        cells["error"] = ~is_last * np.abs(terms[0] @ _TO_SERIES[-3:].T).sum(1)
        cells["doubt"] = (~is_last & inner.may_hide(case, drawn)) * (density @ _WEIGHTS)
        return cells

    def totals(values: Floats) -> Floats:
        return np.asarray(np.bincount(cells["case"], values, count), np.float64)

    case = np.repeat(np.arange(count), _EDGES.size - 1)
    cells = measured(case, np.tile(_EDGES[:-1], count), np.tile(_EDGES[1:], count))
    left = int(min(_MOST_PER_CASE * count, _MOST_AT_ONCE)) // (2 * _POINTS.size)
    while left:
        # The errors of many jumps have either sign, and so add in squares.
        allowed = _SOUGHT * totals(cells["sums"][:, 1]) / np.sqrt(totals(np.ones(cells.size)))
        excess = cells["error"] / (allowed[cells["case"]] + 4 * cells["sums"][:, 2])
        excess[cells["doubt"] > _NEGLIGIBLE] = np.inf
        middle = (cells["start"] + cells["end"]) / 2
        worst = np.flatnonzero((excess > 1) & (cells["start"] < middle) & (middle < cells["end"]))
        # Where not all can be halved again and again, the worst half of them go first.
        room = left if 4 * worst.size < left else min(left, (worst.size + 1) // 2)
        worst = worst[np.argsort(-excess[worst])[:room]]
        if not worst.size:
            break
        left -= worst.size
        split, cut = cells[worst], middle[worst]
        starts, ends = np.append(split["start"], cut), np.append(cut, split["end"])
        halves = measured(np.tile(split["case"], 2), starts, ends)
        cells = np.concatenate([np.delete(cells, worst), halves])
    mean, size, error = map(totals, cells["sums"].T)
    error += np.sqrt(totals(cells["error"] ** 2))
    return np.stack([mean, size, np.where(totals(cells["doubt"]) > _SOUGHT, np.inf, error)])


def numerical_mean(expr: Expr, names: tuple[str, ...], span: Span | None) -> Expr:
    """A number, or if the expression has `names`, a node that is computed from their values."""
    integrand = Integrand(expr, names, span)
    return Expr("mean", tuple(map(name, names)), integrand) if names else number(float(integrand()))
