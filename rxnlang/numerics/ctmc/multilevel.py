"""Stationary distributions too large to eliminate, by multilevel aggregation.

The cycles are sped up by Anderson's acceleration. Corrections multiply, so
probabilities stay positive; the coarsest chain is solved exactly, which weighs distant modes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.numerics.ctmc.graphs import FLOOR, Graph, Places, pair, restrict, sweep
from rxnlang.numerics.ctmc.gth import Envelope
from rxnlang.support.arrays import Floats

# A chain this small is eliminated. A level merges pairs this many times, so about 8 states into 1.
_COARSEST, _PAIRINGS = 600, 3
# A level that keeps more than this share of the states is not worth its sweeps.
_LEAST_COARSENING = 0.7
# The results that Anderson's method mixes, and what keeps their normal equations regular.
_HISTORY, _RIDGE = 8, 1e-10
# The cycles on each hierarchy. Tails start far off, so where they matter the first ones are brief.
_CYCLES_FOR_TAILS, _CYCLES = (4, 16), (60, 100, 200)
# Changes are weighted by this power of the probability: with tails that matter, and without.
_TAIL_POWER, _BULK_POWER = 0.1, 0.5
# A relative change counts as this much L1 error, in probabilities that are clear of the floor.
_RELATIVE_SHARE, _CLEAR = 1e-3, 1e30 * FLOOR
_FIRST_SMOOTHINGS = 3
# In updates of a state: for each transition to build a hierarchy and to visit a level; to cycle.
_BUILDING_WORK, _VISITING_WORK, _CYCLE_OVERHEAD = 50, 10, 1e6
# A slow drift can hide behind small changes, so the error is taken as this many of them.
_CAUTION = 30
# For each transition, and in all. Past both, merging has failed and the coarsest chain is large.
_MOST_CYCLE_WORK, _SMALL_CYCLE_WORK = 300, 1e8
_NO_SUPPLY = np.empty(0)


class Level(NamedTuple):
    """How the states of one graph are merged into those of the next."""

    groups: Places
    places: Places
    coarse: Graph

    def restricted(self, graph: Graph, x: Floats) -> tuple[Floats, Floats]:
        totals, stay = np.empty((2, self.coarse.size))
        restrict(graph, self.groups, self.places, x, self.coarse, totals, stay)
        return totals, stay


@np.errstate(all="ignore")
def aggregate(
    graph: Graph,
    guess: Floats,
    accuracy: float,
    relative: bool,
    spend: Callable[[float], None] = lambda work: None,
) -> tuple[Floats, float]:
    """The stationary distribution of an irreducible chain, and an estimate of its L1 error.

    With `relative`, small probabilities must settle too. The error shows if it did not converge.
    `spend` is told of each piece of work before it is done.
    """
    stay = 1 / sums(graph.sources, graph.rates, graph.size)
    x, error = np.maximum(guess / guess.sum(), FLOOR), np.inf
    for _ in range(_FIRST_SMOOTHINGS):
        _smooth(graph, stay, x)
    power = _TAIL_POWER if relative else _BULK_POWER
    # Each hierarchy is built on the latest x.
    for cycles in _CYCLES_FOR_TAILS * relative + _CYCLES:
        spend(_BUILDING_WORK * graph.sources.size)
        hierarchy, mixer = _Hierarchy(graph, stay, x), _Anderson(x**power)
        if hierarchy.work > _MOST_CYCLE_WORK * graph.sources.size + _SMALL_CYCLE_WORK:
            break
        for _ in range(cycles):
            spend(_CYCLE_OVERHEAD + hierarchy.work)
            new = hierarchy.cycle(graph, stay, x.copy(), 0)
            new /= new.sum()
            change = np.log(new / x)
            error = _CAUTION * float(np.abs(new - x).sum())
            if relative:
                error = max(error, _RELATIVE_SHARE * float(np.abs(change[new > _CLEAR]).max()))
            if not accuracy <= error < np.inf:
                return new, error
            x = mixer.next(new, change)
    return x, error


def _smooth(graph: Graph, stay: Floats, x: Floats) -> None:
    sweep(graph, stay, _NO_SUPPLY, x, False)
    sweep(graph, stay, _NO_SUPPLY, x, True)


class _Hierarchy:
    def __init__(self, graph: Graph, stay: Floats, x: Floats) -> None:
        self._levels: list[Level] = []
        self.work = 0.0
        while graph.size > _COARSEST:
            level = _coarsened(graph, x, x / stay)
            if not 1 < level.coarse.size < _LEAST_COARSENING * graph.size:
                break
            self.work += _VISITING_WORK * graph.sources.size * 2 ** len(self._levels)
            self._levels.append(level)
            (x, stay), graph = level.restricted(graph, x), level.coarse
        targets = np.repeat(np.arange(graph.size, dtype=np.int32), np.diff(graph.first))
        self._envelope = Envelope(graph.size, graph.sources.astype(np.int32), targets)
        self.work += self._envelope.work * 2 ** max(len(self._levels) - 1, 0)

    def cycle(self, graph: Graph, stay: Floats, x: Floats, depth: int) -> Floats:
        if depth == len(self._levels):
            return np.maximum(self._envelope.factor(graph.rates).stationary(), FLOOR)
        level = self._levels[depth]
        _smooth(graph, stay, x)
        totals, coarse_stay = level.restricted(graph, x)
        corrected = totals.copy()
        for _ in range(2 if depth + 1 < len(self._levels) else 1):
            corrected = self.cycle(level.coarse, coarse_stay, corrected, depth + 1)
        x *= (corrected / totals).take(level.groups)
        _smooth(graph, stay, x)
        return x


def _coarsened(graph: Graph, x: Floats, traffic: Floats) -> Level:
    level = None
    for _ in range(_PAIRINGS):
        groups = np.empty(graph.size, np.uint32)
        count = pair(graph, x, traffic, groups)
        coarse, places = graph.merged(groups, count)
        step = Level(groups, places, coarse)
        if level:
            spare = np.uint32(coarse.sources.size)
            level = Level(groups[level.groups], np.append(places, spare)[level.places], coarse)
        level = level or step
        x, graph, traffic = step.restricted(graph, x)[0], coarse, sums(groups, traffic)
    assert level
    return level


class _Anderson:
    """Mixes the logs of the last few results, so as to cancel their weighted changes."""

    def __init__(self, weights: Floats) -> None:
        self._weights = weights
        self._logs, self._changes = np.empty((2, _HISTORY, weights.size))
        self._products, self._count = np.zeros((_HISTORY, _HISTORY)), 0

    def next(self, result: Floats, change: Floats) -> Floats:
        row, self._count = self._count % _HISTORY, self._count + 1
        used = min(self._count, _HISTORY)
        np.log(result, out=self._logs[row])
        np.multiply(change, self._weights, out=self._changes[row])
        products = self._changes[:used] @ self._changes[row]
        self._products[row, :used] = self._products[:used, row] = products
        lengths = np.sqrt(self._products.diagonal()[:used]) + 1e-150
        cosines = self._products[:used, :used] / np.outer(lengths, lengths)
        shares = np.linalg.solve(cosines + _RIDGE * np.eye(used), 1 / lengths) / lengths
        shares /= shares.sum()
        shares[row] -= 1
        mixed = result * np.exp((shares @ self._logs[:used]).clip(-1, 1))
        return mixed / mixed.sum()
