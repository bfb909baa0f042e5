"""Rates and amounts that are proportional to counts, however they are spelled."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

from rxnlang.expr.distributions import DISCRETE, draw, draws_in
from rxnlang.expr.nodes import ONE, ZERO, Expr, apply, choose, fold, name, number, total, walk
from rxnlang.expr.operations import Sign
from rxnlang.expr.properties import depends_on, factors, sign_of

# Each count is a whole number or a draw of one: so many, of which each is so many, and so on.
Counts = tuple[Expr, ...]


class LinearForm(NamedTuple):
    """The sum of `rest` and of each species times its coefficient, which holds no species."""

    coefficients: dict[str, Expr]
    rest: Expr


class Summand(NamedTuple):
    """An independent part of an amount: `counts` for each molecule of `source`, or else once."""

    source: str | None
    counts: Counts


class LinearForms:
    """Splits inlined expressions into the terms that are linear in `species`, and the rest.

    A coefficient holds none of the `others`, and is not negative by its form alone.
    """

    def __init__(self, species: Collection[str], others: Collection[str] = ()) -> None:
        self._varies = depends_on([*species, *others])
        self._done = {name(key): LinearForm({key: ONE}, ZERO) for key in species}
        self._signs: dict[Expr, Sign] = {}

    def __call__(self, expr: Expr) -> LinearForm:
        form = self.signed(expr)
        is_falling = self.is_negative if form.rest is ZERO else self._has_minus_sign
        falling = {key for key, value in form.coefficients.items() if is_falling(value)}
        if not falling:
            return form
        rising = {key: value for key, value in form.coefficients.items() if key not in falling}
        moved = (value * name(key) for key, value in form.coefficients.items() if key in falling)
        return LinearForm(rising, total((form.rest, *moved)) if rising else expr)

    def signed(self, expr: Expr) -> LinearForm:
        """The form in which a coefficient may have any sign."""
        return fold(expr, self._visit, self._done)

    def is_negative(self, expr: Expr) -> bool:
        """Whether it is below 0, or at most 0, whenever all its names are above 0."""
        signs = sign_of(expr, {}, Sign.POSITIVE, self._signs)
        return signs in (Sign.NEGATIVE, Sign.NOT_POSITIVE)

    def _has_minus_sign(self, expr: Expr) -> bool:
        """As that of g in `(1 - g)*(1 + cos(t))`, whose last factor has no known sign."""
        above, below = factors(expr)
        return sum(part.op == "neg" or self.is_negative(part) for part in (*above, *below)) % 2 == 1

    def _visit(self, node: Expr, forms: list[LinearForm]) -> LinearForm:
        linear = self._linear(node, forms) if any(form.coefficients for form in forms) else None
        return linear or LinearForm({}, node)

    def _linear(self, node: Expr, forms: list[LinearForm]) -> LinearForm | None:
        args, fixed = node.args, [not self._varies(arg) for arg in node.args]
        match node.op:
            case "add":
                return _summed(forms)
            case "neg":
                return _mapped(forms[0], Expr.__neg__)
            case "mul" if any(fixed):
                side = fixed.index(True)
                if not draws_in(args[side]):
                    return _mapped(forms[1 - side], lambda value: args[side] * value)
            case "mul":
                return _if_present(args[0], forms[1]) or _if_present(args[1], forms[0])
            case "div" if fixed[1]:
                return _mapped(forms[0], lambda value: value / args[1])
            case "guarded" if forms[0].rest is ZERO:
                return forms[0]
            case "pow" if args[1] is ONE:
                return forms[0]
            case "if" if fixed[0]:
                then, otherwise = forms[1].coefficients, forms[2].coefficients
                chosen = {
                    key: choose(args[0], then.get(key, ZERO), otherwise.get(key, ZERO))
                    for key in then | otherwise
                }
                return LinearForm(chosen, choose(args[0], forms[1].rest, forms[2].rest))
            case "if" if args[2] is ZERO:
                return _if_present(args[0], forms[1])
            case "max" if len(args) == 2 and ZERO in args:
                form = forms[1 - args.index(ZERO)]
                if len(form.coefficients) == 1 and form.rest is ZERO:
                    return _mapped(form, lambda value: apply("max", 0, value))
        return None


def _mapped(form: LinearForm, change: Callable[[Expr], Expr]) -> LinearForm:
    coefficients = {key: change(value) for key, value in form.coefficients.items()}
    return LinearForm(coefficients, form.rest if form.rest is ZERO else change(form.rest))


def _summed(forms: list[LinearForm]) -> LinearForm:
    parts = defaultdict(list)
    for form in forms:
        for key, value in form.coefficients.items():
            parts[key].append(value)
    sums = {key: total(values) for key, values in parts.items()}
    kept = {key: value for key, value in sums.items() if value is not ZERO}
    return LinearForm(kept, total(form.rest for form in forms))


def _if_present(condition: Expr, form: LinearForm) -> LinearForm | None:
    """`k*x` under a test that there is any x, which changes nothing."""
    if len(form.coefficients) != 1 or form.rest is not ZERO:
        return None
    count = name(*form.coefficients)
    tests = [apply(op, count, bound) for op, bound in (("gt", 0), ("ge", 1), ("ne", 0))]
    return form if condition in (*tests, apply("lt", 0, count)) else None


def terms_of(amount: Expr, forms: LinearForms) -> list[Summand] | None:
    """An inlined amount as a sum of independent terms that are never negative, if it is one.

    The sources are among the species of `forms`. Any other use of a species is left in the counts.
    """
    uses = Counter(arg for node in walk((amount,)) for arg in node.args if draws_in(arg))
    # A function can use its argument twice, and the two terms are then not independent.
    return None if any(count > 1 for count in uses.values()) else _terms(amount, forms)


def _terms(amount: Expr, forms: LinearForms) -> list[Summand] | None:
    if not draws_in(amount):
        return _fixed_terms(amount, forms)
    args = amount.args
    if amount.op == "add":
        parts = [_terms(arg, forms) for arg in args if draws_in(arg)]
        parts.append(_terms(total(arg for arg in args if not draws_in(arg)), forms))
        return None if None in parts else [term for part in parts for term in part or ()]
    if amount.op == "mul":
        drawn, factor = args if draws_in(args[0]) else args[::-1]
        is_count = not draws_in(factor) and _may_be_count(factor, forms)
        return _each_becomes(_terms(drawn, forms), factor) if is_count else None
    if amount.op != "draw" or amount.value[0] not in DISCRETE or draws_in(*args[1:]):
        return None
    family = amount.value[0]
    if family == "binomial":
        return _each_becomes(_terms(args[0], forms), draw(family, (ONE, args[1])))
    if not draws_in(args[0]):
        form = forms(args[0]) if family == "poisson" else LinearForm({}, args[0])
        means: dict[str | None, Expr] = {None: form.rest}
        means.update(form.coefficients)
        return [
            Summand(source, (draw(family, (mean, *args[1:])),))
            for source, mean in means.items()
            if mean is not ZERO
        ]
    if family == "poisson":
        return _each_becomes(_terms(args[0], forms), draw(family, (ONE,)))
    return None


def _fixed_terms(amount: Expr, forms: LinearForms) -> list[Summand] | None:
    form = forms(amount)
    if not all(_may_be_count(part, forms) for part in (form.rest, *form.coefficients.values())):
        form = LinearForm({}, amount)
    if not _may_be_count(form.rest, forms):
        return None
    sizes: dict[str | None, Expr] = {None: form.rest}
    sizes.update(form.coefficients)
    return [
        Summand(source, () if size is ONE else (size,))
        for source, size in sizes.items()
        if size is not ZERO
    ]


def _may_be_count(size: Expr, forms: LinearForms) -> bool:
    if size.op == "number":
        return size.value >= 0 and size.value.is_integer()
    return not forms.is_negative(size)


def _each_becomes(terms: list[Summand] | None, count: Expr) -> list[Summand] | None:
    return None if terms is None else [Summand(x.source, (*x.counts, count)) for x in terms]


def without_one(step: Expr) -> Expr | None:
    """What a step adds besides taking one away, if it is written as taking one away."""
    parts = step.args if step.op == "add" else (step,)
    fixed = total(part for part in parts if part.op == "number")
    return total(part for part in parts if part.op != "number") if fixed is number(-1) else None
