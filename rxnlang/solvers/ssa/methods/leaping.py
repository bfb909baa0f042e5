"""Tau-leaping and the chemical Langevin equation: many firings in one step.

The step follows Cao, Gillespie and Petzold (2006). Their rule lets it grow without limit at a
steady state, which inflates the variance, so it is also kept to a fraction of each species'
turnover time. Each leap is taken in two halves (the weak trapezoidal method of Anderson and
Mattingly, 2011), whose errors in mean and variance are of second order.

Critical channels, those that could exhaust a species and those that the driver must fire, never
leap: at most one of them fires, exactly, at the end of a step. Leaps shorten on the way to a
condition, so that none passes over it.
"""

import math
from typing import Any

import numpy as np

from rxnlang.expr.nodes import names_in
from rxnlang.kernels.compiling import helper, inlined, kernel
from rxnlang.kernels.draws import normal, poisson
from rxnlang.kernels.interpreter import Code
from rxnlang.kernels.random import exponential, uniform
from rxnlang.network.kinetics import rate_table
from rxnlang.solvers.ssa.driver.channels import (
    apply_changes,
    counts_are_valid,
    fill_rates,
    pick_channel,
)
from rxnlang.solvers.ssa.driver.layout import (
    CHOICE,
    CLOCK,
    FIRST_COUNT,
    NEXT,
    NOTHING,
    RUNNING,
    STOP,
    WAIT,
    Job,
    Plan,
    Records,
    run_block,
)
from rxnlang.solvers.ssa.driver.serve import needs_driver, serve
from rxnlang.solvers.ssa.methods.stepping import fire_pending, is_watched, propose_direct
from rxnlang.solvers.ssa.request import Request
from rxnlang.support.arrays import Floats

# A channel is critical within this many firings of a great change in some rate.
_CRITICAL_FIRINGS = 10.0
# A leap of fewer firings than this is not worth taking; some exact steps are taken instead.
_LEAST_FIRINGS, _EXACT_STEPS = 10.0, 50.0
# The share of a turnover time that a leap may take, over epsilon.
_TURNOVER = 4.0
# The standard deviations by which a leap keeps clear of a condition.
_CLEARANCE = 4.0
# The register, unused by this engine otherwise, that counts the exact steps left.
_EXACT_LEFT = WAIT
# The rows of the table of rates.
_NOW, _LATER, _CRITICAL = range(3)
# `scale` is the change in a count that would change some rate by its own size.
_SPECIES = np.dtype([(key, float) for key in ("scale", "drift", "spread", "turnover", "saved")])


def working_memory(request: Request) -> tuple[Any, ...]:
    network, plan = request.network, request.compiled.plan
    in_general_rates = names_in(*rate_table(network, True).coefficients)
    probed = [
        FIRST_COUNT + i for key, i in network.species_index.items() if key in in_general_rates
    ]
    return (
        np.zeros((3, plan.channels.size)),
        np.zeros(FIRST_COUNT + plan.counts, _SPECIES),
        np.array(probed, np.uint32),
        request.compiled.may_turn,
        request.compiled.reaches,
        request.epsilon,
        request.dt or math.inf,
        request.method == "langevin",
    )


@kernel
def run_leaping(
    plan: Plan,
    job: Job,
    state: Floats,
    budget: int,
    rates: Floats,
    species: Records,
    probed: Code,
    may_turn: int,
    reaches: Code,
    epsilon: float,
    longest: float,
    gaussian: bool,
) -> int:
    r = state.reshape(-1)
    for _ in range(budget):
        fine = fire_pending(plan, job, r)
        total = _find_rates(plan, r, rates[_NOW], gaussian)
        if not fine or total != total or is_watched(plan, r):
            r[NEXT] = math.nan
        elif r[_EXACT_LEFT] > 0.0:
            r[_EXACT_LEFT] -= 1.0
            propose_direct(r, rates[_NOW], total)
        elif r[CLOCK] < r[STOP]:
            _find_scales(plan, r, rates, species, probed, gaussian)
            tau = min(longest, _leap_length(plan, r, rates, species, epsilon, gaussian))
            if reaches.size:
                tau = _short_of_conditions(plan, r, species, may_turn, reaches, tau)
            while gaussian or tau * total >= _LEAST_FIRINGS:
                if _leap(plan, r, rates, species, tau, gaussian) or gaussian:
                    break
                tau = 0.5 * min(tau, r[STOP] - r[CLOCK])
            else:
                r[_EXACT_LEFT], r[CHOICE] = _EXACT_STEPS, NOTHING
        else:
            r[CHOICE] = NOTHING
        if needs_driver(plan, r):
            status = serve(plan, job, state[:, 0])
            if status != RUNNING:
                return status
    return RUNNING


@helper
def _find_rates(plan: Plan, r: Floats, rates: Floats, gaussian: bool) -> float:
    total = fill_rates(plan, r, rates)
    if gaussian and total != total:
        total = 0.0
        for index in range(rates.size):
            # A product such as x*(x - 1) is negative between counts; a negative constant is wrong.
            if rates[index] < 0.0 and r[plan.channels[index]["coefficient"]] > 0.0:
                rates[index] = 0.0
            total += rates[index] if 0.0 <= rates[index] < math.inf else math.nan
    return total


@inlined
def _find_scales(
    plan: Plan, r: Floats, rates: Floats, species: Records, probed: Code, gaussian: bool
) -> None:
    for slot in range(FIRST_COUNT, species.size):
        own = species[slot]
        own["scale"], own["drift"], own["spread"], own["turnover"] = math.inf, 0.0, 0.0, 0.0
    for index in range(plan.channels.size):
        channel = plan.channels[index]
        order = channel["last_factor"] - channel["first_factor"]
        for position in range(channel["first_factor"], channel["last_factor"]):
            slot, offset = plan.factors[position]["slot"], plan.factors[position]["offset"]
            species[slot]["scale"] = min(species[slot]["scale"], abs(r[slot] - offset) / order)
    # The rates that are not products show their steepness when one molecule is added.
    for slot in probed:
        count = r[slot]
        r[slot] = count + 1.0
        _find_rates(plan, r, rates[_LATER], gaussian)
        r[slot], scale = count, min(species[slot]["scale"], count)
        for index in range(plan.plain):
            change = abs(rates[_LATER, index] - rates[_NOW, index])
            if rates[_NOW, index] < scale * change:
                scale = rates[_NOW, index] / change
        species[slot]["scale"] = scale


@inlined
def _leap_length(
    plan: Plan, r: Floats, rates: Floats, species: Records, epsilon: float, gaussian: bool
) -> float:
    """Also sets the critical rates apart: the others are 0 in that row."""
    for index in range(plan.channels.size):
        channel, rate = plan.channels[index], rates[_NOW, index]
        changes = plan.changes[channel["first_change"] : channel["last_change"]]
        is_critical = index >= plan.plain
        for change in changes[: 0 if gaussian else changes.size]:
            amount, room = r[change["amount"]], species[change["slot"]]["scale"]
            room = min(room, r[change["slot"]]) if amount < 0.0 else room
            is_critical |= not room >= _CRITICAL_FIRINGS * abs(amount)
        rates[_CRITICAL, index] = max(rate, 1e-300) if is_critical else 0.0
        for change in changes[: 0 if is_critical else changes.size]:
            amount, own = r[change["amount"]], species[change["slot"]]
            own["drift"] += amount * rate
            own["spread"] += amount * amount * rate
            own["turnover"] += abs(amount) * rate
    tau = math.inf
    for slot in range(FIRST_COUNT, species.size):
        own = species[slot]
        if own["turnover"] > 0.0:
            scale = max(own["scale"], 1.0)
            allowed = max(epsilon * scale, 1.0)
            tau = min(tau, allowed / abs(own["drift"]), allowed * allowed / own["spread"])
            tau = min(tau, _TURNOVER * epsilon * scale / own["turnover"])
    return tau


@inlined
def _short_of_conditions(
    plan: Plan, r: Floats, species: Records, may_turn: int, reaches: Code, tau: float
) -> float:
    """Halve the leap until no condition is within its reach, or it moves under one molecule."""
    tau = min(tau, r[STOP] - r[CLOCK])
    while True:
        widest = 0.0
        for row in range(reaches.shape[0]):
            own = species[reaches[row, 0]]
            reach = abs(own["drift"]) * tau + _CLEARANCE * math.sqrt(own["spread"] * tau)
            r[reaches[row, 1]], widest = np.floor(reach), max(widest, reach)
        if not widest >= 1.0 or not run_block(plan, may_turn, r):
            return tau
        tau *= 0.5


@inlined
def _leap(
    plan: Plan, r: Floats, rates: Floats, species: Records, tau: float, gaussian: bool
) -> bool:
    """Leap and propose any critical firing; or undo the leap, if it led to an impossible state."""
    critical = 0.0
    for index in range(plan.channels.size):
        critical += rates[_CRITICAL, index]
    end, firing = min(r[CLOCK] + tau, r[STOP]), r[CLOCK] + exponential(r) / critical
    half = 0.5 * (min(end, firing) - r[CLOCK])
    for slot in range(FIRST_COUNT, species.size):
        species[slot]["saved"] = r[slot]
    for stage in range(2):
        for index in range(plan.plain):
            if not rates[_CRITICAL, index]:
                rate = rates[_NOW, index]
                mean = half * (max(2.0 * rates[_LATER, index] - rate, 0.0) if stage else rate)
                if gaussian:
                    _diffuse(plan, plan.channels[index], r, mean + math.sqrt(mean) * normal(r))
                else:
                    apply_changes(plan, plan.channels[index], r, poisson(r, mean))
        total = _find_rates(plan, r, rates[_LATER], gaussian)
        if total != total or not counts_are_valid(plan, r):
            if gaussian:
                r[NEXT] = math.nan
            for slot in range(FIRST_COUNT, FIRST_COUNT if gaussian else species.size):
                r[slot] = species[slot]["saved"]
            return False
    r[NEXT], r[CHOICE] = min(end, firing), NOTHING
    if firing < end:
        choice = pick_channel(rates[_CRITICAL], uniform(r) * critical)
        r[CHOICE] = choice if rates[_LATER, choice] > 0.0 else NOTHING
    return True


@inlined
def _diffuse(plan: Plan, channel: Any, r: Floats, firings: float) -> None:
    """Fire a real number of times, of either sign, but no further than takes a count to 0."""
    changes = plan.changes[channel["first_change"] : channel["last_change"]]
    for change in changes:
        if r[change["slot"]] + firings * r[change["amount"]] < 0.0:
            firings = -r[change["slot"]] / r[change["amount"]]
    for change in changes:
        r[change["slot"]] = max(r[change["slot"]] + firings * r[change["amount"]], 0.0)
