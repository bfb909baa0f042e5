"""The figure of means and their spread, or of whole distributions."""

from typing import Protocol, Self, runtime_checkable

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rxnlang.results.plots.distributions import draw_marginal
from rxnlang.results.plots.figures import Names, panel_figure
from rxnlang.results.plots.series import draw_mean


class HasMoments(Protocol):
    @property
    def names(self) -> tuple[str, ...]: ...
    def mean(self, name: str) -> xr.DataArray: ...
    def std(self, name: str) -> xr.DataArray: ...


@runtime_checkable
class HasMarginals(Protocol):
    @property
    def names(self) -> tuple[str, ...]: ...
    def marginal(self, *names: str) -> xr.DataArray: ...


class HasSnapshots(HasMarginals, Protocol):
    def at(self, time: float) -> Self: ...


def plot_summary(result: HasMoments, names: Names) -> Figure:
    def draw(panel: Axes, key: str) -> None:
        if isinstance(result, HasMarginals):
            draw_marginal(panel, result.marginal(key), key)
        else:
            draw_mean(panel, result.mean(key), result.std(key))

    return panel_figure(result.names, draw, names)
