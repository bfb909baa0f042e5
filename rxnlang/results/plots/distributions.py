"""Panels for marginal distributions."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes

from rxnlang.results.plots.figures import BLUE
from rxnlang.results.plots.series import curves

_TIMES_SHOWN = 5
# Tails with less probability than this would only leave the panel empty.
_UNSEEN = 1e-4


def visible_range(marginal: xr.DataArray) -> tuple[float, float]:
    """The values between which nearly all of a one-dimensional distribution lies."""
    values, total = marginal[marginal.dims[0]].values, np.cumsum(marginal.values)
    low, high = np.searchsorted(total, np.array([_UNSEEN, 1 - _UNSEEN]) * total[-1])
    margin = 0.5 if values.dtype.kind == "i" else 0.0
    return values[low] - margin, values[min(high, values.size - 1)] + margin


def draw_marginal(panel: Axes, marginal: xr.DataArray, name: str) -> None:
    """One distribution, or a few through time or along a sweep."""
    if marginal.sizes.get("time", 0) > 1:
        # The start is usually a single spike, which would flatten all the rest.
        later = marginal.isel(time=slice(1, None)) if marginal.time[0] == 0 else marginal
        chosen = np.linspace(0, later.sizes["time"] - 1, _TIMES_SHOWN + 1)[1:].round().astype(int)
        marginal = later.isel(time=np.unique(chosen) if marginal.ndim == 2 else [-1])
    shown = list(curves(marginal, name))
    colours: Any = colormaps["viridis"](np.linspace(0.85, 0, len(shown)))
    for (label, curve), colour in zip(shown, colours if len(shown) > 1 else [BLUE], strict=True):
        x = curve[name].values
        steps = "steps-mid" if x.dtype.kind == "i" else "default"
        panel.plot(x, curve.values, color=colour, label=label, drawstyle=steps)
        if len(shown) == 1:
            step = "mid" if x.dtype.kind == "i" else None
            panel.fill_between(x, curve.values, color=colour, alpha=0.25, step=step)  # type: ignore[arg-type]
    ranges = np.array([visible_range(curve.fillna(0)) for _, curve in shown])
    if ranges[:, 0].min() < ranges[:, 1].max():
        panel.set_xlim(ranges[:, 0].min(), ranges[:, 1].max())
    panel.set(xlabel=name, ylabel=str(marginal.name), ylim=(0, None))
