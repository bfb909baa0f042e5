"""Means and covariances of runs on the GPU, so that the runs themselves never leave it."""

import numpy as np
from numba import cuda
from numpy.typing import NDArray

from rxnlang.expr.operations import LARGEST_COUNT
from rxnlang.solvers.ssa.ensemble import Ensemble, Range
from rxnlang.solvers.ssa.faults import too_many_molecules
from rxnlang.solvers.ssa.gpu.device import gpu_kernel
from rxnlang.solvers.ssa.gpu.launch import device_array, launch, run_on_gpu
from rxnlang.solvers.ssa.request import Request
from rxnlang.support.arrays import Floats, Positions

# Each point's runs are cut into parts to make about this many threads. It must not depend on the
# card, or the rounding would.
_WANTED_THREADS = 2**17
_LEAST_RUNS_IN_PART = 8


def sums_on_gpu(
    ensemble: Ensemble, request: Request, chunk: Range, runs: int, pairs: Positions
) -> tuple[Floats, Floats]:
    """The fields of `ensemble_statistics.Sums` for a chunk with `runs` at each point."""
    job = run_on_gpu(ensemble, request, chunk)
    points, times = (chunk[1] - chunk[0]) // runs, request.times.size
    cells = points * len(pairs) * times
    parts = max(1, min(runs // _LEAST_RUNS_IN_PART, _WANTED_THREADS // max(cells, 1)))
    edges = np.arange(parts + 1, dtype=np.int64) * runs // parts
    mean = device_array((parts, points, len(request.variant.recorded), times), np.float64)
    products = device_array((parts, points, len(pairs), times), np.float64)
    too_large = cuda.to_device(np.array([-1], np.int64))
    if cells:
        tables = cuda.to_device(np.ascontiguousarray(pairs, np.int64)), cuda.to_device(edges)
        launch(_sum_parts, parts * cells, job.counts, job.reals, *tables, mean, products, too_large)
    variable = int(too_large.copy_to_host()[0])
    if variable >= 0:
        raise too_many_molecules(request.count_names[variable], request.times[-1])
    return _pooled(np.diff(edges), mean.copy_to_host(), products.copy_to_host(), pairs)


def _pooled(
    sizes: Positions, means: Floats, products: Floats, pairs: Positions
) -> tuple[Floats, Floats]:
    """Join all the parts at once. Measuring from the first loses no digits to a large mean."""
    weights = sizes.reshape(-1, 1, 1, 1)
    mean = means[0] + (weights * (means - means[0])).sum(axis=0) / sizes.sum()
    gaps = means - mean
    between = weights * gaps[:, :, pairs[:, 0]] * gaps[:, :, pairs[:, 1]]
    return mean, (products + between).sum(axis=0)


def _value(counts: NDArray[np.int64], reals: Floats, name: int, row: int, time: int) -> float:
    if name < counts.shape[0]:
        return np.float64(counts[name, row, time])
    return reals[name - counts.shape[0], row, time]


@gpu_kernel
def _sum_parts(
    counts: NDArray[np.int64],
    reals: Floats,
    pairs: Positions,
    edges: Positions,
    mean: Floats,
    products: Floats,
    too_large: NDArray[np.int64],
) -> None:
    """Welford's update for one pair at one time. Neighbouring threads read neighbouring times."""
    index = cuda.grid(1)
    if index >= products.size:
        return
    parts, points, _, times = products.shape
    index, time = divmod(index, times)
    index, pair = divmod(index, pairs.shape[0])
    part, point = divmod(index, points)
    first, second = pairs[pair, 0], pairs[pair, 1]
    start = point * edges[parts] + edges[part]
    first_mean, second_mean, total = 0.0, 0.0, 0.0
    for seen in range(edges[part + 1] - edges[part]):
        value = _value(counts, reals, first, start + seen, time)
        if value >= LARGEST_COUNT and first < counts.shape[0]:
            too_large[0] = first
        first_gap = value - first_mean
        second_gap = _value(counts, reals, second, start + seen, time) - second_mean
        share = 1.0 / (seen + 1.0)
        first_mean += share * first_gap
        second_mean += share * second_gap
        total += (1.0 - share) * first_gap * second_gap
    products[part, point, pair, time] = total
    if first == second:
        mean[part, point, first, time] = first_mean
