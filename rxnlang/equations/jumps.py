"""The rates at which reactions move the counts: the terms of the Kramers-Moyal expansion."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

from rxnlang.equations.draw_moments import joint_moment, reaction_amounts
from rxnlang.expr.nodes import Expr
from rxnlang.expr.polynomials import Monomial, Polynomial, summed
from rxnlang.network.kinetics import propensity
from rxnlang.network.network import Network
from rxnlang.network.statements import Reaction

Rate = Callable[[Network, Reaction], Expr]


class Jump(NamedTuple):
    """A reaction's rate times the mean product of its steps in the species of `monomial`."""

    monomial: Monomial
    value: Expr
    reaction: Reaction


def jumps(
    network: Network, species: Sequence[str], order: int, rate: Rate = propensity
) -> Iterator[Jump]:
    """The terms up to `order`. Reactions with one rate are merged, so opposite steps cancel."""
    index = {key: position for position, key in enumerate(species)}
    sharing = defaultdict(list)
    for reaction in network.reactions:
        sharing[rate(network, reaction)].append(reaction)
    for shared, reactions in sharing.items():
        terms = (term for own in reactions for term in step_moments(network, own, index, order))
        for monomial, moment in summed(terms).items():
            yield Jump(monomial, moment * shared, reactions[0])


def drift_and_diffusion(
    network: Network, species: Sequence[str], rate: Rate = propensity
) -> Polynomial:
    """The drift of species i at key (i,), and the diffusion at (i, j) with i <= j, unless zero."""
    return summed((jump.monomial, jump.value) for jump in jumps(network, species, 2, rate))


def step_moments(
    network: Network, reaction: Reaction, index: dict[str, int], order: int
) -> Iterator[tuple[Monomial, Expr]]:
    """The mean of each product of up to `order` of the reaction's steps in the indexed species."""
    amounts = reaction_amounts(network, reaction)
    steps = {index[key]: step for key, step in amounts.items() if key in index}
    for size in range(1, order + 1):
        for monomial in combinations_with_replacement(sorted(steps), size):
            yield monomial, joint_moment((steps[i] for i in monomial), reaction.span)
