"""Means and covariances: of an ensemble, of linear noise, or of moment equations."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from rxnlang.network.errors import UnknownNameError, UnsupportedError, suggest
from rxnlang.results.summary import Summary


class Moments(Summary):
    """Wraps a Dataset of `mean`, `variance` and `covariance`, along `species` and `species_2`."""

    def __init__(self, data: xr.Dataset) -> None:
        self._build: Callable[[], xr.Dataset] = data.copy
        self.attrs = data.attrs

    @cached_property
    def _data(self) -> xr.Dataset:
        """Labelling the arrays takes longer than a small solve, so it waits until it is needed."""
        return self._build()

    @classmethod
    def from_arrays(
        cls,
        names: Sequence[str],
        times: NDArray[np.float64] | None,
        mean: NDArray[np.float64],
        spread: NDArray[np.float64],
        attrs: dict[str, Any],
        leading: tuple[str, ...] = (),
    ) -> "Moments":
        """`mean` is (time, name), and `spread` is (time, name, name), or only the variances.

        At steady state `times` is None, and the arrays have no time axis. `leading` names any axes
        that come first.
        """
        dims = (*leading, "species") if times is None else (*leading, "time", "species")
        coords: dict[str, Any] = {"species": list(names)}
        if times is not None:
            coords["time"] = times
        data = {"mean": (dims, mean), "variance": (dims, spread)}
        if spread.ndim > mean.ndim:
            coords["species_2"] = list(names)
            data["variance"] = (dims, np.einsum("...ii->...i", spread))
            data["covariance"] = ((*dims, "species_2"), spread)
        moments = cls.__new__(cls)
        moments._build, moments.attrs = partial(xr.Dataset, data, coords), attrs
        return moments

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._data.indexes["species"])

    def mean(self, name: str) -> xr.DataArray:
        return self._select("mean", species=name).rename(name)

    def cov(self, first: str, second: str) -> xr.DataArray:
        if first == second:
            return self._select("variance", species=first)
        if "covariance" not in self._data:
            raise UnsupportedError(
                f"with {len(self.names):,} variables, only variances were kept",
                f"Ask for fewer, as in record=['{first}', '{second}'].",
            )
        return self._select("covariance", species=first, species_2=second)

    def to_xarray(self) -> xr.Dataset:
        return self._data.assign_attrs(self.attrs)

    def __repr__(self) -> str:
        shown = self._data[["mean", "variance"]]
        when = "steady state"
        if "time" in shown.dims:
            shown, when = shown.isel(time=-1, drop=True), f"t = {float(shown.time[-1]):g}"
        return f"Moments ({self.attrs['method']}) at {when}\n{shown.to_dataframe()}"

    def _select(self, statistic: str, **names: str) -> xr.DataArray:
        for name in names.values():
            if name not in self._data.indexes["species"]:
                raise UnknownNameError(f"the result has no '{name}'", suggest(name, self.names))
        return self._data[statistic].sel(names, drop=True)
