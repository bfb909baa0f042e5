"""`Model.ode`."""

import xarray as xr

from rxnlang.network.network import Network
from rxnlang.results.provenance import provenance
from rxnlang.results.runs import runs_dataset
from rxnlang.solvers.capabilities import require
from rxnlang.solvers.ode.integration import DEFAULT_RTOL, integrate
from rxnlang.solvers.ode.steady.relax import settle
from rxnlang.solvers.start import (
    Start,
    finding_stationary_start,
    is_stationary,
    start_distribution,
    start_label,
)
from rxnlang.support.arguments import Times, as_positive, as_times


def ode(
    network: Network,
    times: Times | None = None,
    *,
    rtol: float = DEFAULT_RTOL,
    atol: float | None = None,
    start: Start = None,
    allow_negative: bool | None = None,
) -> xr.Dataset:
    """Solve the rate equations at `times`, or without them find the stable steady state.

    Use it for large counts, or for the mean of a model whose rates are linear. The method is
    BDF of orders 1 to 5 with the exact Jacobian, and a sparse LU or, in a large network, Krylov's.
    Left out, `atol` follows the size of each amount. A species that the model drives below zero is
    an error unless `allow_negative`, which is the default only for imported ODE models.
    """
    require(network, "ode", steady=times is None)
    check_tolerances(rtol, atol)
    negative = bool(network.not_stochastic) if allow_negative is None else allow_negative
    values = {**network.values(), **mean_start(network, start, negative)}
    attrs = provenance(network, "ode", rtol=rtol, atol=atol, start=start_label(start))
    if times is None:
        return xr.Dataset(
            settle(network, rtol=rtol, atol=atol, values=values, allow_negative=negative),
            attrs=attrs,
        )
    grid = as_times(times)
    columns = integrate(network, grid, rtol=rtol, atol=atol, values=values, allow_negative=negative)
    return runs_dataset({key: (("time",), row) for key, row in columns.items()}, None, grid, attrs)


def check_tolerances(rtol: float, atol: float | None) -> None:
    if not 1e-13 <= as_positive("rtol", rtol) <= 0.1:
        raise ValueError(f"rtol must be from 1e-13 to 0.1, not {rtol}")
    if atol is not None:
        as_positive("atol", atol)


def mean_start(network: Network, start: Start, allow_negative: bool) -> dict[str, float]:
    if start is None:
        return {}
    if is_stationary(start):
        with finding_stationary_start():
            settled = settle(network.frozen(), allow_negative=allow_negative)
        return {key: settled[key] for key in network.species_index}
    states, probabilities = start_distribution(network, start)
    return dict(zip(network.species_index, (probabilities @ states).tolist(), strict=True))
