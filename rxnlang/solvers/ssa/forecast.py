"""Foresees, from the rate equations, a run that grows past any number of firings within reach.

They speak for a run only until chance may turn it, so the firings are counted only that far.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from rxnlang.expr.distributions import draws_in, with_mean_draws
from rxnlang.expr.intervals import Interval, enclose
from rxnlang.expr.nodes import ONE, ZERO, Expr, apply, name, names_in, number, total, walk
from rxnlang.expr.operations import COMPARISONS, evaluate
from rxnlang.network.kinetics import flux
from rxnlang.network.network import Network
from rxnlang.network.statements import Assignment, Event, Quantity
from rxnlang.support.errors import RxnError

# With fewer molecules than this of something that a rate reads, chance may yet turn the run.
_ABUNDANT = 1000
# Noise may take a quantity this share from its course, and a count so many molecules further.
_NOISE_SHARE, _NOISE_MOLECULES = 0.1, 10_000
# The laws whose draws stay near their means, when those are large.
_NARROW_LAWS = ("binomial", "poisson")
# The rate equations would have to follow every tooth of these as a count grows.
_JAGGED = ("mod", "floor", "ceil", "round")
_RTOL, _MOST_EVALUATIONS = 1e-5, 20_000
_FIRINGS, _GOING = "#firings", "#going"


def firings_ahead(
    network: Network,
    halt: Expr | None,
    values: Mapping[str, float],
    fired: Sequence[float],
    until: float,
) -> float:
    """The firings that are sure to come after the moment in `values`, or 0 if none are known to.

    `fired` tells how often each of the network's events has happened so far.
    """
    noise = _noisy_ranges(network)
    events, doubts = [], []
    for event in _events_ahead(network, values, fired):
        condition = network.inline(event.trigger)
        if not names_in(condition).isdisjoint(noise):
            doubts.append(_may_turn(condition, noise, values))
        elif not event.is_timed and evaluate(condition, values):
            # The rate equations would take this for a condition that has just turned.
            return 0.0
        else:
            events.append(event)
    if halt is not None:
        doubts.append(_may_turn(network.inline(halt), noise, values))
    doubts += _doubts_in_formulas(network, events, noise, values)
    if any(evaluate(doubt, values) for doubt in doubts):
        return 0.0
    events += [Event("once", doubt, (Assignment(_GOING, ZERO),)) for doubt in doubts]
    try:
        return _count_firings(network, events, values, until)
    except RxnError:
        return 0.0


def _events_ahead(
    network: Network, values: Mapping[str, float], fired: Sequence[float]
) -> list[Event]:
    events = []
    for event, count in zip(network.events, fired, strict=True):
        if count and event.kind in ("at", "once"):
            continue
        if event.is_timed:
            gap, first = (
                float(evaluate(network.inline(time), values))
                for time in (event.trigger, event.first or event.trigger)
            )
            following = number(first + count * gap) if event.kind == "every" else None
            event = replace(event, trigger=number(gap), first=following)
        events.append(event)
    return events


def _changing_species(network: Network) -> set[str]:
    return {key for reaction in network.reactions for key in reaction.change}


def _noisy_ranges(network: Network) -> dict[str, Interval]:
    """Where each quantity that reactions move may be, about its value in the rate equations."""
    slack = {key: _NOISE_SHARE * name(key) + _NOISE_MOLECULES for key in _changing_species(network)}
    if not names_in(*network.slopes).isdisjoint(slack):
        for variable in network.variables:
            slack[variable.name] = _NOISE_SHARE * apply("abs", name(variable.name))
    return {key: (name(key) - reach, name(key) + reach) for key, reach in slack.items()}


def _may_turn(condition: Expr, noise: Mapping[str, Interval], values: Mapping[str, float]) -> Expr:
    surely, possibly = enclose(condition, noise)
    return apply("not", surely) if evaluate(condition, values) else possibly


def _doubts_in_formulas(
    network: Network,
    events: list[Event],
    noise: Mapping[str, Interval],
    values: Mapping[str, float],
) -> list[Expr]:
    """Conditions under which the rates, steps and actions may not do what their means do."""
    actions = [network.inline(step.value) for event in events for step in event.assignments]
    flows = list(network.slopes)
    for reaction in network.reactions:
        flows += [flux(network, reaction), *map(network.inline, reaction.change.values())]
    jagged = _parts(flows, _JAGGED, noise.keys()) + _parts(actions, ("mod",), noise.keys())
    switches = _parts([*flows, *actions], COMPARISONS, noise.keys())
    # A comparison with a draw or an event's own `let` in it has no value yet.
    is_open = draws_in(*switches) or names_in(*switches) - values.keys()
    if jagged or is_open or not all(_is_narrow(draw, values) for draw in draws_in(*actions)):
        return [ONE]
    read = sorted(names_in(*flows, *actions) & _changing_species(network))
    scarce = [apply("lt", name(key), _ABUNDANT) for key in read]
    return scarce + [_may_turn(switch, noise, values) for switch in switches]


def _parts(formulas: list[Expr], ops: tuple[str, ...], reading: Set[str]) -> list[Expr]:
    return [node for node in walk(formulas) if node.op in ops and names_in(node) & reading]


def _is_narrow(draw: Expr, values: Mapping[str, float]) -> bool:
    mean = with_mean_draws(draw)
    is_large = names_in(mean) <= values.keys() and evaluate(mean, values) >= _ABUNDANT
    return draw.value[0] in _NARROW_LAWS and is_large


def _count_firings(
    network: Network, events: list[Event], values: Mapping[str, float], until: float
) -> float:
    from rxnlang.solvers.ode.equations import equations_of
    from rxnlang.solvers.ode.integration import DEPTH, Budget, OutOfPatience, follow, start_scale
    from rxnlang.solvers.ode.stepping import Tolerance
    from rxnlang.solvers.ode.system import System

    going = name(_GOING)
    reactions = tuple(replace(item, rate=going * flux(network, item)) for item in network.reactions)
    firings = Quantity(_FIRINGS, ZERO, total(reaction.rate for reaction in reactions))
    # With its events left out, a parameter that they have set would go back to its formula.
    held = network.with_values({key: values[key] for key in network.assigned})
    counting = replace(
        held,
        reactions=reactions,
        parameters=(*held.parameters, Quantity(_GOING, ONE)),
        variables=(*network.variables, firings),
        events=tuple(events),
    )
    equations, start = equations_of(counting), {**values, _FIRINGS: 1.0, _GOING: 1.0}
    tolerance = Tolerance(_RTOL, _RTOL * DEPTH * start_scale(System(equations, start), until))
    try:
        course = follow(
            equations, start, np.array([until]), tolerance, False, Budget(_MOST_EVALUATIONS)
        )
    except OutOfPatience:
        return 0.0
    return course.states[0, equations.index[_FIRINGS]]
