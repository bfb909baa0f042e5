"""Checks of a Distribution against a law that is known exactly."""

import numpy as np


def distance(marginal, law):
    """The L1 distance of a marginal from a frozen SciPy law, or from a table of 0, 1, 2, ..."""
    counts = marginal[marginal.dims[0]].values
    exact = law.pmf(counts) if hasattr(law, "pmf") else np.pad(law, (0, counts[-1] + 1))[counts]
    return np.abs(marginal.values - exact).sum() + abs(1 - exact.sum())


def assert_follows(result, name, law, tol=1e-6):
    """At the last time the law is met, to within an `error` that is itself within `tol`."""
    last = result if result.times is None else result.at(result.times[-1])
    assert distance(last.marginal(name), law) <= float(last.error) + 1e-11
    assert float(result.error.max()) <= tol
    assert all(snapshot.probabilities.min() >= 0 for snapshot in result.snapshots)


def balanced(births, deaths, size=20_000):
    """The stationary probabilities of 0, 1, 2, ... for steps of 1, by detailed balance."""
    counts = np.arange(size, dtype=np.float64)
    logs = np.append(0, np.cumsum(np.log(births(counts[:-1]) / deaths(counts[1:]))))
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()
