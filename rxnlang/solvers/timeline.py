"""When timed events happen, for the solvers that do not sample."""

import heapq
import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from rxnlang.expr.nodes import Expr, names_in
from rxnlang.expr.operations import evaluate
from rxnlang.network.kinetics import is_constant
from rxnlang.network.network import Network
from rxnlang.network.statements import INSTANT, Event
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import ModelError, UnsupportedError

MAX_REPEATS = 10_000_000


class Instant(NamedTuple):
    """A time, and the positions in `network.events` of the events due then, in file order."""

    time: float
    events: tuple[int, ...]


def instants(network: Network, until: float) -> Iterator[Instant]:
    """The instants from 0 to `until` at which `at` and `every` events happen, in order."""
    streams = [
        _occurrences(network, position, until)
        for position, event in enumerate(network.events)
        if event.is_timed
    ]
    first = 0.0
    due: list[int] = []
    for time, position in heapq.merge(*streams):
        if due and time > first * (1 + INSTANT):
            yield Instant(min(first, until), tuple(sorted(due)))
            due = []
        if not due:
            first = time
        due.append(position)
    if due:
        yield Instant(min(first, until), tuple(sorted(due)))


def outputs_before(times: Floats, instant: float) -> int:
    """How many of `times` come before an instant. One at the instant shows the state after it."""
    return int(times.searchsorted(instant * (1 - INSTANT)))


def _occurrences(network: Network, position: int, until: float) -> Iterator[tuple[float, int]]:
    event = network.events[position]
    last = until * (1 + INSTANT)
    first = _time(network, event, event.first or event.trigger)
    if event.kind == "at":
        if first <= last:
            yield first, position
        return
    period = _time(network, event, event.trigger)
    if period == 0 or (last - first) / period > MAX_REPEATS:
        raise ModelError(
            f"with a period of {period:g}, this event happens more than {MAX_REPEATS:,} times",
            "Give a longer period, or an earlier end time.",
            event.span,
        )
    for repeat in count():
        # Multiplying keeps the rounding error from growing, as it would in a running sum.
        time = first + repeat * period if repeat else first
        if time > last:
            return
        yield time, position


def _time(network: Network, event: Event, written: Expr) -> float:
    expr = network.inline(written, derived=True)
    if not is_constant(network, expr) or names_in(expr) & network.assigned:
        raise UnsupportedError(
            "the time of this event depends on something that changes",
            "Write it as a condition, as in `when t >= ...`.",
            event.span,
        )
    time = float(evaluate(expr, network.values()))
    if math.isnan(time) or time < 0:
        raise ModelError(
            f"the time of this event is {time:g}",
            "The model starts at t = 0: give 0 or more.",
            event.span,
        )
    return time
