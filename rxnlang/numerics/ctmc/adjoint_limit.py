"""The logs of the distribution that a chain tends to, and their adjoint.

Each closed class has its own stationary distribution. Where the start leads to several, they are
weighed by the probability of ending in each.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rxnlang.numerics.ctmc.adjoint_gth import Band, stationary_logs
from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.numerics.ctmc.classes import communicating_classes
from rxnlang.numerics.ctmc.log_gth import log_times
from rxnlang.numerics.ctmc.log_sums import log_of, log_sums
from rxnlang.support.arrays import Floats, Positions, States

# From the cotangent of some logs to that of the start's logs and that of the rates.
Pullback = Callable[[Floats], tuple[Floats, Floats]]


class AdjointLimit:
    """For any rates that are above 0 just where they are `used`, and any start on `starts`.

    A vector has an entry for each of the `states` and then for each sink, and `passing` marks the
    states that take no time. A transition to a sink is blocked within a closed class, and ends a
    path on the way to one. With `scales`, the true rates are `rates * exp(scales)`.
    """

    def __init__(
        self,
        states: States,
        passing: NDArray[np.bool_],
        transitions: tuple[Positions, Positions],
        used: NDArray[np.bool_],
        starts: Positions,
    ) -> None:
        size, (sources, targets) = len(states), transitions
        self._states, self._passing, self._sources = states, passing, sources
        self._has_passing = bool(passing.any())
        self._targets = targets = np.where(used, targets, -1)
        inner = used & (targets < size)
        labels, closed = communicating_classes(
            size, sources[inner].astype(np.int32), targets[inner].astype(np.int32)
        )
        self.reached = np.ones(size, bool)
        if labels.any() or not starts.size:
            self.reached = _reached(size, sources[inner], targets[inner], starts)
        self._transient = np.flatnonzero(self.reached & ~closed)
        members = np.flatnonzero(self.reached & closed)
        ends, classes = np.unique(labels[members], return_inverse=True)
        # An end is a class or a sink. One more stands for any other state.
        self._class_count, self._end_count = ends.size, ends.size + passing.size - size
        self._ends = np.full(passing.size + 1, self._end_count)
        self._ends[members], self._ends[size:-1] = classes, np.arange(ends.size, self._end_count)
        self._classes = [
            self._class(members[classes == number]) for number in range(self._class_count)
        ]
        self.entries = sum(band.entries for band, _ in self._classes)
        if self._transient.size:
            self.entries += self._way.entries

    def solve(self, start: Floats, rates: Floats, scales: Floats | None) -> tuple[Floats, Pullback]:
        """The limit, with nothing in the sinks."""
        logs = np.full(start.size, -np.inf)
        if self._class_count == 1:
            members = self._classes[0][0].members
            logs[members], only = self._stationary(self._classes[0][0], rates, scales)
            return logs, lambda cotangent: (np.zeros(start.size), only(cotangent[members]))
        pullbacks = []
        for band, own in self._classes:
            own_scales = None if scales is None else scales[own]
            logs[band.members], back = self._stationary(band, rates[own], own_scales)
            pullbacks.append(back)
        weights, weights_back = self._absorption(start, rates, scales)

        def pullback(cotangent: Floats) -> tuple[Floats, Floats]:
            by_ends = sums(self._ends[:-1], cotangent, self._end_count + 1)
            by_ends[self._class_count :] = 0.0
            by_start, by_rates = weights_back(by_ends)
            for (band, own), back in zip(self._classes, pullbacks, strict=True):
                by_rates[own] += back(cotangent[band.members])
            return by_start, by_rates

        return logs + weights[self._ends[:-1]], pullback

    def escaped(self, start: Floats, rates: Floats, scales: Floats | None) -> Floats:
        """The log-probability of being in each sink before reaching a closed class."""
        if not (self._targets[self._leaving] >= len(self._states)).any():
            return start[len(self._states) :]
        return self._absorption(start, rates, scales)[0][self._class_count : -1]

    def _class(self, members: Positions) -> tuple[Band, Positions | slice]:
        """A class's band, and the transitions that it places."""
        own: Positions | slice = slice(None)
        if self._class_count > 1:
            own = np.flatnonzero(self._ends[self._sources] == self._ends[members[0]])
        return Band.of(members, self._sources[own], self._targets[own], self._states), own

    def _stationary(
        self, band: Band, rates: Floats, scales: Floats | None
    ) -> tuple[Floats, Callable[[Floats], Floats]]:
        if scales is None:
            logs, back = stationary_logs(band, rates)
            if not self._has_passing:
                return logs, back
        else:
            # The times between two visits to one state are in the stationary proportions.
            last = np.append(np.full(band.members.size - 1, -np.inf), 0.0)
            logs, times_back = log_times(band, log_of(rates) + scales, last, last)

            def back(cotangent: Floats) -> Floats:
                return _per_rate(times_back(cotangent)[0], rates)

        logs = np.where(self._passing[band.members], -np.inf, logs)
        total, shares = log_sums(np.zeros(logs.size, np.intp), logs, 1)
        return logs - total, lambda cotangent: back(cotangent - cotangent.sum() * shares)

    @cached_property
    def _way(self) -> Band:
        return Band.of(self._transient, self._sources, self._targets, self._states)

    @cached_property
    def _leaving(self) -> Positions:
        """The transitions from a transient state to an end."""
        is_ending = self._ends[self._targets] < self._end_count
        return np.flatnonzero(is_ending & np.isin(self._sources, self._transient))

    def _absorption(
        self, start: Floats, rates: Floats, scales: Floats | None
    ) -> tuple[Floats, Pullback]:
        """The log-probability of each end."""
        if not self._transient.size:
            logs, shares = log_sums(self._ends[:-1], start, self._end_count + 1)
            return logs, lambda by_ends: (by_ends[self._ends[:-1]] * shares, np.zeros(rates.size))
        members, leaving = self._way.members, self._leaving
        log_rates = log_of(rates) + (0.0 if scales is None else scales)
        position = np.empty(start.size, np.intp)
        position[members] = np.arange(members.size)
        rows = position[self._sources[leaving]]
        kill, kill_shares = log_sums(rows, log_rates[leaving], members.size)
        times, times_back = log_times(self._way, log_rates, kill, start[members])
        ends = np.append(self._ends[:-1], self._ends[self._targets[leaving]])
        arrivals = np.append(start, times[rows] + log_rates[leaving])
        logs, shares = log_sums(ends, arrivals, self._end_count + 1)

        def pullback(by_ends: Floats) -> tuple[Floats, Floats]:
            by_start, by_flows = np.split(by_ends[ends] * shares, [start.size])
            by_logs, by_kill, by_start[members] = times_back(sums(rows, by_flows, members.size))
            by_logs[leaving] += by_flows + by_kill[rows] * kill_shares
            return by_start, _per_rate(by_logs, rates)

        return logs, pullback


def _per_rate(by_logs: Floats, rates: Floats) -> Floats:
    return by_logs / np.where(rates > 0, rates, math.inf)


def _reached(
    size: int, sources: Positions, targets: Positions, starts: Positions
) -> NDArray[np.bool_]:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    # One more state leads to all the starts.
    sources, targets = np.append(sources, np.full(starts.size, size)), np.append(targets, starts)
    graph = csr_array((np.ones(sources.size), (sources, targets)), (size + 1, size + 1))
    reached = np.zeros(size + 1, bool)
    reached[breadth_first_order(graph, size, return_predecessors=False)] = True
    return reached[:size]
