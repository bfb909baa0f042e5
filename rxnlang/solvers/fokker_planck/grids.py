"""Moves probability between lattices, and compares it across them."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from rxnlang.results.distribution import Snapshot
from rxnlang.solvers.cme.space.lookup import distinct
from rxnlang.support.arrays import Floats, States


def corners(points: Floats) -> tuple[States, NDArray[np.intp], Floats]:
    """The nodes around each point, which point each is for, and weights that keep its position."""
    below = np.floor(points)
    shifts = np.array(list(product((0, 1), repeat=points.shape[1])))[:, None]
    weights = np.where(shifts, points - below, 1 - (points - below)).prod(axis=2)
    shift, point = np.nonzero(weights)
    return (below[point] + shifts[shift, 0]).astype(np.int64), point, weights[shift, point]


def distances(coarse: Sequence[Snapshot], fine: Sequence[Snapshot], halved: list[int]) -> Floats:
    """The L1 distance at each time, where `fine` has half the spacing on these axes.

    Comparing densities at the shared nodes suits a smooth peak, and comparing masses suits a
    point mass, such as that of extinction. The smaller distance counts.
    """
    found, seen = [], None
    for rough, smooth in zip(coarse, fine, strict=True):
        if seen != (id(rough.states), id(smooth.states)):
            seen = id(rough.states), id(smooth.states)
            points = smooth.states.astype(np.float64)
            points[:, halved] /= 2
            nodes, sources, weights = corners(points)
            shared, places = distinct(np.vstack([nodes, rough.states]))
            where, shape = (places[: len(nodes)], sources), (len(shared), len(points))
            by_mass = csr_array((weights, where), shape)
            by_density = csr_array(((weights == 1) * 2.0 ** len(halved), where), shape)
        before = np.bincount(places[len(nodes) :], rough.probabilities, len(shared))
        after = (by_mass @ smooth.probabilities, by_density @ smooth.probabilities)
        found.append(min(np.abs(before - masses).sum() for masses in after))
    return np.array(found)
