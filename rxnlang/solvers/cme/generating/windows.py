"""The range of a count, by Chernoff's bound: P(x >= a) <= E[exp(s*x)]/exp(s*a), for any s > 0."""

import math

import numpy as np

from rxnlang.numerics.collocation.lanes import LANES
from rxnlang.solvers.cme.generating.transform import GeneratingFunction
from rxnlang.support.arrays import Floats, Integers

# Half of a batch tries exponents in each direction. They halve from this over the standard
# deviation, which is twice what suits a normal peak, and never start above the steepest.
_LADDER = 0.5 ** np.arange(LANES // 2)
_FIRST_EXPONENT, _STEEPEST = 16.0, 4.0
# The counts of a tail that needs a smaller exponent could not be told apart.
_LEAST_EXPONENT = 1e-17
_MARGIN = 10


def windows(
    function: GeneratingFunction,
    weights: Integers,
    outputs: Integers,
    sizes: Floats,
    deviations: Floats,
    mass: float,
    tilt: float = 0.0,
) -> tuple[Floats, Floats]:
    """At each output, the least and greatest weighted sum, but for `mass` beyond each.

    `sizes` are the means with all weights made positive. With a `tilt`, the probability of x is
    first multiplied by exp(tilt*x).
    """
    least, most = extremes(function, weights)
    lows, highs = np.full(outputs.size, least), np.full(outputs.size, most)
    if not weights[function.places.species].any():
        return lows, highs
    # Outputs of like width share their exponents.
    scales = np.maximum(4.0 ** np.floor(np.log2(deviations + 1) / 2), _FIRST_EXPONENT / _STEEPEST)
    for scale in np.unique(scales).tolist():
        rows, top = np.flatnonzero(scales == scale), _FIRST_EXPONENT / scale
        relative = max(min(1e-4, 0.01 / (sizes[rows].max() * (top + abs(tilt)) + 1)), 1e-14)
        while rows.size and top > _LEAST_EXPONENT:
            steps = np.concatenate((top * _LADDER, -top * _LADDER, [0.0] * (tilt != 0)))
            with np.errstate(over="ignore"):
                points = np.expm1((tilt + steps)[:, None] * weights)
            most = highest_log(top + abs(tilt), sizes[rows].max())
            logs = function.real_logs(points, outputs[rows], relative, most).real
            logs = logs + _MARGIN * relative * np.abs(logs) - (logs[:, -1:] if tilt else 0)
            reach = np.nan_to_num(
                (logs[:, :LANES] - math.log(mass)) / np.abs(steps[:LANES]), nan=np.inf
            )
            up, down = np.split(reach, 2, axis=1)
            is_open = np.zeros(rows.size, bool)
            for side, bounds, sign in ((up, highs, 1), (down, lows, -1)):
                best = np.minimum(side.min(axis=1), sign * bounds[rows])
                is_open |= (side[:, -1] <= best) | (best > 1e300)
                bounds[rows] = sign * best
            rows, top = rows[is_open], top * _LADDER[-1] / 2
    return np.ceil(lows), np.floor(highs)


def highest_log(exponent: float, count: float) -> float:
    """A logarithm of G above which no exponent up to this one says anything of such a count.

    Beyond it lie poles and towers of exponentials, which would take very many steps.
    """
    return 2 * exponent * count + 1000


def extremes(function: GeneratingFunction, weights: Integers) -> tuple[float, float]:
    """The bounds that the signs of the weights and the states of the core set."""
    places = function.places
    of_core, free = places.core_counts @ weights[places.core], weights[places.species]
    least = -math.inf if (free < 0).any() else float(of_core.min())
    return least, math.inf if (free > 0).any() else float(of_core.max())
