"""The chemical master equation as one formula."""

from collections.abc import Container

import sympy

from rxnlang.equations.jumps import reaction_amounts
from rxnlang.expr.distributions import distribution_of, draws_in
from rxnlang.expr.nodes import name, substitute
from rxnlang.network.kinetics import propensity
from rxnlang.network.network import Network
from rxnlang.network.statements import Reaction
from rxnlang.support.errors import UnsupportedError
from rxnlang.symbolic.convert import Converter

# Each reaction's term lists every species.
_MAX_ENTRIES = 200_000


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
    """The counts before a firing, the probability of its draws, and the range of each draw."""
    amounts = reaction_amounts(network, reaction)
    draws = draws_in(*amounts.values())
    sizes = {node: name(_unused(f"j_{i}", network.quantities)) for i, node in enumerate(draws, 1)}
    weight, ranges = sympy.S.One, []
    for node in reversed(draws):
        family = distribution_of(node)
        if not family.is_discrete:
            cause = f"the master equation has no sum over the real values of {family.name}()"
            raise UnsupportedError(cause, "Use a draw of whole numbers.", reaction.span)
        args = [substitute(arg, sizes) for arg in node.args]
        weight *= convert(family.formula(sizes[node], *args))
        ranges.append((convert(sizes[node]), *map(convert, family.support(*args))))
    before = {
        sympy.Symbol(key): convert(name(key) - substitute(step, sizes), reaction.span)
        for key, step in amounts.items()
    }
    return before, weight, ranges


def _unused(wanted: str, taken: Container[str]) -> str:
    while wanted in taken:
        wanted += "r"
    return wanted
