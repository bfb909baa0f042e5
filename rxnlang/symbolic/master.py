"""The chemical master equation as one formula."""

from collections.abc import Callable, Container

import sympy

from rxnlang.equations.draw_moments import reaction_amounts
from rxnlang.expr.distributions import draws_in
from rxnlang.expr.nodes import name, substitute
from rxnlang.network.kinetics import propensity
from rxnlang.network.network import Network
from rxnlang.network.statements import Reaction
from rxnlang.support.errors import UnsupportedError
from rxnlang.symbolic.convert import Converter

# Each reaction's term lists every species.
_MAX_ENTRIES = 200_000

_CHANCES: dict[str, Callable[..., sympy.Expr]] = {
    "geometric": lambda k, mean: mean**k / (1 + mean) ** (k + 1),
    "poisson": lambda k, mean: mean**k * sympy.exp(-mean) / sympy.factorial(k),
    "negative_binomial": lambda k, mean, size: (
        sympy.binomial(k + size - 1, k) * mean**k * size**size / (mean + size) ** (k + size)
    ),
    "binomial": lambda k, n, p: sympy.binomial(n, k) * p**k * (1 - p) ** (n - k),
}


def master_equation(network: Network, convert: Converter) -> sympy.Eq:
    if len(network.species) * len(network.reactions) > _MAX_ENTRIES:
        raise UnsupportedError(
            f"the master equation is too long to write: species times reactions is over "
            f"{_MAX_ENTRIES:,}",
            "It is determined by the propensities and the stoichiometry.",
        )
    taken = {*network.quantities}
    probability = sympy.Function(_unused("P", taken))
    counts, time = [sympy.Symbol(item.name) for item in network.species], sympy.Symbol("t")
    now = probability(*counts, time)
    gains, rates = [], []
    for reaction in network.reactions:
        rate = convert(propensity(network, reaction), reaction.span)
        before, weight, ranges = _origin(network, reaction, convert)
        gain = weight * rate.xreplace(before) * now.xreplace(before)
        gains.append(sympy.Sum(gain, *ranges) if ranges else gain)
        rates.append(rate)
    change = sympy.Add(*gains, -now * sympy.Add(*rates))
    return sympy.Eq(sympy.Derivative(now, time), change, evaluate=False)


def _origin(
    network: Network, reaction: Reaction, convert: Converter
) -> tuple[dict[sympy.Symbol, sympy.Expr], sympy.Expr, list[tuple]]:
    """The counts before a firing, the chance of its draws, and the range of each draw."""
    amounts = reaction_amounts(network, reaction)
    draws = draws_in(*amounts.values())
    sizes = {node: name(_unused(f"j_{i}", network.quantities)) for i, node in enumerate(draws, 1)}
    weight, ranges = sympy.S.One, []
    for node in reversed(draws):
        law = node.value[0]
        if law not in _CHANCES:
            cause = f"the master equation has no sum over the real values of {law}()"
            raise UnsupportedError(cause, "Use a draw of whole numbers.", reaction.span)
        size, args = convert(sizes[node]), [convert(substitute(arg, sizes)) for arg in node.args]
        weight *= _CHANCES[law](size, *args)
        ranges.append((size, 0, args[0] if law == "binomial" else sympy.oo))
    before = {
        sympy.Symbol(key): convert(name(key) - substitute(step, sizes), reaction.span)
        for key, step in amounts.items()
    }
    return before, weight, ranges


def _unused(wanted: str, taken: Container[str]) -> str:
    while wanted in taken:
        wanted += "r"
    return wanted
