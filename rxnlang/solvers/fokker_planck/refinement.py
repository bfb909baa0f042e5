"""Solves on finer and finer lattices, until two of them agree.

Early outputs are narrow. They need the finest lattices but few of their nodes, so each lattice is
followed only as far as the last output that is not yet good enough.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rxnlang.results.distribution import Snapshot
from rxnlang.solvers.fokker_planck.grids import distances
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import UnsupportedError

_INSTEAD = "Use cme or simulate, or lna at large counts; or raise tol or max_work."
TOO_LONG = "this grid, or the finer ones to come, would need more than max_work"
# Far below a molecule, where only an output just after a start from one point needs to go.
_FINEST_SPACING = 2.0**-14
# Two grids can agree on a peak that neither resolves. Only one this fine shows a true point mass.
_POINT_SPACING = 1 / 16


class GridLevel(NamedTuple):
    """Successive outputs that share a lattice, with their estimated errors."""

    snapshots: Sequence[Snapshot]
    spacings: Floats
    errors: Floats


def refine(
    solve: Callable[[Floats, int], tuple[Sequence[Snapshot], float]],
    count: int,
    spacings: Floats,
    coarsest: Floats,
    groups: list[list[int]],
    tol: float,
) -> list[GridLevel]:
    """All `count` outputs, in order.

    `solve` gives the first so many on a lattice, and its work as a share of what is left.
    Each round halves the spacing of the group of axes that has the largest error. Only grids
    within the `coarsest` spacings count as agreeing.
    """
    levels, rises = list[GridLevel](), list[float]()
    snapshots, work = solve(spacings, count)
    changes, errors = np.full((2, len(groups), count), np.inf)
    while count:
        group = int(errors[:, count - 1].argmax())
        spacings = spacings.copy()
        spacings[groups[group]] /= 2
        if spacings.min() < _FINEST_SPACING:
            reached = errors.sum(0).max()
            cause = f"fokker_planck's error is still {reached:.2g} on its finest grid"
            raise UnsupportedError(f"{cause}, against tol={tol:g}", _INSTEAD)
        coarse, earlier = snapshots[:count], work
        snapshots, work = solve(spacings, count)
        change = distances(coarse, snapshots, groups[group])
        # What is left is the sum of all later changes, which fall by 4 each at second order.
        fall = np.nan_to_num(changes[group, :count] / (change + 1e-300), posinf=2.0).clip(2, 4)
        changes[group, :count], errors[group, :count] = change, change / (fall - 1)
        if spacings[groups[group][0]] > _POINT_SPACING:
            errors[group, :count][[_is_narrow(item, groups[group]) for item in snapshots]] = np.inf
        owed = np.log2(2 * (spacings / coarsest)[groups[group]].max() + 1e-300)
        if owed > 0:
            errors[group, :count] = np.inf
        # At best the next grid has a twelfth of this change as its error, and each later a quarter.
        halvings = max(np.ceil(owed), np.ceil(np.log2(change[-1] / (3 * tol) + 1e-300) / 2))
        # On a small grid the work is erratic, so one steep rise shows little.
        rises.append(min(work / (earlier + 1e-300), 2.0 ** (1 + len(groups[group]))))
        if halvings > 0 and work * min(rises[-2:]) ** halvings > 1:
            finer = spacings.copy()
            finer[groups[group]] /= 2**halvings
            raise grid_refusal(finer, TOO_LONG)
        reached = errors.sum(0)[:count]
        count = int(np.flatnonzero(reached > tol).max(initial=-1)) + 1
        if count < len(snapshots):
            levels.insert(0, GridLevel(snapshots[count:], spacings, reached[count:]))
    return levels


def grid_refusal(spacings: Floats, cause: str) -> UnsupportedError:
    listed = " by ".join(f"{spacing:g}" for spacing in spacings)
    return UnsupportedError(f"fokker_planck fails on a grid of spacing {listed}: {cause}", _INSTEAD)


def _is_narrow(snapshot: Snapshot, axes: list[int]) -> bool:
    """Whether the standard deviation is under two nodes on one of these axes."""
    nodes, probabilities = snapshot.states[:, axes].astype(np.float64), snapshot.probabilities
    offsets = nodes - np.average(nodes, axis=0, weights=probabilities)
    return bool((probabilities @ offsets**2 < 4).any())
