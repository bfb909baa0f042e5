"""Panels for values along time or another axis: runs, curves, bands and histograms."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import NDArray

from rxnlang.results.plots.figures import BLUE, ORANGE

SAMPLE_RUNS = 10
_MOST_CURVES = 10
# More than a screen can show, and few enough to draw at once.
_MOST_POINTS, _MOST_BAND_POINTS = 100_000, 2000
_MOST_BINS = 60
_AXES = ("time", "omega", "lag")


def _thinned(size: int, most: int) -> slice:
    return slice(None, None, math.ceil(max(size, 1) / most))


def curves(values: xr.DataArray, along: str) -> Iterator[tuple[str | None, xr.DataArray]]:
    """One curve for each point of a sweep, or an even choice of them, with its label."""
    others = [dim for dim in values.dims if dim != along]
    shape = [values.sizes[dim] for dim in others]
    count = math.prod(shape)
    for position in np.unique(np.linspace(0, count - 1, _MOST_CURVES).round().astype(int)):
        curve = values.isel(dict(zip(others, np.unravel_index(position, shape), strict=True)))
        named = [key for key in curve.coords if values[key].dims and along not in values[key].dims]
        numbers = (
            f"{key} = {curve[key].item():.4g}" for key in named if curve[key].dtype != object
        )
        yield ", ".join(numbers) or None, curve


def main_axis(values: xr.DataArray) -> str | None:
    """Time or its like if it varies, or else the longest dimension that is not `run`."""
    dims = [str(dim) for dim in values.dims if dim != "run" and values.sizes[dim] > 1]
    return max(dims, key=lambda dim: (dim in _AXES, values.sizes[dim]), default=None)


def draw_mean(panel: Axes, mean: xr.DataArray, spread: xr.DataArray | None = None) -> None:
    """Curves along the main axis, each within a band of one `spread`; or else one point."""
    along = main_axis(mean)
    if along is None:
        error = None if spread is None else spread.item()
        panel.errorbar([0], [mean.item()], error, fmt="o", capsize=6, color=BLUE)
        panel.set_xticks([])
        return
    spreads = None if spread is None else curves(spread, along)
    for label, curve in curves(mean, along):
        curve = curve.sortby(along) if along in curve.coords and along not in _AXES else curve
        x, y = curve[along].values, curve.values
        (line,) = panel.plot(x, y, label=label, marker="." if x.size < 25 else None)
        if spreads is not None:
            width = next(spreads)[1].reindex_like(curve).values
            named = None if label else "mean ± 1 standard deviation"
            draw_band(panel, x, y - width, y + width, color=line.get_color(), label=named)
    panel.set_xlabel(along)
    if along == "omega" and (mean > 0).all():
        panel.set(yscale="log", xscale="log" if (mean[along] >= 0).all() else "linear")


def draw_band(panel: Axes, x: Any, low: Any, high: Any, **style: Any) -> None:
    shown = _thinned(len(x), _MOST_BAND_POINTS)
    panel.fill_between(x[shown], low[shown], high[shown], alpha=0.25, linewidth=0, **style)


def draw_sample_runs(panel: Axes, runs: xr.DataArray) -> None:
    shown = runs[:SAMPLE_RUNS, _thinned(runs.sizes["time"], _MOST_POINTS)]
    is_alone = len(shown) == 1
    steps = "steps-post" if shown.dtype.kind == "i" else "default"
    style: dict[str, Any] = {
        "color": BLUE,
        "linewidth": 1.0 if is_alone else 0.6,
        "drawstyle": steps,
    }
    lines = panel.plot(shown.time.values, shown.values.T, alpha=len(shown) ** -0.4, **style)
    if not is_alone:
        lines[0].set_label(f"{len(shown)} of {len(runs):,} runs")
    panel.set_xlabel("time")


def draw_runs(panel: Axes, runs: xr.DataArray) -> None:
    """Sample paths with the mean; a snapshot as a histogram; a sweep as means."""
    if set(runs.dims) - {"run", "time"}:
        draw_mean(panel, runs.mean("run"), runs.std("run") if runs.sizes["run"] > 1 else None)
    elif main_axis(runs) is None:
        draw_histogram(panel, runs.values.ravel())
        panel.set(xlabel=str(runs.name), ylabel="probability")
    else:
        draw_sample_runs(panel, runs)
        if len(runs) > 1:
            panel.plot(runs.time, runs.values.mean(axis=0), color=ORANGE, linewidth=2, label="mean")


def draw_histogram(panel: Axes, values: NDArray[Any], **style: Any) -> None:
    """Probability per unit, in bins that each hold equally many whole numbers."""
    values = values[np.isfinite(values)]
    if not values.size:
        return
    bins: Any = _MOST_BINS
    if (values == np.rint(values)).all():
        low, high = values.min(), values.max()
        width = math.ceil((high - low + 1) / _MOST_BINS)
        bins = np.arange(low - 0.5, high + width, width)
    heights, edges = np.histogram(values, bins, density=True)
    panel.stairs(heights, edges, fill=True, color=BLUE, alpha=0.45, **style)


def draw_trajectories(panel: Axes, values: xr.DataArray, until: float) -> None:
    """Each run from its start, through every event, to the end."""
    run, time = values.run.values, values.time.values
    starts = np.atleast_1d(values.attrs.get("start", np.nan))
    for index in np.unique(run[: np.searchsorted(run, run[:1].sum() + SAMPLE_RUNS)]):
        own = slice(*np.searchsorted(run, [index, index + 1]))
        x, y = time[own], values.values[own]
        shown = _thinned(x.size, _MOST_POINTS)
        start = starts[index if starts.size > 1 else 0]
        panel.step(np.r_[0, x[shown], until], np.r_[start, y[shown], y[-1]], where="post", lw=1)
    panel.set_xlabel("time")


def draw_fixed_points(panel: Axes, values: xr.DataArray, stable: xr.DataArray) -> None:
    for chosen, face, label in ((stable, BLUE, "stable"), (~stable, "white", "not stable")):
        places = np.flatnonzero(chosen.values)
        if places.size:
            panel.plot(places, values.values[places], "o", color=BLUE, mfc=face, label=label)
    panel.set(xlabel="fixed point", xticks=range(values.size))
