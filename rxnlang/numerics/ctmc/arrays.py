"""Sums, extents and orders of arrays of states."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rxnlang.support.arrays import Floats, States


def sums(places: NDArray[np.integer], amounts: ArrayLike, size: int = 0) -> Floats:
    """The total of the amounts at each place. Unlike `bincount`, floats even if there are none."""
    return np.bincount(places, amounts, size).astype(np.float64, copy=False)


def extents_of(states: States) -> NDArray[np.int64]:
    """How many counts each column spans."""
    return np.array([np.ptp(column) + 1 if column.size else 1 for column in states.T], np.int64)


def sorted_order(states: States, slowest_first: NDArray[np.intp]) -> NDArray[np.intp]:
    """The order that sorts states by these columns."""
    if not states.size:
        return np.arange(len(states))
    key, volume = np.zeros(len(states), np.int64), 1
    for column in slowest_first:
        counts = np.ascontiguousarray(states[:, column])
        low = int(counts.min())
        width = int(counts.max()) - low + 1
        volume *= width
        if volume >= 2**63:
            return np.lexsort(states.T[slowest_first[::-1]])
        key = key * width + (counts - low)
    return np.argsort(key)
