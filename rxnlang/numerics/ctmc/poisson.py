"""Poisson probabilities, built outwards from the peak so that none overflows."""

import math

import numpy as np

from rxnlang.support.arrays import Floats


def poisson_weights(mean: float, tail: float) -> tuple[int, Floats]:
    """The first count and the probabilities from there, within `tail` of Poisson's in L1."""
    # Each end is cut twice, by Chernoff's bound and by its sum, and scaling to 1 doubles the loss.
    cut = tail / 8
    depth = -math.log(cut)
    reach = math.sqrt(2 * depth * mean)
    first = max(0, int(mean - reach))
    weights = from_ratios(mean / np.arange(first + 1, mean + reach + depth))
    low = int(np.searchsorted(np.cumsum(weights), cut))
    high = weights.size - int(np.searchsorted(np.cumsum(weights[::-1]), cut))
    return first + low, weights[low:high] / weights[low:high].sum()


def from_ratios(ratios: Floats) -> Floats:
    """The probabilities with these ratios of each to the one before, for a single peak."""
    peak = int(np.count_nonzero(ratios > 1))
    probabilities = np.ones(ratios.size + 1)
    probabilities[peak + 1 :] = np.cumprod(ratios[peak:])
    probabilities[:peak] = np.cumprod(1 / ratios[:peak][::-1])[::-1]
    return probabilities / probabilities.sum()
