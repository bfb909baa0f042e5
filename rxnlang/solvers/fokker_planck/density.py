"""A density whose grid may be finer at some times than at others."""

import math
from functools import reduce

import numpy as np
import xarray as xr

from rxnlang.results.distribution import MAX_TABLE_CELLS, Distribution
from rxnlang.results.resampling import resampled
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
        table = np.array([resampled(part, axes).values for part in parts])
        return xr.DataArray(table, {"time": self.times, **axes}, ("time", *names), "density")
