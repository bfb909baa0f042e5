"""`simulate`: each run's state at the output times."""

import math
from typing import Any

import numpy as np
import xarray as xr

from rxnlang.language import expr_to_text
from rxnlang.network.errors import SimulationError
from rxnlang.network.network import Network
from rxnlang.network.operations import LARGEST_COUNT
from rxnlang.results.provenance import provenance
from rxnlang.results.runs import POINT, free_name, runs_dataset
from rxnlang.runtime.layout import Job
from rxnlang.runtime.vector import LANES
from rxnlang.solvers.arguments import Times, as_times
from rxnlang.solvers.memory import fits_in_memory
from rxnlang.solvers.progress import progress
from rxnlang.solvers.simulation.ensemble import Ensemble, Range, count_threads, split
from rxnlang.solvers.simulation.faults import too_many_molecules
from rxnlang.solvers.simulation.request import Request, make_request

# A range this large is done in a moment if its runs are trivial, which keeps Ctrl-C alive.
_MOST_VALUES_IN_RANGE = 2**24
_RANGES_PER_THREAD = 8


def simulate(
    network: Network, times: Times, runs: int = 1, *, threads: int | None = None, **options: Any
) -> xr.Dataset:
    """Sample runs. `options` are those of `make_request`."""
    request = make_request(network, as_times(times), runs, **options)
    threads = count_threads(threads)
    size = 8.0 * request.total_runs * values_per_run(request)
    if not fits_in_memory(size):
        raise SimulationError(
            f"this result would take {size / 1e9:,.1f} GB, which is more memory than is free",
            "Keep fewer variables with record=[...] or fewer times, or use statistics(), "
            "whose memory does not grow with the runs.",
        )
    job = request.job(0, request.total_runs)
    with progress("Simulating") as report:
        fill(Ensemble(request, report), request, job, threads)
    return as_dataset(request, job)


def values_per_run(request: Request) -> int:
    return len(request.variant.recorded) * request.times.size + len(request.drawn_names) + 2


def fill(ensemble: Ensemble, request: Request, job: Job, threads: int) -> None:
    """Do all of a job's runs, sharing them among threads."""
    first, last = job.cursor[:2].tolist()
    size = math.ceil((last - first) / threads)
    if threads > 1:
        # Several ranges for each thread even out the load, as long as they keep the lanes full.
        least = 8 * LANES if request.method == "direct" else 1
        size = math.ceil(size / min(_RANGES_PER_THREAD, math.ceil(size / least)))
    size = min(size, max(LANES, _MOST_VALUES_IN_RANGE // (values_per_run(request) + 100)))

    def task(runs: Range) -> None:
        ensemble.carry_out(job._replace(cursor=np.array([*runs, 0, 0], np.int64)))
        rows = slice(runs[0] - job.first_run, runs[1] - job.first_run)
        # Lanes do not test for this at each firing, but a count that gets there stays there.
        for variable in np.flatnonzero((job.counts[:, rows, -1] >= LARGEST_COUNT).any(axis=1)):
            raise too_many_molecules(request.count_names[variable], request.times[-1])

    threads = min(threads, math.ceil((last - first) / size))
    for _ in ensemble.in_order(task, split(first, last, size), threads):
        pass


def settings(request: Request) -> dict[str, Any]:
    """The `attrs` that repeat a result."""
    halt = request.variant.halt
    return provenance(
        request.network,
        request.method,
        seed=request.seed,
        runs=request.runs,
        dt=request.dt,
        epsilon=request.epsilon,
        stop=halt and expr_to_text(halt),
    )


def per_run_values(request: Request, job: Job) -> dict[str, Any]:
    """What each run drew, and when it stopped."""
    recorded = request.variant.recorded
    values = {
        f"{key}_start" if key in recorded else key: row
        for key, row in zip(request.drawn_names, job.drawn, strict=True)
    }
    if request.variant.halt:
        values[free_name("stop_time", recorded)] = job.stop_times
        values[free_name("stopped", recorded)] = ~np.isnan(job.stop_times)
    return values


def as_dataset(request: Request, job: Job) -> xr.Dataset:
    dims, shape = ("run",), (request.runs,)  # type: tuple[str, ...], tuple[int, ...]
    if request.swept:
        dims, shape = (POINT, "run"), (request.points, request.runs)
    series = dict(zip(request.count_names, job.counts, strict=True))
    series.update(zip(request.real_names, job.reals, strict=True))
    variables = {
        key: ((*dims, "time"), series[key].reshape(*shape, -1)) for key in request.variant.recorded
    }
    for key, values in per_run_values(request, job).items():
        variables[key] = dims, values.reshape(shape)
    return runs_dataset(variables, request.runs, request.times, settings(request))
