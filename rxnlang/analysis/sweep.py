"""Any solver over many values of parameters and start values."""

from collections.abc import Callable, Mapping
from contextlib import closing
from copy import copy
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from rxnlang.analysis.points import Points, common_attrs
from rxnlang.analysis.swept import SweptDistribution
from rxnlang.language import to_text
from rxnlang.network.network import Network
from rxnlang.results.distribution import Distribution
from rxnlang.results.moments import Moments
from rxnlang.support.arguments import as_seed
from rxnlang.support.errors import RxnError
from rxnlang.support.executors import map_in_order
from rxnlang.support.progress import progress


class Sweep:
    """A model's solver calls, whose results gain a dimension for each swept name.

    Keywords or a dict give every combination. A DataFrame gives its rows, along `point`. The
    dimension of a start value is named as in `m_start`. Every point has its own random numbers.
    """

    def __init__(
        self,
        network: Network,
        values: Mapping[str, ArrayLike] | pd.DataFrame | None = None,
        wrap: Callable[[Network], Any] = copy,
        /,
        **named: ArrayLike,
    ) -> None:
        index = None
        if isinstance(values, pd.DataFrame):
            if named:
                raise ValueError("give either a DataFrame of paired values or keywords, not both")
            index = values.index
        elif values is not None and not isinstance(values, Mapping):
            raise TypeError(f"sweep takes keywords, a dict or a DataFrame, not {values!r}")
        lists = [*({} if values is None else values).items(), *named.items()]
        self._network, self._points, self._wrap = network, Points(network, lists, index), wrap

    def __repr__(self) -> str:
        shape = " x ".join(map(str, self._points.shape))
        return f"Sweep of {', '.join(self._points.labels(()).values())} over {shape} points"

    def simulate(self, *args: Any, **options: Any) -> xr.Dataset:
        if options.pop("path", None) is not None:
            raise ValueError("a sweep cannot stream to a file: save its result with to_netcdf()")
        return self._together("simulate", args, options)

    def statistics(self, *args: Any, **options: Any) -> Moments:
        return Moments(self._together("statistics", args, options))

    def trajectory(self, *args: Any, **options: Any) -> xr.Dataset:
        """The events of every point in turn, with the swept values as coordinates of each."""
        results, attrs = self._each("solvers.ssa", "trajectory", args, options, seeded=True)
        (dim,) = results[0].dims
        joined = xr.concat(results, dim, combine_attrs="drop_conflicts")
        labels, sizes = self._points.labels(joined.variables), [item.sizes[dim] for item in results]
        columns = self._points.columns().items()
        coords = {labels[key]: (dim, np.repeat(values, sizes)) for key, values in columns}
        return joined.assign_coords(coords).assign_attrs(attrs)

    def ode(self, *args: Any, **options: Any) -> xr.Dataset:
        return self._stacked("solvers.ode", "ode", args, options)

    def steady_states(self, **options: Any) -> xr.Dataset:
        """Where a point has fewer fixed points than another, the rest of `state` is NaN."""
        return self._stacked("solvers.ode.steady.multistart", "steady_states", (), options)

    def lna(self, *args: Any, **options: Any) -> Moments:
        return Moments(self._stacked("solvers.lna", "lna", args, options))

    def moments(self, *args: Any, **options: Any) -> Moments:
        return Moments(self._stacked("solvers.moments", "moments", args, options))

    def spectrum(self, *args: Any, **options: Any) -> xr.Dataset:
        return self._stacked("solvers.spectrum", "spectrum", args, options)

    def autocorrelation(self, *args: Any, **options: Any) -> xr.Dataset:
        return self._stacked("solvers.spectrum", "autocorrelation", args, options)

    def first_passage(self, *args: Any, **options: Any) -> Any:
        return self._stacked("solvers.first_passage", "first_passage", args, options)

    def cme(self, *args: Any, **options: Any) -> SweptDistribution:
        return SweptDistribution(self._points, *self._each("solvers.cme", "cme", args, options))

    def fokker_planck(self, *args: Any, **options: Any) -> SweptDistribution:
        found = self._each("solvers.fokker_planck", "fokker_planck", args, options)
        return SweptDistribution(self._points, *found)

    def log_likelihood(self, *args: Any, **options: Any) -> xr.DataArray:
        values, _ = self._each("inference", "log_likelihood", args, options)
        return self._points.hold(values).astype(float).rename("log_likelihood")

    def generator(self, *args: Any, **options: Any) -> xr.DataArray:
        """Each point's (A, states), to be taken out with `.sel(...).item()`."""
        return self._points.hold(self._each("solvers.cme", "generator", args, options)[0])

    def compare(self, *args: Any, **options: Any) -> xr.DataArray:
        """Each point's Comparison, to be taken out with `.sel(...).item()`."""
        return self._points.hold(self._each("analysis.compare", "compare", args, options, True)[0])

    def fit(self, *args: Any, **options: Any) -> xr.DataArray:
        """Each point's Fit, to be taken out with `.sel(...).item()`."""
        options["wrap"] = self._wrap
        return self._points.hold(self._each("inference", "fit", args, options, True)[0])

    def _together(self, sampler: str, args: tuple[Any, ...], options: dict[str, Any]) -> xr.Dataset:
        """All points in one job, unless each has a stationary start of its own."""
        if isinstance(options.get("start"), str):
            return self._stacked("solvers.ssa", sampler, args, options, seeded=True)
        self._require_effect(options)
        solve = _solver("solvers.ssa", sampler)
        result = _as_xarray(solve(self._network, *args, points=self._points.columns(), **options))
        result.attrs["model"] = to_text(self._network)
        return self._points.label(result)

    def _require_effect(self, options: dict[str, Any]) -> None:
        """An axis of values that are then replaced would label equal results as different."""
        for key in self._points.names:
            if key in self._network.species_index and isinstance(
                options.get("start"), Distribution
            ):
                raise ValueError(f"start= replaces the swept start values of '{key}': drop one")

    def _stacked(
        self,
        module: str,
        solver: str,
        args: tuple[Any, ...],
        options: dict[str, Any],
        seeded: bool = False,
    ) -> Any:
        results, attrs = self._each(module, solver, args, options, seeded)
        stacked = self._points.stack([_as_xarray(result) for result in results])
        return stacked.assign_attrs(attrs)

    def _each(
        self,
        module: str,
        solver: str,
        args: tuple[Any, ...],
        options: dict[str, Any],
        seeded: bool = False,
    ) -> tuple[list[Any], dict[str, Any]]:
        """The result at each point, and the `attrs` that repeat them all."""
        self._require_effect(options)
        attrs: dict[str, Any] = {"model": to_text(self._network)}
        seeds = [None] * self._points.size
        if seeded or options.get("runs") is not None:
            attrs["seed"] = as_seed(options.pop("seed", None))
            seeds = np.random.default_rng(attrs["seed"]).integers(2**63, size=len(seeds)).tolist()
        points = pd.DataFrame(self._points.columns()).to_dict("records")
        executor, items = options.pop("executor", None), zip(points, seeds, strict=True)
        task = partial(_solve_at, _solver(module, solver), self._network, args, options)
        solved = (
            (task(i) for i in items) if executor is None else map_in_order(executor, task, items)
        )
        results = []
        with progress("Sweeping") as report, closing(solved):
            for result in solved:
                results.append(result)
                report(len(results) / len(points))
        return results, common_attrs(results) | attrs


def _solver(module: str, solver: str) -> Callable[..., Any]:
    return getattr(import_module(f"rxnlang.{module}"), solver)


def _as_xarray(result: Any) -> Any:
    return result.to_xarray() if isinstance(result, Moments) else result


def _solve_at(
    solve: Callable[..., Any],
    network: Network,
    args: tuple[Any, ...],
    options: dict[str, Any],
    point: tuple[dict[str, float], int | None],
) -> Any:
    values, seed = point
    own = {} if seed is None else {"seed": seed}
    try:
        return solve(network.with_values(values), *args, **options, **own)
    except RxnError as error:
        raise error.at(values) from None
