"""SBML's events, whose assignments are simultaneous, as ours, which run one after another."""

from dataclasses import dataclass, replace
from typing import Any

from rxnlang.formats.importing import Names, as_condition
from rxnlang.formats.sbml.document import has_math
from rxnlang.formats.sbml.symbols import Symbols
from rxnlang.network.errors import ModelError, Span
from rxnlang.network.expressions import TIME, ZERO, Expr, apply, choose, name, names_in
from rxnlang.network.network import Network
from rxnlang.network.operations import evaluate
from rxnlang.network.parts import Assignment, Event, Quantity


@dataclass(frozen=True)
class Jump:
    """An SBML event without a delay. `early` values are taken before any event of an instant."""

    trigger: Expr
    values: dict[str, Expr]
    fires_at_start: bool
    persistent: bool
    early: bool
    span: Span


def read_jumps(model: Any, symbols: Symbols, computed: dict[str, Any]) -> list[Jump]:
    """`computed` holds the ids that assignment rules set."""
    jumps = []
    for event in model.getListOfEvents():
        trigger, values = event.getTrigger(), {}
        for assignment in filter(has_math, event.getListOfEventAssignments()):
            key = symbols.target(assignment.getVariable(), assignment)
            if key in computed or symbols.names[key] in values:
                cause = f"'{key}' is already set by a rule, or by this event"
                raise ModelError(cause, "Keep one.", symbols.span(assignment))
            value = symbols.stored(key, assignment)
            values[symbols.names[key]] = symbols.counted(value) if key in symbols.species else value
        if values and has_math(trigger):
            jumps.append(
                Jump(
                    as_condition(symbols.math(trigger)),
                    values,
                    not trigger.getInitialValue(),
                    trigger.getPersistent(),
                    event.getUseValuesFromTriggerTime(),
                    symbols.span(event),
                )
            )
    return jumps


def with_events(network: Network, jumps: list[Jump], names: Names) -> Network:
    return _Translation(network, jumps, names).network()


class _Translation:
    def __init__(self, network: Network, jumps: list[Jump], names: Names) -> None:
        self._network, self._jumps, self._names = network, jumps, names
        self._assigned = {key for jump in jumps for key in jump.values}
        self._fixed = {item.name for item in network.parameters} - self._assigned
        self._held: list[Quantity] = []
        self._holding: list[Event] = []

    def network(self) -> Network:
        times = [self._time(jump) for jump in self._jumps]
        # `at` and `when` events of one instant do not see the same state, so they are not mixed.
        is_timed = all(times)
        events = []
        written: dict[float | None, set[str]] = {}
        for jump, time in zip(self._jumps, times, strict=True):
            # What earlier events that may share this one's instant have set.
            earlier = written.setdefault(self._at_start(time) if time and is_timed else None, set())
            event = Event("at", time, ()) if time and is_timed else Event("when", jump.trigger, ())
            events.append(self._event(replace(event, span=jump.span), jump, earlier))
            earlier.update(jump.values)
        return replace(
            self._network,
            parameters=(*self._network.parameters, *self._held),
            events=(*self._holding, *events),
        )

    def _reads(self, expr: Expr) -> set[str]:
        return names_in(self._network.inline(expr))

    def _at_start(self, expr: Expr) -> float | None:
        values = {key: self._network.known_values.get(key, 0.0) for key in self._reads(expr)}
        return None if None in values.values() else evaluate(self._network.inline(expr), values)

    def _time(self, jump: Jump) -> Expr | None:
        """The T of a trigger `t >= T` that is sure to fire."""
        if jump.trigger.op not in ("ge", "le"):
            return None
        clock, time = jump.trigger.args[:: 1 if jump.trigger.op == "ge" else -1]
        if clock is not TIME or not self._reads(time) <= self._fixed:
            return None
        value = self._at_start(time)
        fires = value is not None and (value > 0 or (value == 0 and jump.fires_at_start))
        return time if fires and value != float("inf") else None

    def _event(self, event: Event, jump: Jump, earlier: set[str]) -> Event:
        values = dict(jump.values)
        if jump.early:
            for key, value in values.items():
                if self._reads(value) & earlier:
                    values[key] = self._hold(event, key, value)
        conditions = []
        if event.kind == "when" and not jump.fires_at_start and self._at_start(jump.trigger) != 0:
            conditions.append(apply("gt", TIME, 0))
        if not jump.persistent and self._reads(jump.trigger) & earlier:
            conditions.append(jump.trigger)
        for condition in conditions:
            values = {key: choose(condition, value, name(key)) for key, value in values.items()}
        return replace(event, assignments=self._in_sequence(values))

    def _hold(self, event: Event, key: str, value: Expr) -> Expr:
        """Keep a value in a parameter, by an event that runs before all those of the file."""
        held = self._names.fresh(f"{key}_next")
        self._held.append(Quantity(held, ZERO, None, event.span, f"what an event will make {key}"))
        self._holding.append(replace(event, assignments=(Assignment(held, value),)))
        return name(held)

    def _in_sequence(self, values: dict[str, Expr]) -> tuple[Assignment, ...]:
        first, then = [], []
        done: set[str] = set()
        for key, value in values.items():
            if self._reads(value) & done:
                first.append(Assignment(self._names.fresh(f"new_{key}"), value, local=True))
                value = name(first[-1].target)
            then.append(Assignment(key, value))
            done.add(key)
        return (*first, *then)
