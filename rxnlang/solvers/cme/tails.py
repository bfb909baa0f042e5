"""What the probability that a truncation leaves out does to means and variances.

A small L1 error does not bound them: probability counts in a variance by the square of its
distance. Errors here are relative, with a row for the means and one for the variances.
"""

from typing import NamedTuple

import numpy as np

from rxnlang.kernels.compiling import kernel
from rxnlang.support.arrays import Floats, States

# Moments are sought to this many times `tol`. The edge of a normal peak just meets it.
MOMENT_TOLERANCE = 10
# Below this, a mean or variance is held to an absolute error and not a relative one.
_SMALL_MOMENT = 1e-3
# A moment is not given if its error is over the first of these, and over the second times `tol`.
_UNRESOLVED, _UNRESOLVED_TOLS = 1e-3, 100


class Spread(NamedTuple):
    """The mean and variance of each species."""

    means: Floats
    variances: Floats

    @classmethod
    def of(cls, states: States, probabilities: Floats, species: int) -> "Spread":
        total = float(probabilities.sum()) or 1.0
        means = _sums(states, probabilities, np.zeros(species))[0] / total
        return cls(means, _sums(states, probabilities, means)[1] / total)

    def errors(self, states: States, probabilities: Floats) -> Floats:
        """Those from leaving out these probabilities, at these states."""
        return _sums(states, probabilities, self.means) / (np.array(self) + _SMALL_MOMENT)

    def weights(self, counts: Floats | States) -> Floats:
        """For each order, row of counts and species: the error from a unit of probability there."""
        distances = np.abs(counts[:, : self.means.size] - self.means)
        return np.array([distances, distances**2]) / (np.array(self)[:, None] + _SMALL_MOMENT)


def resolved_orders(errors: Floats, tol: float) -> tuple[int, ...]:
    """For each species: 2 if its mean and variance can be given, 1 if only its mean, or 0."""
    mean_holds, variance_holds = errors <= max(_UNRESOLVED, _UNRESOLVED_TOLS * tol)
    return tuple((mean_holds * (1 + variance_holds)).tolist())


def _sums(states: States, probabilities: Floats, centre: Floats) -> Floats:
    sums = np.empty((2, centre.size))
    _add_distances(states, np.ascontiguousarray(probabilities), centre, sums)
    return sums


@kernel(fastmath={"reassoc"})
def _add_distances(states: States, probabilities: Floats, centre: Floats, sums: Floats) -> None:
    for column in range(centre.size):
        first = second = 0.0
        for row in range(probabilities.size):
            distance = abs(states[row, column] - centre[column])
            first += probabilities[row] * distance
            second += probabilities[row] * distance * distance
        sums[0, column], sums[1, column] = first, second
