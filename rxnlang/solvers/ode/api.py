"""`Model.ode`."""

from dataclasses import replace

import xarray as xr

from rxnlang.equations.jumps import mean_start
from rxnlang.expr.nodes import TIME, ZERO, substitute
from rxnlang.network.network import Network
from rxnlang.results.provenance import provenance
from rxnlang.results.runs import runs_dataset
from rxnlang.solvers.capabilities import require
from rxnlang.solvers.ode.steady.relax import settle
from rxnlang.solvers.ode.trajectory import DEFAULT_RTOL, integrate
from rxnlang.solvers.start import (
    Start,
    finding_stationary_start,
    is_stationary,
    start_label,
    start_means,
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
    Without `atol`, errors are relative at any size. A species that the model drives below zero is
    an error unless `allow_negative`, which is the default only for imported ODE models.
    """
    require(network, "ode", steady=times is None)
    check_tolerances(rtol, atol)
    negative = bool(network.not_stochastic) if allow_negative is None else allow_negative
    values = mean_start(network) | _given_start(network, start, negative)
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


def _given_start(network: Network, start: Start, allow_negative: bool) -> dict[str, float]:
    if start is None:
        return {}
    if is_stationary(start):
        with finding_stationary_start():
            held, values = _held_at_start(network), mean_start(network)
            settled = settle(held, values=values, allow_negative=allow_negative)
        return {item.name: settled[item.name] for item in (*network.species, *network.variables)}
    return dict(zip(network.species_index, start_means(network, start), strict=True))


def _held_at_start(network: Network) -> Network:
    """Without its events and with t at 0, but with each `var` free to move."""
    variables = tuple(
        replace(item, rate=item.rate and substitute(network.inline(item.rate), {TIME: ZERO}))
        for item in network.variables
    )
    return replace(network.frozen(), parameters=network.parameters, variables=variables)
