"""About how many states hold all but `tol` of a distribution, from its means and covariances."""

import math

import numpy as np
from numpy.typing import NDArray

from rxnlang.solvers.cme.transient.uniformization import poisson_weights
from rxnlang.support.arrays import Floats

# States are counted in bins of log probability, down to this many bins below the likeliest.
_BIN, _BINS = 0.25, 240
_LARGEST_POISSON = 1e6


def ellipsoid_states(variances: Floats, tol: float) -> float:
    """For a normal distribution with these variances along its axes."""
    widths = _radius(tol) * np.sqrt(variances[variances > 0.25])
    ball = widths.size / 2 * math.log(math.pi) - math.lgamma(widths.size / 2 + 1)
    return math.exp(min(ball + np.log(widths).sum(), 600))


def normal_states(means: Floats, covariance: Floats, moved: float, tol: float) -> float:
    """Linear noise grows without limit along an oscillation, or away from a saddle.

    So an axis counts as twice Poisson's width at most, or the longest by how far the mean `moved`.
    For independent counts, `covariance` may be just the variances.
    """
    axes: NDArray[np.floating]
    if covariance.ndim == 1:
        axes = np.sort(covariance)
    else:
        kept = _together(means, covariance.diagonal())
        means, covariance = means[kept], covariance[np.ix_(kept, kept)]
        axes = np.linalg.eigvalsh(covariance)
    caps = 4 * np.sort(means)
    caps[-1] = max(caps[-1], moved**2 / 4)
    variances = np.minimum(axes, caps, dtype=np.float64)
    # At low counts much of the ellipsoid is negative: few molecules can be shared in few ways.
    total = means.sum() + _radius(tol) * math.sqrt(abs(covariance.sum()))
    ranks = np.arange(1, 1 + np.count_nonzero(variances > 0.25))
    ways = math.exp(min(np.log1p(max(total, 0) / ranks).sum(), 600))
    return min(ellipsoid_states(variances, tol), ways)


def poisson_states(means: Floats, covariance: Floats, tol: float) -> float:
    """For independent Poisson counts, whose axes matter even at small means.

    It is 0 if any direction is narrower than that, as where a few molecules share many places.
    """
    present = (means > 1e-3) & (means < _LARGEST_POISSON)
    scales = np.sqrt(means[present])
    fanos = np.linalg.eigvalsh(covariance[np.ix_(present, present)] / np.outer(scales, scales))
    if not 0.999 < fanos.min(initial=1.0) <= fanos.max(initial=1.0) < 1.001:
        return 0.0
    counts, masses = np.ones(1), np.ones(1)
    for mean in means[present].tolist():
        chances = poisson_weights(mean, tol / 100)[1]
        bins = np.rint(np.log(chances.max() / chances) / _BIN).astype(np.intp)
        counts = np.convolve(counts, np.bincount(bins))[:_BINS]
        masses = np.convolve(masses, np.bincount(bins, chances))[:_BINS]
    return float(counts[np.cumsum(masses) < 1 - tol].sum())


def _together(means: Floats, variances: Floats) -> NDArray[np.bool_]:
    """Counts that half the cells may lack can exclude each other, as fates do. One is kept."""
    is_patchy = variances > 0.8 * means**2 + 2 * means
    is_patchy[np.argmax(is_patchy * means)] = False
    return ~is_patchy


def _radius(tol: float) -> float:
    """In standard deviations."""
    return 0.25 + math.sqrt(2 * math.log(max(1 / tol, 2)))
