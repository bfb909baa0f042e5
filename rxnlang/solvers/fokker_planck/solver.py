"""The entry point: each lattice's chain goes to the master equation's solver."""

from collections.abc import Sequence
from contextlib import suppress

from rxnlang.arguments import Times, as_positive, as_times
from rxnlang.network.counts import require_whole_counts
from rxnlang.network.errors import UnsupportedError
from rxnlang.network.network import Network
from rxnlang.results.distribution import Distribution, Snapshot
from rxnlang.results.provenance import provenance
from rxnlang.runtime.interpreter import Floats
from rxnlang.solvers.capabilities import require
from rxnlang.solvers.cme import cme
from rxnlang.solvers.fokker_planck.density import Density
from rxnlang.solvers.fokker_planck.domain import Domain
from rxnlang.solvers.fokker_planck.lattice import (
    diffusion_by_direction,
    lattice_network,
    require_events_on_parameters,
)
from rxnlang.solvers.fokker_planck.potential import potential_on
from rxnlang.solvers.fokker_planck.refinement import INSTEAD, refine
from rxnlang.solvers.start import Start, is_stationary, start_label

_TRUNCATION = 1e-7
_CHECKING_WORK = 1e8


def fokker_planck(
    network: Network,
    times: Times | None = None,
    *,
    tol: float | None = None,
    start: Start = None,
    max_work: float | None = 2e10,
) -> Distribution:
    """The density of the diffusion approximation, in time or at steady state.

    It keeps two terms of the Kramers-Moyal expansion (van Kampen, Stochastic Processes in Physics
    and Chemistry), for one or two species after conservation laws, and reflects at zero. Use it for
    the `potential` of one species, or for counts of tens and more; `cme` is exact at any count.

    Grids are refined until the estimated L1 error is within `tol`: by default 0.001 in one
    dimension, and in two 0.02, or 0.05 in time. `max_work` limits each grid's work, as in `cme`.
    """
    grid = None if times is None else as_times(times)
    tol = None if tol is None else as_positive("tol", tol)
    require(network, "fokker_planck", steady=grid is None)
    require_events_on_parameters(network)
    require_whole_counts(network)
    stationary = is_stationary(start)
    domain = Domain(network, None if stationary else start)
    # The diffusion would hide a negative count or propensity, which the counts themselves show.
    with suppress(UnsupportedError):
        cme(network, None if grid is None else grid[-1:], start=start, max_work=_CHECKING_WORK)
    dimensions = len(domain.free)
    tol = tol or (1e-3 if dimensions == 1 else 0.02 if grid is None else 0.05)

    def solve(spacings: Floats, count: int) -> Sequence[Snapshot]:
        origin = domain.start_on(spacings)
        if stationary and grid is not None:
            origin = _solve_chain(network.frozen(), domain, spacings, None, origin, max_work)
        due = None if grid is None else grid[:count]
        return _solve_chain(network, domain, spacings, due, origin, max_work).snapshots

    domain.look_ahead(None if stationary else grid)
    spacings = domain.first_spacings()
    groups = [[axis] for axis in range(dimensions)]
    if len(diffusion_by_direction(network, domain.free)) > dimensions:
        spacings[:], groups = spacings.min(), [[0, 1]]
    levels = refine(solve, 1 if grid is None else len(grid), spacings, groups, tol)
    snapshots = [item for level in levels for item in domain.in_counts(*level)]
    last = levels[-1].spacings
    has_potential = dimensions == 1 and not network.events
    return Density(
        list(network.species_index),
        grid,
        snapshots,
        provenance(
            network, "fokker_planck", tol=tol, spacing=last.tolist(), start=start_label(start)
        ),
        observables=network.observables,
        continuous=True,
        potential=potential_on(network, domain, snapshots) if has_potential else None,
    )


def _solve_chain(
    network: Network,
    domain: Domain,
    spacings: Floats,
    times: Floats | None,
    origin: Distribution,
    max_work: float | None,
) -> Distribution:
    chain = lattice_network(network, domain.free, domain.counts, spacings.tolist(), times is None)
    try:
        solved = cme(chain, times, start=origin, tol=_TRUNCATION, max_work=max_work)
    except UnsupportedError as error:
        cause = error.problems[0].cause.replace("the master equation", "it")
        listed = " by ".join(f"{spacing:g}" for spacing in spacings)
        raise UnsupportedError(
            f"fokker_planck fails on a grid of spacing {listed}: {cause}", INSTEAD
        ) from None
    domain.require_defined(solved, spacings)
    return solved
