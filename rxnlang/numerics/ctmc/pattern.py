"""Which transitions a continuous-time Markov chain has, apart from their rates."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.support.arrays import Floats, Indices

NO_SINK = -1


class TransitionPattern(NamedTuple):
    """Transition e leaves `sources[e]`. The `inner` ones enter `targets[e]`; the rest are `exits`.

    Exit k ends in the sink `sinks[k]`. A vector has an entry for each state, then for each sink.
    The `blocked` sink only counts attempts: the path stays where it was.

    A state that is not `holding` takes no time. Its rates are probabilities that sum to 1, and it
    comes after every such state that leads to it. Transitions are listed in order of their sources.
    """

    size: int
    sources: Indices
    targets: Indices
    inner: NDArray[np.intp]
    exits: NDArray[np.intp]
    sinks: NDArray[np.intp]
    sink_count: int
    holding: NDArray[np.bool_]
    blocked: int = NO_SINK

    def rates_out(self, rates: Floats) -> Floats:
        """Each holding state's total rate, blocked attempts included."""
        return sums(self.sources, rates, self.size) * self.holding

    def total(self, vectors: Floats) -> Floats:
        """The probability in each vector, which the chain conserves."""
        counted_twice = 0.0 if self.blocked == NO_SINK else vectors[..., self.size + self.blocked]
        return vectors.sum(axis=-1) - counted_twice


class ExitFlows(NamedTuple):
    """What went through each exit in a step, and a bound that also shows where more is coming."""

    actual: Floats
    ahead: Floats


class StepEstimate(NamedTuple):
    """The vector at each output of a step, and the `flows` through the exits during it.

    The L1 `error` goes as the step's length to the power `order`. No length removes `rounding`.
    """

    vectors: Floats
    flows: ExitFlows
    error: float
    rounding: float
    order: float
