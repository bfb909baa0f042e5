"""Turns a kernel's status, and the registers of the run at fault, into an error."""

import math

import numpy as np

from rxnlang.expr.nodes import names_in
from rxnlang.expr.operations import LARGEST_COUNT, evaluate, is_whole
from rxnlang.network import counts
from rxnlang.network.kinetics import propensity
from rxnlang.network.statements import Event, Reaction
from rxnlang.solvers.ssa.driver import layout
from rxnlang.solvers.ssa.driver.events import FIRINGS, MAX_CASCADE
from rxnlang.solvers.ssa.forecast import firings_ahead
from rxnlang.solvers.ssa.request import Request
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import ModelError, RxnError, SimulationError

# A run that is on course for more steps than this would take hours, at the least.
MAX_STEPS_PER_RUN = 1e12
_STEPS_BETWEEN_LOOKS = 2**20
_LOOKS_TO_BE_SURE = 3
# A forecast must import the ODE solver, which is not worth it for a job shorter than this.
_LOOKS_BEFORE_FORECAST = 8

_DRAW_HINT = "a draw or a function whose argument is out of range gives NaN"


class _Moment:
    """A run's registers, by name."""

    def __init__(self, request: Request, registers: Floats, time: float) -> None:
        self.request, self.network, self.registers = request, request.network, registers
        slots = request.compiled.program.slots
        self.time = time
        self.values = {key: float(registers[slots[key]]) for key in self.network.quantities}
        self.values["t"] = time

    @property
    def state(self) -> dict[str, float]:
        changing = (*self.network.species, *self.network.variables)
        return {item.name: self.values[item.name] for item in changing}

    def describe(self, first: set[str]) -> str:
        return counts.describe_moment(self.state, self.time, first)

    def propensities(self) -> list[tuple[float, Reaction]]:
        done: dict = {}
        return [
            (float(evaluate(propensity(self.network, reaction), self.values, done)), reaction)
            for reaction in self.network.reactions
        ]

    def last_event(self) -> Event:
        index = int(self.registers[layout.FIRED])
        return self.network.events[index - (self.request.variant.halt is not None)]

    def event_counts(self) -> list[float]:
        memories = self.request.compiled.plan.events["memory"]
        return self.registers[memories[self.request.variant.halt is not None :] + FIRINGS].tolist()

    def unfit(self, names: list[str]) -> tuple[str, str]:
        """The first of these quantities whose value it cannot have, and that value in words."""
        whole = self.request.variant.whole_counts
        for key in names:
            value = self.values[key]
            if math.isnan(value):
                return key, f"NaN ({_DRAW_HINT})"
            is_count = -0.5 * whole <= value < LARGEST_COUNT and (is_whole(value) or not whole)
            if key in self.network.species_index and not is_count:
                return key, f"{value:.15g}, which is not a count of molecules"
        return names[0], "a value that it cannot have"


def explain(request: Request, status: int, registers: Floats) -> RxnError:
    at_clock = status == layout.TOO_COARSE
    moment = _Moment(request, registers, registers[layout.CLOCK if at_clock else layout.TIME])
    return _EXPLAINERS[status](moment)


def _bad_rate(moment: _Moment) -> RxnError:
    rates = moment.propensities()
    for value, reaction in rates:
        if not 0 <= value < math.inf:
            return counts.bad_propensity(moment.network, reaction, value, moment.state, moment.time)
    if sum(value for value, _ in rates) == math.inf:
        reaction = max(rates, key=lambda rate: rate[0])[1]
        return counts.bad_propensity(moment.network, reaction, math.inf, moment.state, moment.time)
    return _unbounded(moment)


def _bad_count(moment: _Moment) -> RxnError:
    network, registers = moment.network, moment.registers
    plan, slots = moment.request.compiled.plan, moment.request.compiled.program.slots
    species, _ = moment.unfit(list(network.species_index))
    after = moment.values[species]
    if after >= LARGEST_COUNT or registers[layout.FIRED] < 0:
        return too_many_molecules(species, moment.time)
    channel = plan.channels[int(registers[layout.FIRED])]
    reaction = network.reactions[channel["reaction"]]
    if math.isnan(after):
        return SimulationError(
            f"{counts.describe_reaction(network, reaction)} changed '{species}' by an amount "
            f"that is not a whole number, at t = {moment.time:.6g}",
            f"Round it with round() or floor(); {_DRAW_HINT}.",
            reaction.span,
        )
    amounts = dict(plan.changes[channel["first_change"] : channel["last_change"]].tolist())
    before = {
        key: value - (registers[amounts[slots[key]]] if slots[key] in amounts else 0)
        for key, value in moment.state.items()
    }
    return counts.negative_count(network, reaction, species, before, moment.time)


def too_many_molecules(species: str, time: float) -> SimulationError:
    return SimulationError(
        f"'{species}' has passed 2^53 by t = {time:.6g}, and can no longer be counted exactly",
        "Look for unlimited growth, or use ode().",
    )


def _bad_start(moment: _Moment) -> RxnError:
    key, value = moment.unfit(list(moment.network.formulas))
    remedy = "Check its formula and any draw's arguments. round() makes a whole number."
    return ModelError(f"'{key}' starts at {value}", remedy, moment.network.quantities[key].span)


def _bad_event(moment: _Moment) -> RxnError:
    event = moment.last_event()
    key, value = moment.unfit([step.target for step in event.assignments if not step.local])
    return SimulationError(
        f"at t = {moment.time:.6g} this event set '{key}' to {value}",
        "A count is whole and not negative: use binomial(), round() or max(0, ...).",
        event.span,
    )


def _bad_schedule(moment: _Moment) -> RxnError:
    return ModelError(
        "this event's time is negative or NaN, or its period is not positive and finite",
        "The model starts at t = 0: give a time of 0 or more, and a period above 0.",
        moment.last_event().span,
    )


def _endless_events(moment: _Moment) -> RxnError:
    return SimulationError(
        f"events set each other off over {MAX_CASCADE:,} times at t = {moment.time:.6g}",
        "Break this endless cascade, as with `once`.",
        moment.last_event().span,
    )


def _bad_variable(moment: _Moment) -> RxnError:
    network = moment.network
    for variable in network.variables:
        assert variable.rate
        slope = evaluate(network.inline(variable.rate), moment.values)
        if not np.isfinite(slope + moment.values[variable.name]):
            break
    return SimulationError(
        f"'{variable.name}' or its rate of change stops being finite "
        + moment.describe({variable.name}),
        "Look for unlimited growth, a division by zero, or a root of a negative number.",
        variable.span,
    )


def _unbounded(moment: _Moment) -> RxnError:
    return SimulationError(
        "a rate or a condition that depends on time cannot be bounded " + moment.describe(set()),
        "Look for a division by zero, or for a comparison of two expressions that stay equal.",
    )


def _too_coarse(moment: _Moment) -> RxnError:
    dt, total = moment.request.dt, sum(value for value, _ in moment.propensities())
    assert dt
    return SimulationError(
        f"dt = {dt:g} is too coarse: one step would need more than one firing "
        + moment.describe(set()),
        f'Use a dt well below {min(dt, 1 / max(total, 1e-300)):.2g}, or the exact method="auto".',
    )


_EXPLAINERS = {
    layout.BAD_RATE: _bad_rate,
    layout.BAD_COUNT: _bad_count,
    layout.BAD_START: _bad_start,
    layout.BAD_EVENT: _bad_event,
    layout.BAD_SCHEDULE: _bad_schedule,
    layout.ENDLESS_EVENTS: _endless_events,
    layout.BAD_VARIABLE: _bad_variable,
    layout.UNBOUNDED: _unbounded,
    layout.TOO_COARSE: _too_coarse,
}


class StallWatch:
    """Stops a run that would never end: one whose pace stays too slow to reach the last time."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._steps = self._looks = 0
        # By run: the look of its last forecast. What left that in doubt may since have passed.
        self._foreseen: dict[float, int] = {}
        # By run: its clock, its steps per unit of time, and the bad looks in a row.
        self._seen: dict[float, tuple[float, float, int]] = {}

    def check(self, state: Floats, steps: int) -> None:
        """`state` has the runs under way, each of which has taken `steps` more."""
        self._steps += steps
        if self._steps < _STEPS_BETWEEN_LOOKS:
            return
        request, seen = self._request, {}
        can_turn = request.variant.halt or request.network.events
        for registers in state.T:
            run, clock = registers[layout.RUN], float(registers[layout.CLOCK])
            earlier, last_pace, bad_looks = self._seen.get(run, (-math.inf, 0.0, 0))
            pace = self._steps / (clock - earlier) if clock > earlier else math.inf
            ahead = request.times[-1] - clock
            if can_turn:
                # A condition or an event may end the rush, so look only so far.
                ahead = min(ahead, max(clock, 1e-3 * ahead * (not request.variant.halt)))
            # A falling pace is a fast start that is wearing off.
            is_bad = not pace * ahead <= MAX_STEPS_PER_RUN and pace >= 0.997 * last_pace
            seen[run] = clock, pace, bad_looks + 1 if is_bad else 0
            if seen[run][2] >= _LOOKS_TO_BE_SURE:
                raise _stalled(_Moment(request, registers, clock))
            if 0 < 1.02 * last_pace < pace < math.inf:
                growth = math.log(pace / last_pace) / (clock - earlier)
                self._foresee(registers, pace, growth)
        self._steps, self._looks, self._seen = 0, self._looks + 1, seen

    def _foresee(self, registers: Floats, pace: float, growth: float) -> None:
        """A pace that grows exponentially may yet level off, and only the model can tell."""
        request, run, clock = self._request, registers[layout.RUN], registers[layout.CLOCK]
        ahead = min(request.times[-1] - clock, 50 / growth)
        is_endless = pace * math.exp(growth * ahead) / growth > MAX_STEPS_PER_RUN
        is_due = self._looks >= max(_LOOKS_BEFORE_FORECAST, 2 * self._foreseen.get(run, 0))
        if is_endless and is_due and not request.variant.leaps:
            self._foreseen[run] = self._looks
            moment = _Moment(request, registers, clock)
            halt, fired = request.variant.halt, moment.event_counts()
            firings = firings_ahead(request.network, halt, moment.values, fired, clock + ahead)
            if firings > MAX_STEPS_PER_RUN:
                raise _stalled(moment, by_reactions=True)


def _stalled(moment: _Moment, by_reactions: bool = False) -> RxnError:
    cause = f"a run is on course for more than {MAX_STEPS_PER_RUN:.0e} steps"
    rate, reaction = max(moment.propensities(), key=lambda pair: pair[0], default=(0.0, None))
    by_reactions |= bool(rate * moment.request.times[-1] >= 1e-3 * MAX_STEPS_PER_RUN)
    if reaction is None or not by_reactions:
        remedy = "Look for events that come ever faster, a stiff `var`, or too small a dt."
        return SimulationError(f"{cause} {moment.describe(set())}", remedy)
    involved = names_in(moment.network.inline(reaction.rate)) | set(reaction.change)
    return SimulationError(
        f"{cause}: {counts.describe_reaction(moment.network, reaction)} has a propensity of "
        f"{rate:.3g} {moment.describe(involved)}",
        'The model may explode. If it only has many molecules, use method="tau_leap" or ode().',
        reaction.span,
    )
