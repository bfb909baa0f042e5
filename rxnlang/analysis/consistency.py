"""A test of runs against the master equation that holds at any number of runs.

At up to 20 times, the mean, the spread and the whole distribution function are tested, of each
species and each observable that is a whole number. Chernoff's and Massart's inequalities bound each
chance, allowing for the master equation's own error, and Bonferroni's joins them. No normal
approximation is made, so rare states and skewed laws raise no false alarms.
"""

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from rxnlang.results.distribution import Distribution
from rxnlang.support.arrays import Floats

_MOST_TIMES = 20
# Any tilt gives a valid bound; these multiples of the normal law's best one include a good one.
_TILTS = np.geomspace(1e-3, 2, 23)[:, None]
# Counts beyond this much probability are drawn in, so that one stray run cannot decide the test.
_TAIL = 1e-7


def p_value(runs: xr.Dataset, exact: Distribution) -> float | None:
    """A bound on the chance that correct runs would stray at least this far from `exact`, or None
    if they hold nothing to test."""
    times = np.unique(np.linspace(runs.sizes["time"] - 1, 0, _MOST_TIMES).round().astype(int))
    errors = exact.error.values
    chances = []
    for index in times:
        snapshot = exact.at(runs.time.values[index])
        for key in set(exact.names) & set(runs):
            marginal = snapshot.marginal(key)
            counts, law = marginal[key].values, marginal.values
            if counts.dtype.kind == "i":
                sample = np.rint(runs[key].values[:, index])
                chances += _chances(sample, counts[law > 0], law[law > 0], errors[index])
    return float(min(1.0, min(chances) * len(chances))) if chances else None


def _chances(sample: np.ndarray, counts: np.ndarray, law: Floats, error: float) -> list[float]:
    slack = 2 * error + 1e-12
    law = law / law.sum()
    below = np.cumsum(law)
    found = (
        np.searchsorted(np.sort(sample), np.append(counts, counts[0] - 1), "right") / sample.size
    )
    distance = max(np.abs(found - np.append(below, 0)).max() - slack, 0)
    low, high = counts[np.searchsorted(below, [_TAIL, 1 - _TAIL])]
    mean = counts @ law
    gaps, seen = np.clip(counts, low, high) - mean, np.clip(sample, low, high) - mean
    return [
        2 * np.exp(-2 * sample.size * distance**2),
        _chance_of_average(seen, gaps, law, slack),
        _chance_of_average(seen**2, gaps**2, law, slack),
    ]


def _chance_of_average(seen: Floats, values: Floats, law: Floats, slack: float) -> float:
    """Chernoff's bound on an average this far out, for any law within `slack` of this one."""
    mean = values @ law
    gap, variance = seen.mean() - mean, (values - mean) ** 2 @ law
    if not variance > 1e-20:
        return 1.0
    tilts = _TILTS * gap / variance
    # The worst such law has its misplaced probability at the far end.
    worst = np.append(values, values.max() if gap > 0 else values.min()) - mean
    growth = logsumexp(tilts * worst, b=np.append(law, slack), axis=1)
    return 2 * np.exp(-seen.size * max((tilts[:, 0] * gap - growth).max(), 0))
