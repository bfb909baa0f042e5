"""Small probabilities with all their digits, from circles of other radii.

On the circle of radius exp(s), the transform gives P(x)*exp(s*x)/E[exp(s*x)]. That distribution
has its peak out in the tail, where rounding would otherwise hide everything.
"""

import math
from typing import NamedTuple

import numpy as np

from rxnlang.numerics.collocation.lanes import LANES
from rxnlang.numerics.collocation.problem import COMPLEX_STEP
from rxnlang.solvers.cme.generating.inversion import TAIL_SHARE, CountTable, invert
from rxnlang.solvers.cme.generating.transform import GeneratingFunction
from rxnlang.solvers.cme.generating.windows import highest_log, windows
from rxnlang.solvers.cme.limits import TooLong
from rxnlang.support.arrays import Floats, Integers

# The L1 error on each circle; and the multiples of the noise at which a tilted entry is kept,
# is no valley, and is resolved.
_ALLOWED = 1e-9
_KEPT, _SHALLOW, _RESOLVED = 10.0, 300.0, 1e5
# The next tilt is sought among these multiples of one over the standard deviation. It may leave
# the first unresolved count below the new peak by this many powers of e.
_LADDER = 0.125 * 2 ** (0.45 * np.arange(LANES))
_MOST_DROP = 6.0
_LEAST_LOG = math.log(1e-300)
_MOST_CIRCLES = 60
# A tilt that spreads the counts over this many times their whole range is not worth its points.
_MOST_WIDENING = 64
# Nor is one worth more than this work, about a second's.
_MOST_WORK = 1e9


class _Tilt(NamedTuple):
    exponent: float
    deviation: float


def with_tails(
    function: GeneratingFunction,
    weights: Integers,
    output: int,
    block: CountTable,
    reach: tuple[int, int],
    deviation: float,
) -> tuple[CountTable, bool]:
    """The block of one sum, carried out to the counts in `reach` or to underflow; and whether it
    has a valley or an end that no circle could bring up."""
    low, high = reach
    counts, outputs = np.arange(low, high + 1), np.array([output])
    probabilities, quality = np.zeros((2, counts.size))
    log_noise = np.full(counts.size, np.inf)

    def take(part: CountTable, exponent: float, log_scale: float) -> None:
        """Each count goes by the circle that has the least noise there."""
        own = counts[
            max(part.lows[0] - low, 0) : max(part.lows[0] + part.probabilities.size - low, 0)
        ]
        own = own[math.log(part.noise) + log_scale - exponent * own < log_noise[own - low]]
        values, log_factors = part.probabilities[own - part.lows[0]], log_scale - exponent * own
        quality[own - low], log_noise[own - low] = (
            values / part.noise,
            math.log(part.noise) + log_factors,
        )
        least = part.noise * (_KEPT if exponent else 1)
        probabilities[own - low] = values * (values > least) * np.exp(log_factors)

    take(block, 0.0, 0.0)
    is_cut_short = False
    for sign, limit in ((1, high), (-1, low)):
        tilt, reached = _Tilt(0.0, deviation), None
        for _ in range(_MOST_CIRCLES):
            resolved = np.flatnonzero(quality >= min(_RESOLVED, quality.max()))
            edge = int(resolved[-1 if sign > 0 else 0])
            if (
                edge == reached
                or counts[edge] == limit
                or probabilities[edge] < math.exp(_LEAST_LOG)
            ):
                break
            found = _next_tilt(
                function, weights, outputs, tilt, int(counts[edge]) + sign, limit, sign
            )
            if found is None or found.deviation > _MOST_WIDENING * counts.size:
                break
            tilt, reached = found, edge
            if (circle := _tilted(function, weights, outputs, tilt)) is None:
                is_cut_short = True
                break
            take(*circle)
    resolved = np.flatnonzero(quality >= min(_RESOLVED, quality.max()))
    has_valley = bool((quality[resolved[0] : resolved[-1]] < _SHALLOW).any())
    return CountTable((low,), probabilities), has_valley or is_cut_short


def _next_tilt(
    function: GeneratingFunction,
    weights: Integers,
    outputs: Integers,
    last: _Tilt,
    count: int,
    limit: int,
    sign: int,
) -> _Tilt | None:
    """The furthest tilt that still resolves `count`, and goes no further than `limit` needs."""
    steps = sign * _LADDER / max(last.deviation, 1.0)
    for _ in range(4):
        exponents = last.exponent + steps
        points = np.expm1((exponents + 1j * COMPLEX_STEP)[:, None] * weights)
        most = highest_log(np.abs(exponents).max(), max(abs(count), abs(limit)))
        logs = function.real_logs(points, outputs, 1e-3 / (abs(count) + 1e3), most)[0]
        finite = int(np.append(np.isnan(logs), True).argmax())
        if finite > 2:
            break
        steps /= _LADDER[-1] / _LADDER[2]
    else:
        return None
    exponents, logs = exponents[:finite], logs[:finite]
    means, bounds = logs.imag / COMPLEX_STEP, logs.real - exponents * count
    near = int(np.flatnonzero(bounds <= bounds.min() + _MOST_DROP)[-1])
    enough = int(np.append(sign * (means - limit) > -0.5, True).argmax())
    # The last one may be next to a pole, where the tilted tail has no end.
    chosen = min(near, enough, finite - 2)
    variance = (means[chosen + 1] - means[chosen]) / (exponents[chosen + 1] - exponents[chosen])
    return _Tilt(float(exponents[chosen]), math.sqrt(max(variance, 0.0)))


def _tilted(
    function: GeneratingFunction, weights: Integers, outputs: Integers, tilt: _Tilt
) -> tuple[CountTable, float, float] | None:
    """The tilted probabilities, the tilt, and the logarithm of the generating function there.

    None if their range cannot be bounded, or they take too long.
    """
    circle = function.circle(np.expm1(tilt.exponent * weights), weights != 0, outputs)
    size: Floats = np.array([circle.mean * np.abs(weights).max()])
    deviations, mass = np.array([tilt.deviation]), TAIL_SHARE * _ALLOWED
    lows, highs = windows(function, weights, outputs, size, deviations, mass, tilt.exponent)
    if not np.isfinite([lows, highs]).all():
        return None
    ranges = lows[:, None].astype(np.int64), highs[:, None].astype(np.int64)
    limits = function.passes.limits
    given, limits.work = limits.work, min(limits.work, limits.spent + _MOST_WORK)
    try:
        (block,) = invert(function, weights[None], outputs, ranges, circle, _ALLOWED)
    except TooLong:
        return None
    finally:
        limits.work = given
    at_circle = function.logs(circle.w[None].astype(complex), circle, outputs, _ALLOWED)
    return block, tilt.exponent, float(at_circle.log_bound[0])
