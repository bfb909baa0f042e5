"""The points of a sweep, and the labelling of results by them."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from rxnlang.network.errors import UnknownNameError, suggest
from rxnlang.network.names import free_name
from rxnlang.network.network import Network
from rxnlang.results.runs import POINT
from rxnlang.runtime.interpreter import Floats

Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)

MAX_POINTS = 10_000_000
_START, _VALUES = "_start", "#values"
_NODES_PER_NODE = 4


class Points:
    """Each combination of some lists of values, or with `index` the lists side by side."""

    def __init__(
        self, network: Network, lists: Sequence[tuple[Any, ArrayLike]], index: pd.Index | None
    ) -> None:
        if not lists:
            raise ValueError("give something to sweep, as in sweep(kappa=[1, 2, 4])")
        self._index = index
        self._lists: dict[str, Any] = {}
        for given, values in lists:
            key = _quantity(network, given)
            if key in self._lists:
                raise ValueError(f"'{key}' is swept twice")
            self._lists[key] = _as_values(network, key, values)
        held = {parameter.name for parameter in network.parameters} - network.assigned
        self._labels = {key: key + _START * (key not in held) for key in self._lists}
        sizes = tuple(values.size for values in self._lists.values())
        self.shape = sizes if index is None else sizes[:1]
        self.size = math.prod(self.shape)
        if self.size > MAX_POINTS:
            raise ValueError(
                f"a sweep can have at most {MAX_POINTS:,} points, not {self.size:,}; "
                "for values that go together, give a DataFrame with a row for each point"
            )

    def columns(self) -> dict[str, Floats]:
        """Each name's value at every point."""
        lists = list(self._lists.values())
        spread = np.meshgrid(*lists, indexing="ij") if self._index is None else lists
        return {key: values.ravel() for key, values in zip(self._lists, spread, strict=True)}

    def labels(self, taken: Collection[Any]) -> dict[str, str]:
        """What each swept name is called in a result that already has these names."""
        labels: dict[str, str] = {}
        for key, label in self._labels.items():
            labels[key] = free_name(label, {*taken, *labels.values()})
        return labels

    def label(self, result: Labelled) -> Labelled:
        """Turn a leading dimension POINT into the sweep's own, without copying."""
        if isinstance(result, xr.Dataset):
            return self._labelled(result)
        return self._labelled(result.to_dataset(name=_VALUES))[_VALUES].rename(result.name)

    def _labelled(self, result: xr.Dataset) -> xr.Dataset:
        taken = set(map(str, (*result.variables, *result.dims)))
        labels = self.labels(taken)
        dims = tuple(labels.values())
        coords: dict[Any, Any] = {labels[key]: values for key, values in self._lists.items()}
        if self._index is not None:
            dims = (free_name("point", {*taken, *dims}),)
            coords = {key: (dims, values) for key, values in coords.items()}
            coords[dims[0]] = self._index.to_numpy()

        def reshaped(variable: xr.Variable) -> xr.Variable:
            if POINT not in variable.dims:
                return variable
            first = variable.transpose(POINT, ...)
            values = first.values.reshape(*self.shape, *first.shape[1:])
            return xr.Variable((*dims, *first.dims[1:]), values, first.attrs)

        data = {key: reshaped(item.variable) for key, item in result.data_vars.items()}
        coords |= {key: reshaped(item.variable) for key, item in result.coords.items()}
        return xr.Dataset(data, coords, result.attrs)

    def stack(self, results: Sequence[Labelled], fill: Any = np.nan) -> Labelled:
        """One result for each point as one. Where their own labels differ, `fill` pads them."""
        if isinstance(results[0], xr.Dataset) and not isinstance(fill, Mapping):
            fill = {key: False for key, item in results[0].items() if item.dtype == bool}
        options: dict[str, Any] = {"coords": "all", "compat": "equals", "join": "outer"}
        joined = xr.concat(
            results, POINT, fill_value=fill, combine_attrs="drop_conflicts", **options
        )
        return self.label(joined)

    def stack_marginals(self, marginals: Sequence[xr.DataArray], dense: bool) -> xr.DataArray:
        """Probabilities padded with 0, or densities interpolated onto one grid."""
        if dense:
            grid = {dim: _common_grid(marginals, dim) for dim in marginals[0].dims if dim != "time"}
            marginals = [item.interp(grid, kwargs={"fill_value": 0.0}) for item in marginals]
        return self.stack(marginals, 0.0)

    def hold(self, things: Sequence[object]) -> xr.DataArray:
        """One object for each point, in a labelled array."""
        return self.label(xr.DataArray(np.fromiter(things, object, len(things)), dims=POINT))


def _quantity(network: Network, given: Any) -> str:
    key = str(given)
    if key not in network.quantities and key.removesuffix(_START) in network.quantities:
        return key.removesuffix(_START)
    if key not in network.quantities:
        cause = f"cannot sweep '{key}': it is not a parameter or species"
        raise UnknownNameError(cause, suggest(key, network.quantities))
    return key


def _as_values(network: Network, key: str, given: Any) -> Any:
    values = np.array(given)
    if values.ndim != 1 or values.dtype.kind not in "iuf":
        raise TypeError(
            f"the values of '{key}' must be a sequence of numbers, not {given!r}; "
            "for a single value, use set()"
        )
    if not values.size:
        raise ValueError(f"there are no values to sweep '{key}' through")
    for extreme in (values.min(), values.max()):
        network.with_values({key: extreme})
    return values


def _common_grid(marginals: Sequence[xr.DataArray], dim: Any) -> Floats:
    """All the grids' nodes, thinned if they are many: it stays finest where any grid is fine."""
    nodes = np.unique(np.concatenate([item[dim].values for item in marginals]))
    most = _NODES_PER_NODE * max(item.sizes[dim] for item in marginals)
    return nodes[np.linspace(0, nodes.size - 1, min(most, nodes.size)).round().astype(int)]
