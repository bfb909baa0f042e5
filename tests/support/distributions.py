"""Whole-distribution checks. A correct sampler fails one with probability FALSE_ALARM."""

import numpy as np
from scipy import stats

FALSE_ALARM = 1e-5
_LEAST_EXPECTED = 20


def count_p_value(samples, law):
    """Pearson's test of counts against a frozen SciPy law, or probabilities of 0, 1, 2, ..."""
    samples = np.asarray(samples).ravel()
    assert (samples == np.rint(samples)).all()
    assert samples.min() >= 0
    observed = np.bincount(samples.astype(int))
    # Bins must not depend on how far the samples happen to reach.
    chances = (
        law.pmf(np.arange(law.isf(1e-12) + 1)) if hasattr(law, "pmf") else np.array(law, float)
    )
    size = max(observed.size, chances.size)
    observed, chances = (np.pad(row, (0, size - row.size)) for row in (observed, chances))
    if observed[chances == 0].any():
        return 0.0
    bins = [[0, 0.0]]
    for count, expected in zip(observed, chances * samples.size, strict=True):
        if bins[-1][1] >= _LEAST_EXPECTED:
            bins.append([0, 0.0])
        bins[-1][0] += count
        bins[-1][1] += expected
    if len(bins) > 2 and bins[-1][1] < _LEAST_EXPECTED:
        bins[-2:] = [np.sum(bins[-2:], axis=0)]
    counts, expected = np.array(bins, float).T
    assert len(bins) > 1, "too few samples for a test"
    return stats.chi2.sf(((counts - expected) ** 2 / expected).sum(), len(bins) - 1)


def assert_counts_follow(samples, law):
    assert count_p_value(samples, law) > FALSE_ALARM


def assert_reals_follow(samples, law):
    assert stats.kstest(np.asarray(samples).ravel(), law.cdf).pvalue > FALSE_ALARM


def assert_same_law(first, second):
    """Two samples of counts agree; ties make this test conservative."""
    assert stats.ks_2samp(np.ravel(first), np.ravel(second), method="asymp").pvalue > FALSE_ALARM
