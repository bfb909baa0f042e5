"""The reactions as arrays, so that a large network is gone through in Python only once."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, count
from operator import attrgetter, itemgetter
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rxnlang.expr.nodes import Expr
from rxnlang.network.network import Network, per_structure
from rxnlang.network.statements import Side
from rxnlang.support.arrays import Positions

T = TypeVar("T", bound=Hashable)


class Terms(NamedTuple):
    """Rows of (species, value) pairs. Row j is at `first[j]:first[j + 1]`."""

    first: Positions
    species: Positions
    value: NDArray[np.float64]

    @property
    def row(self) -> Positions:
        """The row that each pair is in."""
        return np.repeat(np.arange(self.first.size - 1), np.diff(self.first))

    def rows_with(self, marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Whether each row has a marked pair."""
        return np.bincount(self.row[marked], minlength=self.first.size - 1) > 0

    def take(self, rows: Positions) -> "Terms":
        sizes = self.first[rows + 1] - self.first[rows]
        places = np.repeat(self.first[rows], sizes) + ranks(sizes)
        return Terms(starts(sizes), self.species[places], self.value[places])


class ReactionArrays(NamedTuple):
    """Reaction j is `sides[left[j]] -> sides[right[j]] @ rates[rate[j]]`, unless it is `updating`.

    Each distinct rate, as written, and each distinct side is listed once.
    """

    rates: list[Expr]
    rate: Positions
    sides: list[Side]
    left: Positions
    right: Positions
    updating: list[int]
    labels: dict[int, str]


def starts(sizes: Positions) -> Positions:
    """Where each of consecutive rows of these sizes starts, and where the last one ends."""
    return np.concatenate(([0], np.cumsum(sizes)))


def ranks(sizes: Positions) -> Positions:
    """The place of each item within its row: 0, 1, 0, 1, 2 for the sizes 2 and 3."""
    first = starts(sizes)
    return np.arange(first[-1]) - np.repeat(first[:-1], sizes)


def distinct(items: Iterable[T]) -> tuple[list[T], Positions]:
    """The distinct items in order of appearance, and which of them each item is."""
    numbers: dict[T, int] = defaultdict(count().__next__)
    positions = np.fromiter(map(numbers.__getitem__, items), np.intp)
    return list(numbers), positions


def as_terms(network: Network, rows: Sequence[Side]) -> Terms:
    pairs = list(chain.from_iterable(rows))
    species = map(network.species_index.__getitem__, map(itemgetter(0), pairs))
    return Terms(
        starts(np.fromiter(map(len, rows), np.intp)),
        np.fromiter(species, np.intp),
        np.fromiter(map(itemgetter(1), pairs), np.float64),
    )


@per_structure
def reaction_arrays(network: Network) -> ReactionArrays:
    reactions = network.reactions
    rates, rate = distinct(map(attrgetter("rate"), reactions))
    sides, side = distinct(chain.from_iterable(map(attrgetter("reactants", "products"), reactions)))
    updating = [position for position, item in enumerate(reactions) if item.updates]
    labels = {position: item.label for position, item in enumerate(reactions) if item.label}
    return ReactionArrays(rates, rate, sides, side[0::2], side[1::2], updating, labels)


@per_structure
def side_terms(network: Network) -> Terms:
    """The species and counts of each of `ReactionArrays.sides`."""
    return as_terms(network, reaction_arrays(network).sides)


@per_structure
def net_changes(network: Network) -> Terms:
    """Each reaction's products minus its reactants, without the zeros, and in the order written.

    The row of a reaction that has updates is empty.
    """
    arrays = reaction_arrays(network)
    terms = side_terms(network).take(np.column_stack((arrays.left, arrays.right)).ravel())
    reaction, is_product = np.divmod(terms.row, 2)
    steps = np.where(is_product, terms.value, -terms.value)
    # A side names a species once, so only a reactant and a product can be alike.
    keys = reaction * len(network.species) + terms.species
    order = np.argsort(keys, kind="stable")
    twice = np.flatnonzero(np.diff(keys[order]) == 0)
    steps[order[twice]] += steps[order[twice + 1]]
    steps[order[twice + 1]] = 0
    kept = steps != 0
    sizes = np.bincount(reaction[kept], minlength=arrays.rate.size)
    return Terms(starts(sizes), terms.species[kept], steps[kept])
