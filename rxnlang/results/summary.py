"""What `Moments` and `Distribution` share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import xarray as xr

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Summary(ABC):
    """Means and covariances by name, each a DataArray over time (a scalar at steady state)."""

    attrs: dict[str, Any]

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The species and observables that can be asked for."""

    @abstractmethod
    def mean(self, name: str) -> xr.DataArray: ...

    @abstractmethod
    def cov(self, first: str, second: str) -> xr.DataArray: ...

    @abstractmethod
    def to_xarray(self) -> xr.Dataset: ...

    def var(self, name: str) -> xr.DataArray:
        return self.cov(name, name).rename(name)

    def std(self, name: str) -> xr.DataArray:
        return self.var(name) ** 0.5

    def fano(self, name: str) -> xr.DataArray:
        """Variance over mean: 1 for a Poisson count, NaN where the mean is 0."""
        return self.var(name) / self.mean(name)

    def plot(self, names: str | Sequence[str] | None = None) -> "Figure":
        from rxnlang.results.plots.summaries import plot_summary

        return plot_summary(self, names)
