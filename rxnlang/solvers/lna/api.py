"""`Model.lna`."""

from typing import cast

import numpy as np

from rxnlang.network.network import Network
from rxnlang.results.moments import Moments
from rxnlang.results.provenance import provenance
from rxnlang.solvers.capabilities import require
from rxnlang.solvers.lna.equations import NoiseEquations, noise_equations_of
from rxnlang.solvers.lna.stationary import (
    Gaussian,
    observed_slopes,
    require_positive_rates,
    stationary_noise,
    written_start,
)
from rxnlang.solvers.lna.system import NoiseSystem
from rxnlang.solvers.ode.api import check_tolerances
from rxnlang.solvers.ode.course import Course, Stuck
from rxnlang.solvers.ode.integration import (
    DEFAULT_RTOL,
    DEPTH,
    named_columns,
    require_room,
    solve_course,
    with_checkpoints,
)
from rxnlang.solvers.ode.stepping import Tolerance
from rxnlang.solvers.start import (
    Start,
    finding_stationary_start,
    is_stationary,
    start_distribution,
    start_label,
)
from rxnlang.support.arguments import Times, as_times
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import UnsupportedError
from rxnlang.support.progress import progress

# Each step costs the cube of the number of species, so many species get fewer steps.
_FEW_SPECIES, _RTOL_FOR_MANY = 15, 1e-6


def lna(
    network: Network, times: Times | None = None, *, rtol: float | None = None, start: Start = None
) -> Moments:
    """Means and covariances by the linear noise approximation (Elf and Ehrenberg 2003).

    It is exact where the rates are linear in the counts, and good where counts are large and stay
    near one stable state. Without `times` it gives the steady state, which must be stable.
    """
    require(network, "lna", steady=times is None)
    if rtol is None:
        rtol = DEFAULT_RTOL if len(network.species) <= _FEW_SPECIES else _RTOL_FOR_MANY
    check_tolerances(rtol, None)
    grid = None if times is None else as_times(times)
    first = _first_moments(network, start)
    names = [*network.species_index, *network.observables]
    if grid is None:
        noise = stationary_noise(network, first)
        means, covariance = np.array([noise.means[key] for key in names]), noise.covariance()
    else:
        require_room(len(grid), len(names) ** 2)
        means, covariance = _in_time(network, first, grid, rtol)
    variances = np.einsum("...ii->...i", covariance)
    np.maximum(variances, 0.0, out=variances)
    attrs = provenance(network, "lna", rtol=rtol, start=start_label(start))
    return Moments.from_arrays(names, grid, means, covariance, attrs)


def _first_moments(network: Network, start: Start) -> Gaussian:
    if start is None:
        return written_start(network)
    species = network.species_index
    if is_stationary(start):
        with finding_stationary_start():
            noise = stationary_noise(network.frozen(), written_start(network))
        means = [noise.means[key] for key in species]
        covariance = noise.covariance()[: len(species), : len(species)]
    else:
        states, probabilities = start_distribution(network, start)
        means = (probabilities @ states).tolist()
        covariance = (states - means).T * probabilities @ (states - means)
    return Gaussian({**network.values(), **dict(zip(species, means, strict=True))}, covariance)


def _in_time(
    network: Network, first: Gaussian, times: Floats, rtol: float
) -> tuple[Floats, Floats]:
    equations = noise_equations_of(network)
    checked = with_checkpoints(times)
    path = solve_course(equations, first.values, checked, min(rtol, DEFAULT_RTOL))
    if len(path.system.equations.switches) < len(equations.switches):
        raise UnsupportedError(
            "the mean is held at the threshold of a rate, where noise is not linear",
            "Use cme() or simulate(), or smooth the switch with hill().",
        )
    # Its roots may have been softened.
    equations = cast(NoiseEquations, path.system.equations)
    system = NoiseSystem(equations, *first)
    require_positive_rates(system, path.states, checked, path.parameters)
    kept = np.searchsorted(checked, times)
    moment = path.states[kept], times, path.parameters[kept]
    # A covariance may stay at 0 by cancellation, so its scale must come from the means.
    scale = np.where(path.peaks > 0, np.maximum(path.peaks, 1e-6), 1.0)
    rows, columns = equations.triangle
    shared = np.sqrt(scale[rows] * scale[columns]) * np.where(rows == columns, 1e-3, 0.1)
    for_means = np.minimum(scale, 1.0) * (DEPTH if equations.size <= _FEW_SPECIES else 1e-3)
    for_means *= path.depths
    shared[rows == columns] *= path.depths
    tolerance = Tolerance(rtol, rtol * np.concatenate([for_means, shared]))
    with progress("Solving for linear noise") as report:
        try:
            course = Course(
                system, times, tolerance, False, lambda t, _: report(t / times[-1])
            ).run()
        except Stuck as stuck:
            raise stuck.error from None
    series = named_columns(system, *moment)
    means = np.array([series[key] for key in (*equations.names, *network.observables)])
    covariance = course.states.take(equations.places, axis=1)
    if network.observables:
        slopes = observed_slopes(system, *moment)
        across = slopes @ covariance
        covariance = np.block([[covariance, across.mT], [across, across @ slopes.mT]])
    return means.reshape(-1, len(times)).T, covariance
