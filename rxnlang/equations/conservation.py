"""Conservation laws, found in exact arithmetic."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple

from rxnlang.expr.distributions import draws_in
from rxnlang.network.network import Network, per_structure


class Conservation(NamedTuple):
    """`laws[d]` holds the weights of a conserved sum, by species index.

    Its weight on the dependent species d is 1, and its other species are all `independent`.
    """

    independent: tuple[int, ...]
    laws: dict[int, dict[int, Fraction]]


@per_structure
def conservation(network: Network) -> Conservation:
    """The sums that no reaction changes, whatever the parameters and draws. Events may."""
    index = network.species_index
    directions: list[dict[int, float]] = []
    for reaction in network.reactions:
        # Steps that are multiples of one expression move together; separate draws do not.
        by_factor: dict[object, dict[int, float]] = {}
        for species, written in reaction.change.items():
            step, weight = network.inline(written), 1.0
            if step.op == "neg":
                step, weight = step.args[0], -1.0
            if step.op == "mul" and step.args[0].op == "number":
                step, weight = step.args[1], weight * step.args[0].value
            if step.op == "number":
                by_factor.setdefault(None, {})[index[species]] = weight * step.value
            else:
                by_factor.setdefault(species if draws_in(step) else step, {})[index[species]] = (
                    weight
                )
        directions.extend(by_factor.values())
    return conserved_sums(directions, len(index))


def conserved_sums(directions: Iterable[Mapping[int, float]], size: int) -> Conservation:
    """The sums of `size` coordinates that a move in any of these directions leaves as they are."""
    from sympy import QQ
    from sympy.polys.matrices import DomainMatrix

    distinct = dict.fromkeys(tuple(sorted(move.items())) for move in directions)
    rows = [
        {column: QQ(*Fraction(str(step)).as_integer_ratio()) for column, step in move if step}
        for move in distinct
    ]
    matrix = DomainMatrix(dict(enumerate(filter(None, rows))), (len(rows), size), QQ)
    reduced, pivots = matrix.rref()
    laws = {free: {free: Fraction(1)} for free in sorted(set(range(size)) - set(pivots))}
    for row, entries in reduced.to_dod().items():
        for column, weight in entries.items():
            if column in laws:
                laws[column][pivots[row]] = -Fraction(
                    int(weight.numerator), int(weight.denominator)
                )
    return Conservation(tuple(pivots), laws)
