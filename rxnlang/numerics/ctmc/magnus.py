"""A step through rates that vary smoothly, as two halves with constant rates.

This is the commutator-free Magnus method of order 4 (Blanes and Moan, Appl. Numer. Math. 56:1519,
2006).
"""

import math
from collections.abc import Callable

import numpy as np

from rxnlang.support.arrays import Floats

_TILT = 1 / math.sqrt(3)
# The times at which the rates are taken, as shares of the step.
NODES = (1 - _TILT) / 2, (1 + _TILT) / 2

ArrayPair = tuple[Floats, Floats]


def half_step_rates(
    early: Floats, late: Floats
) -> tuple[ArrayPair, Callable[[Floats, Floats], ArrayPair]]:
    """The rates to hold in each half, from those at the NODES, and the pullback of cotangents.

    A rate that would be negative in one half is 0 there, and keeps its mean.
    """
    mean, wanted = (early + late) / 2, _TILT * (late - early)
    clipped = np.flatnonzero(np.abs(wanted) > mean)
    tilt, sides = np.clip(wanted, -mean, mean), np.sign(wanted[clipped])

    def pullback(by_first: Floats, by_second: Floats) -> ArrayPair:
        by_mean, by_tilt = by_first + by_second, by_second - by_first
        by_mean[clipped] += sides * by_tilt[clipped]
        by_tilt[clipped] = 0.0
        return by_mean / 2 - _TILT * by_tilt, by_mean / 2 + _TILT * by_tilt

    return (mean - tilt, mean + tilt), pullback
