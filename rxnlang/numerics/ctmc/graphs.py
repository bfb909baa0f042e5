"""Transitions as a graph stored by target, with the sweeps and merges of multilevel aggregation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.kernels.compiling import kernel
from rxnlang.support.arrays import Floats

# Unsigned, which spares each look-up the test for a negative index.
Places = NDArray[np.uint32]

# Above the denormal numbers, and far enough that a product with a rate is too.
FLOOR = 1e-250
# So that no ratio to FLOOR overflows.
_CEILING = 1e50
# A free partner must bring this share of the best flow; a link, this share of the traffic.
_STRONG, _CONNECTED = 0.25, 1e-3


class Graph(NamedTuple):
    """The transitions into state i are from `sources[first[i]:first[i + 1]]`."""

    first: Places
    sources: Places
    rates: Floats

    @classmethod
    def of(
        cls, size: int, sources: NDArray[np.integer], targets: NDArray[np.integer], rates: Floats
    ) -> "Graph":
        from scipy.sparse import csr_array

        matrix = csr_array((rates, (targets, sources)), (size, size))
        return cls(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data)

    @property
    def size(self) -> int:
        return self.first.size - 1

    def merged(self, groups: Places, count: int) -> tuple["Graph", Places]:
        """The graph of these groups of states, and each transition's place in it.

        Its rates are left to `restrict`. A transition within a group gets a spare last place.
        """
        members = np.argsort(groups, kind="stable").astype(np.uint32)
        first, sources = np.zeros(count + 1, np.uint32), np.empty(self.sources.size, np.uint32)
        places, latest = np.empty_like(sources), np.full(count, -1)
        used = _merge(self, groups, members, latest, first, sources, places)
        return Graph(first, sources[:used].copy(), np.empty(used + 1)), np.minimum(
            places, np.uint32(used)
        )


@kernel
def sweep(graph: Graph, stay: Floats, supply: Floats, x: Floats, backwards: bool) -> None:
    """Gauss-Seidel: balance each state in turn. `stay` is 1 over its total rate out."""
    for position in range(x.size):
        state = np.uint32(x.size - 1 - position if backwards else position)
        inflow = supply[state] if supply.size else 0.0
        for transition in range(graph.first[state], graph.first[state + np.uint32(1)]):
            inflow += graph.rates[transition] * x[graph.sources[transition]]
        x[state] = min(max(inflow * stay[state], FLOOR), _CEILING)


@kernel
def restrict(
    graph: Graph,
    groups: Places,
    places: Places,
    x: Floats,
    coarse: Graph,
    totals: Floats,
    stay: Floats,
) -> None:
    """The coarse chain: each group's probability, rates and `stay`, with x as the shape inside."""
    for group in range(totals.size):
        totals[group] = stay[group] = 0.0
    for place in range(coarse.rates.size):
        coarse.rates[place] = 0.0
    for state in range(x.size):
        totals[groups[state]] += x[state]
    for transition in range(places.size):
        coarse.rates[places[transition]] += graph.rates[transition] * x[graph.sources[transition]]
    for place in range(coarse.sources.size):
        coarse.rates[place] /= totals[coarse.sources[place]]
        stay[coarse.sources[place]] += coarse.rates[place]
    for group in range(totals.size):
        stay[group] = 1 / stay[group]


@kernel
def pair(graph: Graph, x: Floats, traffic: Floats, groups: Places) -> int:
    """Join each state to the free one that feeds it most, or else to that one's group.

    A link that is slight beside the `traffic` at both its ends joins nothing: it is a slow process.
    """
    free, count = groups.size, 0
    for state in range(groups.size):
        groups[state] = free
    for state in range(groups.size):
        if groups[state] != free:
            continue
        most = most_free = 0.0
        feeder = free_feeder = np.int64(state)
        for transition in range(graph.first[state], graph.first[state + 1]):
            source = graph.sources[transition]
            flow = graph.rates[transition] * x[source]
            if flow > _CONNECTED * min(traffic[state], traffic[source]):
                if flow > most:
                    most, feeder = flow, np.int64(source)
                if flow > most_free and groups[source] == free:
                    most_free, free_feeder = flow, np.int64(source)
        if most_free >= _STRONG * most:
            groups[state] = groups[free_feeder] = count
            count += 1
        else:
            groups[state] = groups[feeder]
    return count


@kernel
def _merge(
    graph: Graph,
    groups: Places,
    members: Places,
    latest: NDArray[np.int64],
    first: Places,
    sources: Places,
    places: Places,
) -> int:
    used = 0
    for state in members:
        group = groups[state]
        for transition in range(graph.first[state], graph.first[state + 1]):
            source = groups[graph.sources[transition]]
            if source == group:
                places[transition] = places.size
                continue
            if latest[source] < first[group]:
                latest[source], sources[used] = used, source
                used += 1
            places[transition] = latest[source]
        first[group + 1] = used
    return used
