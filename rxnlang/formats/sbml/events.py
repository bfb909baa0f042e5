"""SBML's events, whose assignments are simultaneous, as ours, which run one after another."""

import math
from collections.abc import Container
from dataclasses import dataclass, replace

import libsbml

from rxnlang.expr.nodes import TIME, ZERO, Expr, apply, choose, name, names_in
from rxnlang.expr.operations import evaluate
from rxnlang.formats.importing import as_condition
from rxnlang.formats.sbml.document import has_math
from rxnlang.formats.sbml.marks import FAST_CLOCK, FIRINGS
from rxnlang.formats.sbml.symbols import Symbols
from rxnlang.network.network import Network
from rxnlang.network.statements import Assignment, Event, Quantity
from rxnlang.support.errors import ModelError, Span


@dataclass(frozen=True)
class SbmlEvent:
    """An SBML event without a delay. `early` values are taken before any event of an instant."""

    trigger: Expr
    values: dict[str, Expr]
    fires_at_start: bool
    persistent: bool
    early: bool
    span: Span

    @property
    def minds_others(self) -> bool:
        """Whether it must know the state from before the other events of its instant."""
        return self.early or not self.persistent


def read_jumps(model: libsbml.Model, symbols: Symbols, computed: Container[str]) -> list[SbmlEvent]:
    """`computed` holds the ids that assignment rules set."""
    jumps = []
    for event in model.getListOfEvents():
        trigger, values = event.getTrigger(), {}
        for assignment in filter(has_math, event.getListOfEventAssignments()):
            key = symbols.target(assignment.getVariable(), assignment)
            if key in computed or key in values:
                cause = f"'{key}' is already set by a rule, or by this event"
                raise ModelError(cause, "Keep one.", symbols.span(assignment))
            values[key] = symbols.math(assignment)
        if values and has_math(trigger):
            jumps.append(
                SbmlEvent(
                    as_condition(symbols.math(trigger)),
                    values,
                    not trigger.getInitialValue(),
                    trigger.getPersistent(),
                    event.getUseValuesFromTriggerTime(),
                    symbols.span(event),
                )
            )
    return jumps


def with_events(network: Network, jumps: list[SbmlEvent], symbols: Symbols) -> Network:
    return _Translation(network, jumps, symbols).network()


class _Translation:
    def __init__(self, network: Network, jumps: list[SbmlEvent], symbols: Symbols) -> None:
        self._network, self._jumps, self._symbols = network, jumps, symbols
        assigned = {symbols.names[key] for jump in jumps for key in jump.values}
        self._parameters = {item.name: item for item in network.parameters}
        self._fixed = self._parameters.keys() - assigned
        self._holding: list[Event] = []

    def network(self) -> Network:
        jumps = self._jumps
        heads = [self._head(jump) for jump in jumps]
        is_timed = all(head.kind == "at" for head in heads)
        if not is_timed and any(jump.minds_others for jump in jumps):
            # Only among events of one kind is it certain which share an instant.
            heads = [Event("when", jump.trigger, ()) for jump in jumps]
        events = []
        written: dict[float | None, set[str]] = {}
        # `set` can bring together any times that are not plain numbers.
        are_apart = is_timed and not any(self._reads(head.trigger) for head in heads)
        for jump, head in zip(jumps, heads, strict=True):
            earlier = written.setdefault(self._at_start(head.trigger) if are_apart else None, set())
            events.append(self._event(replace(head, span=jump.span), jump, earlier))
            earlier.update(self._symbols.names[key] for key in jump.values)
        parameters = tuple(self._parameters.values())
        return replace(self._network, parameters=parameters, events=(*self._holding, *events))

    def _reads(self, expr: Expr) -> set[str]:
        return names_in(self._network.inline(expr))

    def _at_start(self, expr: Expr) -> float | None:
        values = {key: self._network.known_values.get(key, 0.0) for key in self._reads(expr)}
        return None if None in values.values() else evaluate(self._network.inline(expr), values)

    def _is_sure_time(self, time: Expr, jump: SbmlEvent) -> bool:
        value = self._at_start(time) if self._reads(time) <= self._fixed else None
        return value is not None and (0 < value < math.inf or (value == 0 and jump.fires_at_start))

    def _head(self, jump: SbmlEvent) -> Event:
        """The event without its assignments, in the plainest kind that means the same."""
        trigger = jump.trigger
        if trigger.op in ("ge", "le"):
            clock, time = trigger.args[:: 1 if trigger.op == "ge" else -1]
            if clock in (TIME, FAST_CLOCK) and self._is_sure_time(time, jump):
                return Event("at", time, ())
        return self._counted_head(jump) or Event("when", trigger, ())

    def _counted_head(self, jump: SbmlEvent) -> Event | None:
        """The `every` or `once` that rxnlang wrote with a counter, if it is still as written."""
        key = next(reversed(jump.values))
        count, trigger = name(key), jump.trigger
        if not key.startswith(FIRINGS) or self._parameters.get(key) != Quantity(key, ZERO):
            return None
        # The counter is dropped, so nothing may use it but the three places where we wrote it.
        is_private = self._symbols.mentions[key] == 3 and len(jump.values) > 1
        if not (is_private and jump.fires_at_start and jump.values[key] is count + 1):
            return None
        if trigger.op == "and" and trigger.args[1] is apply("eq", count, 0):
            return Event("once", trigger.args[0], ())
        if trigger.op == "ge" and trigger.args[0] is FAST_CLOCK and trigger.args[1].op == "add":
            *start, repeats = trigger.args[1].args
            first = start[0] if len(start) == 1 else apply("add", *start)
            if repeats.op == "mul" and repeats.args[1] is count:
                period = repeats.args[0]
                if self._is_sure_time(first, jump) and self._is_sure_time(period, jump):
                    return Event("every", period, (), None if first is period else first)
        return None

    def _event(self, head: Event, jump: SbmlEvent, earlier: set[str]) -> Event:
        """`earlier` names what has been set by events that may share this one's instant."""
        symbols, given = self._symbols, dict(jump.values)
        if head.kind in ("every", "once"):
            del self._parameters[given.popitem()[0]]
        conditions = []
        if not jump.fires_at_start and self._may_hold_at_start(head, jump):
            conditions.append(apply("gt", TIME if head.kind == "when" else head.trigger, 0))
        if not jump.persistent and self._reads(jump.trigger) & earlier:
            conditions.append(jump.trigger)
        values = {}
        for key, value in given.items():
            target = symbols.names[key]
            if jump.early and self._reads(value) & earlier:
                value = self._hold(head, target, value)
            value = symbols.stored(key, value)
            if target in self._network.species_index:
                value = symbols.counted(value)
            for condition in conditions:
                value = choose(condition, value, name(target))
            values[target] = value
        return replace(head, assignments=self._in_sequence(values))

    def _may_hold_at_start(self, head: Event, jump: SbmlEvent) -> bool:
        """With the file's values, or with others that `set` may give."""
        if head.kind == "when" and self._at_start(jump.trigger) != 0:
            return True
        # An event that fires at t = 0 may turn this trigger true, and then this one must fire too.
        may_be_turned = head.kind == "when" and any(other.fires_at_start for other in self._jumps)
        return bool(self._reads(jump.trigger) - {"t"}) and not may_be_turned

    def _hold(self, head: Event, target: str, value: Expr) -> Expr:
        """Keep a value in a parameter, by an event that runs before all those of the file."""
        held = self._symbols.names.fresh(f"{target}_next")
        note = f"what an event is about to give {target}"
        self._parameters[held] = Quantity(held, ZERO, None, head.span, note)
        self._holding.append(replace(head, assignments=(Assignment(held, value),)))
        return name(held)

    def _in_sequence(self, values: dict[str, Expr]) -> tuple[Assignment, ...]:
        first, then = [], []
        done: set[str] = set()
        for key, value in values.items():
            if self._reads(value) & done:
                local = self._symbols.names.fresh(f"new_{key}")
                first.append(Assignment(local, value, local=True))
                value = name(local)
            then.append(Assignment(key, value))
            done.add(key)
        return (*first, *then)
