"""Conservation laws as formulas, with the totals that the start values give them."""

from fractions import Fraction
from math import lcm

import sympy

from rxnlang.equations.conservation import conservation, conserved_sums
from rxnlang.equations.jumps import event_outcomes
from rxnlang.expr.distributions import draws_in
from rxnlang.expr.nodes import ZERO, Expr, name, names_in, substitute
from rxnlang.network.network import Network
from rxnlang.support.errors import UnsupportedError
from rxnlang.symbolic.convert import Converter

Coefficients = dict[int, Fraction]


def conservation_laws(network: Network, convert: Converter) -> list[sympy.Eq]:
    """The sums that neither reactions nor events change, with whole and mostly positive weights."""
    laws = list(conservation(network).laws.values())
    if network.events:
        laws = _kept_by_events(network, laws, convert)
    equations = []
    for law in _without_differences(laws):
        scale = lcm(*(weight.denominator for weight in law.values()))
        whole = {i: weight * scale for i, weight in law.items()}
        equations.append(sympy.Eq(*_sides(network, whole, convert), evaluate=False))
    return equations


def dependent_species(network: Network, convert: Converter) -> dict[sympy.Symbol, sympy.Expr]:
    """Each species that a conservation law determines, in terms of the others."""
    formulas = {}
    for dependent, law in conservation(network).laws.items():
        for species in (network.species[i] for i in law):
            if draws_in(_start(network, species.name)):
                raise UnsupportedError(
                    "a closed form does not take random start values in a conserved total",
                    "Give a fixed start value, or use the numeric solvers.",
                    species.span,
                )
        conserved, value = _sides(network, law, convert)
        symbol = sympy.Symbol(network.species[dependent].name)
        formulas[symbol] = value - conserved + symbol
    return formulas


def _sides(
    network: Network, law: Coefficients, convert: Converter
) -> tuple[sympy.Expr, sympy.Expr]:
    weights = {network.species[i].name: sympy.Rational(weight) for i, weight in law.items()}
    return (
        sympy.Add(*(weight * sympy.Symbol(key) for key, weight in weights.items())),
        sympy.Add(*(weight * convert(_start(network, key)) for key, weight in weights.items())),
    )


def _start(network: Network, species: str) -> Expr:
    value = network.inline(network.quantities[species].value or ZERO)
    while others := names_in(value) & network.species_index.keys():
        starts = {name(key): network.quantities[key].value or ZERO for key in others}
        value = network.inline(substitute(value, starts))
    return value


def _kept_by_events(
    network: Network, laws: list[Coefficients], convert: Converter
) -> list[Coefficients]:
    """The combinations of the laws in which the events' changes cancel, term by term."""
    directions: dict[tuple[int, sympy.Expr], dict[int, float]] = {}
    for position, event in enumerate(network.events):
        for key, outcome in event_outcomes(network, event).items():
            named = {node: name(f"draw {node.value}") for node in draws_in(outcome)}
            change = convert(substitute(outcome, named) - name(key), event.span)
            for term, size in change.as_coefficients_dict().items():
                row = directions.setdefault((position, term), {})
                for column, law in enumerate(laws):
                    weight = law.get(network.species_index.get(key, -1), 0)
                    row[column] = row.get(column, 0.0) + float(size * weight)
    combinations = conserved_sums(directions.values(), len(laws)).laws.values()
    return [_combined([(laws[k], times) for k, times in each.items()]) for each in combinations]


def _without_differences(laws: list[Coefficients]) -> list[Coefficients]:
    """Add positive laws to the others, so that `B - A` beside `A + C` reads `B + C`."""
    positive = [law for law in laws if min(law.values()) > 0]
    tidied = []
    for law in laws:
        for other in positive:
            lacking = max(-law.get(i, 0) / weight for i, weight in other.items())
            if lacking > 0:
                law = _combined([(law, Fraction(1)), (other, lacking)])
        tidied.append(law)
    return tidied


def _combined(parts: list[tuple[Coefficients, Fraction]]) -> Coefficients:
    weights: Coefficients = {}
    for law, times in parts:
        for i, weight in law.items():
            weights[i] = weights.get(i, 0) + times * weight
    return {i: weight for i, weight in weights.items() if weight}
