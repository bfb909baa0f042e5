"""The values that a draw of counts can take, and their probabilities."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rxnlang.expr.operations import is_whole
from rxnlang.numerics.ctmc.poisson import from_ratios
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import SimulationError, Span

# A tail this small is below the rounding that `error` allows for at each jump.
_LOG_TAIL = 40.0
_BISECTIONS = 24


class CountDistributions:
    """Several laws of one kind, each with its own arguments. All but the tails is low..high."""

    def __init__(self, law: str, arguments: Sequence[Floats], span: Span | None) -> None:
        _check(law, arguments, span)
        first, last = arguments[0], arguments[-1]
        # Each law has P(k + 1)/P(k) = (a + b*k)/(k + 1).
        if law == "binomial":
            trials, self._mirrored = np.rint(first), last > 0.5
            chance = np.minimum(last, 1 - last)
            self._trials, mean, odds = trials, trials * chance, chance / (1 - chance)
            self._a, self._b, room = trials * odds, -odds, trials - mean
        else:
            size = {"geometric": 1.0, "poisson": np.inf}.get(law, last)
            self._trials, self._mirrored = np.zeros_like(first), np.zeros(first.size, bool)
            mean, self._b = first, first / (first + size)
            self._a, room = mean / (1 + mean / size), np.inf
        variance = mean / (1 - self._b)
        reach = 10 * np.sqrt(variance) + 2 * _LOG_TAIL / (1 - np.maximum(self._b, 0))
        self._mean = mean
        self.low = np.floor(mean - self._tail(-1, np.minimum(mean, reach))).astype(np.int64)
        self.high = np.ceil(mean + self._tail(1, np.minimum(room, reach))).astype(np.int64)
        self.high = np.where(law == "binomial", np.minimum(self.high, self._trials), self.high)
        self.sizes = (self.high - self.low + 1).astype(np.int64)

    def _tail(self, side: int, farthest: Floats) -> Floats:
        """The distance from the mean at which Chernoff's bound is exp(-_LOG_TAIL)."""
        near, far = np.zeros_like(farthest), farthest
        a, b, mean = self._a, self._b, self._mean
        with np.errstate(all="ignore"):
            for _ in range(_BISECTIONS):
                middle = (near + far) / 2
                step = side * middle
                back = np.where(
                    b == 0, step, (a / b + mean + step) * np.log1p(step / (a / b + mean))
                )
                beyond = (mean + step) * np.log1p(step / mean) - back > _LOG_TAIL
                near, far = np.where(beyond, near, middle), np.where(beyond, middle, far)
        return np.where(mean > 0, far, 0.0)

    def table(self) -> tuple[Floats, Floats]:
        """The values and probabilities of each law in turn, `sizes[i]` of them for law i."""
        values, chances = np.empty((2, int(self.sizes.sum())))
        ends = np.cumsum(self.sizes)
        for law, (end, size) in enumerate(zip(ends.tolist(), self.sizes.tolist(), strict=True)):
            counts = np.arange(size, dtype=np.float64) + self.low[law]
            ratios = (self._a[law] + self._b[law] * counts[:-1]) / counts[1:]
            chances[end - size : end] = from_ratios(ratios)
            values[end - size : end] = self._trials[law] - counts if self._mirrored[law] else counts
        return values, chances


def _check(law: str, arguments: Sequence[Floats], span: Span | None) -> None:
    first, last = arguments[0], arguments[-1]
    valid: NDArray[np.bool_] = (first >= 0) & (first < 2**50)
    rule = "Its mean must be finite and not negative."
    if law == "binomial":
        valid &= is_whole(first) & (last >= 0) & (last <= 1)
        rule = "It needs a whole number of trials, and a chance from 0 to 1."
    elif law == "negative_binomial":
        valid &= last > 0
        rule = "Its mean must be finite and not negative, and its size positive."
    if not valid.all():
        shown = ", ".join(f"{argument[valid.argmin()]:.6g}" for argument in arguments)
        raise SimulationError(f"{law}({shown}) cannot be drawn", rule, span)
