"""Datasets of runs."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

Variables = Mapping[str, tuple[tuple[str, ...], NDArray[Any]]]

# The dimension of a sweep's points, before they are labelled. No name in a model starts with "#".
POINT = "#point"
_MOST_REMEMBERED = 10_000


def runs_dataset(
    variables: Variables, runs: int | None, times: NDArray[np.float64], attrs: dict[str, Any]
) -> xr.Dataset:
    """Label arrays by `run` and `time`, or with `runs` None by `time` alone."""
    swept = any(POINT in dims for dims, _ in variables.values())
    if (runs or 0) + times.size > _MOST_REMEMBERED or swept:
        return xr.Dataset(variables, _coords(runs, times), attrs)
    # Building a Dataset takes longer than a short run does; filling a copy does not.
    shapes = tuple((key, dims) for key, (dims, _) in variables.items())
    dataset = _template(shapes, runs, times.tobytes()).copy(
        deep=False, data={key: values for key, (_, values) in variables.items()}
    )
    dataset.attrs = attrs
    return dataset


def _coords(runs: int | None, times: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
    return {"time": times} if runs is None else {"run": np.arange(runs), "time": times}


@lru_cache(maxsize=16)
def _template(
    shapes: tuple[tuple[str, tuple[str, ...]], ...], runs: int | None, times: bytes
) -> xr.Dataset:
    coords = _coords(runs, np.frombuffer(times))
    blanks = {
        dims: xr.Variable(dims, np.broadcast_to(0, [coords[dim].size for dim in dims]))
        for dims in {dims for _, dims in shapes}
    }
    return xr.Dataset({key: blanks[dims] for key, dims in shapes}, coords)
