"""A density whose grid may be finer at some times than at others."""

import math
from functools import reduce

import numpy as np
import xarray as xr

from rxnlang.results.distribution import MAX_TABLE_CELLS, Distribution
from rxnlang.support.errors import UnsupportedError


class Density(Distribution):
    def marginal(self, *names: str) -> xr.DataArray:
        """The joint density of these species or observables, interpolated to one grid."""
        if self.times is None:
            return super().marginal(*names)
        parts = [self.at(time).marginal(*names) for time in self.times]
        axes = {key: reduce(np.union1d, (part[key].values for part in parts)) for key in names}
        shape = (len(parts), *map(len, axes.values()))
        if math.prod(shape) > MAX_TABLE_CELLS:
            raise UnsupportedError(
                f"one table for all times would have more than {MAX_TABLE_CELLS:,} cells",
                "Name fewer species, or choose one time with at().",
            )
        table = np.empty(shape)
        for row, part in zip(table, parts, strict=True):
            values = part.values
            for axis, key in enumerate(names):
                values = _resampled(values, axis, part[key].values, axes[key])
            row[...] = values
        return xr.DataArray(table, {"time": self.times, **axes}, ("time", *names), "density")


def _resampled(values: np.ndarray, axis: int, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Linear between the old nodes and 0 beyond, scaled to keep the mass of a lone node too."""

    def along(line: np.ndarray) -> np.ndarray:
        found = np.interp(new, old, line, 0.0, 0.0)
        before, after = (
            np.trapezoid(y, x) if x.size > 1 else y[0] for y, x in ((line, old), (found, new))
        )
        return found * (before / after) if after > 0 else found

    return np.apply_along_axis(along, axis, values)
