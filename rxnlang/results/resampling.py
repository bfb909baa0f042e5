"""Moves a density onto another grid."""

import numpy as np
import xarray as xr
from scipy.interpolate import PchipInterpolator

from rxnlang.results.axes import Axis
from rxnlang.support.arrays import Floats


def resampled(density: xr.DataArray, grid: dict[str, Floats]) -> xr.DataArray:
    """The density on new nodes that span the old.

    The cumulative probability is what is interpolated, and monotonically, so that a spike keeps
    its mass and no density is negative.
    """
    values = density.values
    for key, nodes in grid.items():
        axis, old = density.dims.index(key), density[key].values
        masses = np.moveaxis(values, axis, -1) * Axis(old).widths
        if old.size == 1:
            moved = masses * (np.arange(nodes.size) == abs(nodes - old[0]).argmin())
        else:
            below = np.insert(masses.cumsum(-1), 0, 0.0, -1)
            # Far in a tail, the reciprocal of a slope overflows, which rightly makes it flat.
            with np.errstate(over="ignore"):
                cumulative = PchipInterpolator(_edges(old), below, -1)
            moved = np.diff(cumulative(_edges(nodes).clip(old[0], old[-1]))).clip(0)
        values = np.moveaxis(moved / Axis(nodes).widths, -1, axis)
    coords = {key: grid.get(str(key), density[key].values) for key in density.dims}
    return xr.DataArray(values, coords, density.dims, density.name)


def _edges(nodes: Floats) -> Floats:
    return np.concatenate([nodes[:1], (nodes[:-1] + nodes[1:]) / 2, nodes[-1:]])
