"""The axis along which a marginal distribution is laid out."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Up to here an axis of counts starts at 0, so that a count is also its position.
FROM_ZERO = 10_000
_MOST_COUNTS = 5_000_000
_DENSITY_BINS = 100


class Axis(NamedTuple):
    """Each value belongs to the nearest of `labels`; an undefined one to a last label of NaN."""

    labels: NDArray[Any]
    binned: bool = False

    @property
    def widths(self) -> NDArray[np.float64]:
        """Of the cells. A grid's first and last nodes are on its ends, and hold half a cell."""
        widths = np.gradient(self.labels) if self.labels.size > 1 else np.full(1, 2.0)
        widths[[0, -1]] /= 1 if self.binned else 2
        return widths

    def places(self, values: NDArray[np.float64]) -> NDArray[np.intp]:
        if self.labels.dtype.kind == "i":
            return (values - self.labels[0]).astype(np.intp)
        with np.errstate(invalid="ignore"):
            between = (self.labels[:-1] + self.labels[1:]) / 2
        between = np.where(np.isfinite(between), between, self.labels[:-1])
        return np.searchsorted(between, values)


def axis_of(columns: list[NDArray[np.float64]], continuous: bool) -> Axis:
    """Every count in the columns' range, or else their distinct values, or else even bins."""
    filled = [column for column in columns if column.size] or [np.zeros(1)]
    if not continuous and all((column == np.floor(column)).all() for column in filled):
        low, high = min(column.min() for column in filled), max(column.max() for column in filled)
        if -(2**53) < low <= high < min(low + _MOST_COUNTS, 2**53):
            return Axis(np.arange(0 if 0 <= low <= FROM_ZERO else int(low), int(high) + 1))
    distinct = np.unique(np.concatenate([np.unique(column) for column in filled]))
    # 0.1*3 and 0.3 are one value.
    repeated = np.isclose(distinct[1:], distinct[:-1], rtol=1e-13, atol=0)
    distinct = distinct[np.append(True, ~repeated)]
    gaps = np.diff(distinct)
    if continuous and gaps.size > _DENSITY_BINS and (np.abs(np.diff(gaps)) > gaps[1:] / 2).any():
        # A function of two coordinates falls unevenly, which would make a jagged density.
        edges = np.linspace(distinct[0], distinct[-1], _DENSITY_BINS + 1)
        return Axis((edges[:-1] + edges[1:]) / 2, binned=True)
    return Axis(distinct)
