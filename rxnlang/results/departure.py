"""Where an approximation's means and variances miss those of the master equation."""

import numpy as np

from rxnlang.results.distribution import Distribution
from rxnlang.results.summary import Summary

# The share by which a mean or variance may miss, and an amount too small to matter beside that.
MISS, _NEGLIGIBLE = 0.1, 1e-3


def departures(ours: Summary, exact: Distribution, miss: float = MISS) -> dict[int, str]:
    """Each output that misses, by its position, with the first of its misses in words."""
    found: dict[int, str] = {}
    for key in (key for key in exact.names if key in ours.names):
        means, variances = np.ravel(exact.mean(key)), np.ravel(exact.var(key))
        # An observable may be a difference, whose mean is near 0 however abundant its terms.
        size = abs(means) + np.sqrt(variances) * (key not in exact.species)
        for what, given, right, scale in (
            ("mean", np.ravel(ours.mean(key)), means, size),
            ("variance", np.ravel(ours.var(key)), variances, variances),
        ):
            for row in np.flatnonzero(abs(given - right) > miss * scale + _NEGLIGIBLE).tolist():
                text = f"it gives '{key}' a {what} of {given[row]:.4g}"
                found.setdefault(row, f"{text}, where the counts have {right[row]:.4g}")
    return found
