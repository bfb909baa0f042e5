"""The communicating classes of a chain, and which of them can never be left."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.support.arrays import Indices


class Partition(NamedTuple):
    """Each state's class, and whether that is closed. Transitions never lead to a higher label."""

    labels: Indices
    closed: NDArray[np.bool_]


def communicating_classes(
    size: int, sources: Indices, targets: Indices, leaks: NDArray[np.bool_] | None = None
) -> Partition:
    """A class is not closed either if one of its states `leaks` out of the chain."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    # Stored by target, transitions that are in order of their sources need no sorting.
    graph = csr_array((np.ones(sources.size), (targets, sources)), (size, size))
    count, labels = connected_components(graph, connection="strong")
    labels = count - 1 - labels
    is_closed = np.ones(count, bool)
    if leaks is not None:
        is_closed[labels[leaks]] = False
    if count > 1:
        is_closed[labels[sources[labels[sources] != labels[targets]]]] = False
    return Partition(labels, is_closed[labels])
