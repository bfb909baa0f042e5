"""Whether a first-order network settles, and how long it may take."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rxnlang.equations.first_order import Offspring
from rxnlang.expr.distributions import with_mean_draws
from rxnlang.expr.operations import evaluate
from rxnlang.solvers.cme.generating.moves import Actor, Move, UnsuitedError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Relaxation times to wait. Steps grow eightfold once all is at rest, so many cost little.
_WAIT = 1e3
# A simulation has no such steps, and has forgotten its start after this share of the wait.
SETTLED_SHARE = 0.04
# A rate of decay under this share of the fastest rate beside it could be rounding.
_RESOLVED = 1e-13


def settling_time(moves: Sequence[Move], values: Mapping[str, float]) -> float:
    """A time after which the distribution is that of the limit, to rounding.

    Each class of actors that lead to each other must die out, or else keep its number of members
    and be fed for a limited time only. For any other the states have the last word.
    """
    from scipy.sparse.csgraph import breadth_first_order, connected_components

    rated = [move for move in moves if evaluate(move.rate, values) > 0]
    index, growth = mean_equations(rated, values)
    count, labels = connected_components(growth, connection="strong")
    keeps = np.ones(count, bool)
    for move in rated:
        own = labels[index[move.source]]
        inside = [mean for child, mean in _children(move, values) if labels[index[child]] == own]
        is_drawn = any(x and labels[index.get(key, 0)] == own for key, x in move.offspring)
        is_kept = inside == ([] if move.target == move.source else [1.0])
        keeps[own] &= move.source is None or (is_kept and not is_drawn)
    time = 1.0 if not rated else 0.0
    for label in range(count):
        members = np.flatnonzero(labels == label)
        if keeps[label]:
            fed = labels[breadth_first_order(growth, members[0], return_predecessors=False)]
            if (keeps[fed] & (fed != label)).any():
                raise UnsuitedError
        block = growth[members][:, members].toarray()
        decays = np.sort(-np.linalg.eigvals(block).real)[int(keeps[label]) :]
        if decays.size and not decays[0] > _RESOLVED * np.abs(block).max():
            raise UnsuitedError
        time += (members.size / decays[:1]).sum()
    return _WAIT * time


def mean_equations(
    moves: Sequence[Move], values: Mapping[str, float]
) -> tuple[dict[Actor, int], "csr_array"]:
    """A place for each actor, and A in d(means)/dt = means A. The outside has a mean of 1."""
    from scipy.sparse import csr_array

    index: dict[Actor, int] = {None: 0}
    edges = []
    for move in moves:
        source, rate = index.setdefault(move.source, len(index)), float(evaluate(move.rate, values))
        for child, mean in _children(move, values):
            edges.append((source, index.setdefault(child, len(index)), rate * mean))
        if move.target != move.source:
            edges.append((source, source, -rate))
    rows, columns, flows = np.array(edges).reshape(-1, 3).T
    places = rows.astype(np.int32), columns.astype(np.int32)
    return index, csr_array((flows, places), (len(index), len(index)))


def _children(move: Move, values: Mapping[str, float]) -> list[tuple[Actor, float]]:
    """What a move gives, and how many on average. A source that stays is not counted."""
    changed = [(move.target, 1.0)] * (move.target not in (None, move.source))
    return [*changed, *((key, mean) for key, mean in _means(move.offspring, values) if mean > 0)]


def _means(offspring: Offspring, values: Mapping[str, float]) -> list[tuple[str, float]]:
    return [
        (key, float(np.prod([evaluate(with_mean_draws(count), values) for count in counts])))
        for key, counts in offspring
    ]
