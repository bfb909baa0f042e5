"""Poisson probabilities, built outwards from the peak so that none overflows."""

import math

import numpy as np

from rxnlang.kernels.compiling import kernel
from rxnlang.support.arrays import Floats


def poisson_weights(mean: float, tail: float) -> tuple[int, Floats]:
    """The first count and the probabilities from there, within `tail` of Poisson's in L1."""
    # Each end is cut twice, by Chernoff's bound and by its sum, and scaling to 1 doubles the loss.
    cut = tail / 8
    depth = -math.log(cut)
    reach = math.sqrt(2 * depth * mean)
    first = max(0, int(mean - reach))
    weights = from_ratios(mean / np.arange(first + 1, mean + reach + depth))
    low, high = _between_tails(weights, cut)
    return first + low, weights[low:high] / weights[low:high].sum()


def from_ratios(ratios: Floats) -> Floats:
    """The probabilities with these ratios of each to the one before, for a single peak."""
    probabilities = np.empty(ratios.size + 1)
    _from_peak(ratios, probabilities)
    return probabilities / probabilities.sum()


@kernel
def _from_peak(ratios: Floats, weights: Floats) -> None:
    peak = 0
    for i in range(ratios.size):
        peak += ratios[i] > 1
    weights[peak] = 1.0
    for i in range(peak, ratios.size):
        weights[i + 1] = weights[i] * ratios[i]
    for i in range(peak - 1, -1, -1):
        weights[i] = weights[i + 1] * (1 / ratios[i])


@kernel
def _between_tails(weights: Floats, cut: float) -> tuple[int, int]:
    """The start and stop that leave out as much as they can, but less than `cut` at each end."""
    low, total = 0, 0.0
    while low < weights.size and total + weights[low] < cut:
        low, total = low + 1, total + weights[low]
    high, total = weights.size, 0.0
    while high > 0 and total + weights[high - 1] < cut:
        high, total = high - 1, total + weights[high - 1]
    return low, high
