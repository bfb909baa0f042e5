"""Datasets of runs."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

DataVariables = Mapping[str, tuple[tuple[str, ...], NDArray[Any]]]
_Shape = tuple[tuple[str, ...], tuple[int, ...]]

# The dimension of a sweep's points, before they are labelled. No name in a model starts with "#".
POINT = "#point"
_MOST_REMEMBERED = 10_000


def runs_dataset(
    variables: DataVariables, runs: int | None, times: NDArray[np.float64], attrs: dict[str, Any]
) -> xr.Dataset:
    """Label arrays by `run` and `time`, or with `runs` None by `time` alone."""
    if (runs or 0) + times.size > _MOST_REMEMBERED:
        return xr.Dataset(variables, _coords(runs, times), attrs)
    # Building a Dataset takes longer than a short run does; filling a copy does not.
    shapes = tuple((key, (dims, values.shape)) for key, (dims, values) in variables.items())
    dataset = _template(shapes, runs, times.tobytes()).copy(
        deep=False, data={key: values for key, (_, values) in variables.items()}
    )
    dataset.attrs = attrs
    return dataset


def _coords(runs: int | None, times: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
    return {"time": times} if runs is None else {"run": np.arange(runs), "time": times}


@lru_cache(maxsize=16)
def _template(shapes: tuple[tuple[str, _Shape], ...], runs: int | None, times: bytes) -> xr.Dataset:
    blanks = {
        (dims, sizes): xr.Variable(dims, np.broadcast_to(0, sizes))
        for dims, sizes in {shape for _, shape in shapes}
    }
    variables = {key: blanks[shape] for key, shape in shapes}
    return xr.Dataset(variables, _coords(runs, np.frombuffer(times)))
