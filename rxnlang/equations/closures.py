"""Closures: moments above the order that is kept, written in terms of those up to it."""

from collections.abc import Callable, Iterator
from math import comb, prod

from rxnlang.expr.nodes import ONE, ZERO, Expr, apply, choose, total
from rxnlang.expr.polynomials import Monomial, splits
from rxnlang.support.errors import suggest

CLOSURES = ("normal", "lognormal", "low_dispersion")
# The log-normal formula is 0/0 at a count of 0, so it fades in from this mean to twice this.
_LEAST_MEAN = 1e-3


def as_closure(closure: object) -> str | None:
    """The closure's name, however it is hyphenated."""
    if closure is None:
        return None
    if not isinstance(closure, str):
        raise TypeError(f"closure must be one of {', '.join(CLOSURES)}, not {closure!r}")
    for known in CLOSURES:
        if "".join(filter(str.isalpha, closure.lower())) == known.replace("_", ""):
            return known
    raise ValueError(f"there is no closure '{closure}'. {suggest(closure, CLOSURES)}")


class ClosedMoments:
    """Gives any moment, `central` or raw. `unknown` names those that have an equation.

    Of first order, those are the means. With no closure, higher moments are unknowns too.
    """

    def __init__(
        self, unknown: Callable[[Monomial], Expr], order: int, closure: str | None, central: bool
    ) -> None:
        self._unknown, self._order, self._closure, self._central = unknown, order, closure, central
        self._moments: dict[Monomial, Expr] = {(): ONE}
        self._cumulants: dict[Monomial, Expr] = {}

    def __call__(self, monomial: Monomial) -> Expr:
        if monomial not in self._moments:
            self._moments[monomial] = self._moment(monomial)
        return self._moments[monomial]

    def _moment(self, monomial: Monomial) -> Expr:
        if self._central and len(monomial) == 1:
            return ZERO
        if len(monomial) <= self._order or self._closure is None:
            return self._unknown(monomial)
        if self._closure == "normal":
            return self._from_lower_cumulants(monomial)
        if self._closure == "lognormal":
            return (self._central_lognormal if self._central else self._lognormal)(monomial)
        if self._central:
            return ZERO
        return -self._shifted(monomial, lambda part: ZERO if part == monomial else self(part), -1)

    def _from_lower_cumulants(self, monomial: Monomial) -> Expr:
        """The moment less its own cumulant, with the cumulants above the order at zero."""
        return total(
            ways * self._cumulant((monomial[0], *part)) * self(rest)
            for ways, part, rest in splits(monomial[1:])
            if rest and len(part) < self._order
        )

    def _cumulant(self, monomial: Monomial) -> Expr:
        if monomial not in self._cumulants:
            self._cumulants[monomial] = self(monomial) - self._from_lower_cumulants(monomial)
        return self._cumulants[monomial]

    def _shifted(self, monomial: Monomial, moment: Callable[[Monomial], Expr], sign: int) -> Expr:
        """The moment of the variables plus `sign` times their means."""
        return total(
            ways * sign ** len(rest) * moment(part) * self._means(rest)
            for ways, part, rest in splits(monomial)
        )

    def _means(self, monomial: Monomial) -> Expr:
        return prod((self._unknown((i,)) for i in monomial), start=ONE)

    def _powers(self, monomial: Monomial) -> Iterator[tuple[Monomial, int]]:
        """A log-normal raw moment is the product of these powers of lower ones."""
        for ways, part, rest in splits(monomial):
            if part and (below := self._order - len(part)) >= 0:
                yield part, (-1) ** below * ways * comb(len(rest) - 1, below)

    def _lognormal(self, monomial: Monomial) -> Expr:
        """The raw moment, by derivative matching (Singh and Hespanha 2011)."""
        if len(monomial) <= self._order:
            return self._shifted(monomial, self, 1) if self._central else self(monomial)
        powers = [(self._lognormal(part), power) for part, power in self._powers(monomial)]
        if not self._central:
            return prod((moment**power for moment, power in powers), start=ONE)
        # The powers would overflow. With a lower moment of zero, this one is zero too.
        logarithm = total(power * apply("log", moment) for moment, power in powers)
        least = apply("min", 1, *(moment for moment, _ in powers))
        return choose(_is_positive(least), apply("exp", logarithm), 0)

    def _central_lognormal(self, monomial: Monomial) -> Expr:
        """A narrow peak's central moment is lost in its raw ones, but not in their excesses."""
        terms = [
            ways * (-1) ** len(rest) * self._excess(part) for ways, part, rest in splits(monomial)
        ]
        room = (
            self._unknown((i,)) - 10 * apply("sqrt", apply("abs", self((i, i))))
            for i in dict.fromkeys(monomial)
        )
        value = choose(
            _is_positive(apply("min", 1, *room)),
            self._means(monomial) * total(terms),
            self._shifted(monomial, self._lognormal, -1),
        )
        means = (self._unknown((i,)) / _LEAST_MEAN - 1 for i in dict.fromkeys(monomial))
        weight = _is_positive(apply("min", 1, *means))
        return choose(weight, weight * value, 0)

    def _excess(self, monomial: Monomial) -> Expr:
        """A raw moment over the product of its means, less 1."""
        if len(monomial) <= self._order:
            parts = splits(monomial)
            return total(ways * self(part) / self._means(part) for ways, part, _ in parts if part)
        # log1p and expm1, in the operations that expressions have.
        excesses = ((self._excess(part), power) for part, power in self._powers(monomial))
        half = total(power * apply("atanh", u / (2 + u)) for u, power in excesses if u is not ZERO)
        return 2 * apply("exp", half) * apply("sinh", half)


def _is_positive(expr: Expr) -> Expr:
    """Not a comparison, at which the ODE solver would stop to look for a jump."""
    return apply("max", expr, 0)
