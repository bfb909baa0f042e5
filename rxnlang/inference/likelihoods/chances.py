"""The chances of a draw's values however far out they lie, and their slopes."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from rxnlang.support.arrays import Floats


def log_binomial(hits: Floats, trials: Floats, chance: Floats | float) -> Floats:
    misses = np.maximum(trials - hits, 0)
    ways = special.gammaln(trials + 1) - special.gammaln(hits + 1) - special.gammaln(misses + 1)
    logs = ways + special.xlogy(hits, chance) + special.xlog1py(misses, -chance)
    return np.where(hits <= trials, logs, -np.inf)


def chances_of(law: str, arguments: Sequence[Floats], size: int) -> Floats:
    """A row for each set of arguments: the chances of 0..size-2, and last of anything more."""
    counts, first, last = np.arange(size, dtype=np.float64), arguments[0], arguments[-1]
    with np.errstate(all="ignore"):
        if law == "binomial":
            return np.exp(log_binomial(counts, np.rint(first), last))
        if law == "poisson":
            logs = special.xlogy(counts, first) - first - special.gammaln(counts + 1)
            beyond = special.gammainc(size - 1, first)
        else:
            shape = 1.0 if law == "geometric" else last
            odds = first / (first + shape)
            ways = -np.log(counts + shape) - special.betaln(shape, counts + 1)
            logs = ways + special.xlogy(counts, odds) - shape * np.log1p(first / shape)
            beyond = special.betainc(size - 1, shape, odds)
        return np.column_stack([np.exp(logs[:, :-1]), beyond])


def scores_of(law: str, arguments: Sequence[Floats], chances: Floats) -> list[Floats]:
    """The slope of the log of each chance, by each argument."""
    counts, first, last = np.arange(chances.shape[1]), arguments[0], arguments[-1]
    with np.errstate(all="ignore"):
        if law == "binomial":
            scores = [np.zeros(chances.shape), counts / last - (first - counts) / (1 - last)]
        elif law == "poisson":
            scores = [counts / first - 1]
        else:
            shape = 1.0 if law == "geometric" else last
            by_shape = special.digamma(counts + shape) - special.digamma(shape)
            by_shape = by_shape - np.log1p(first / shape) + (first - counts) / (first + shape)
            scores = [counts / first - (counts + shape) / (first + shape), by_shape]
        for score in scores:
            # The chances add up to 1, so the last one's slope is minus the others'.
            score[:, -1] = -(score * chances)[:, :-1].sum(axis=1) / chances[:, -1]
    return [np.where(np.isfinite(score), score, 0.0) for score in scores[: len(arguments)]]
