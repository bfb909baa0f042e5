"""Says why an integration could not go on, in the model's own terms."""

import math
from collections.abc import Iterator

import numpy as np

from rxnlang.expr.distributions import with_mean_draws
from rxnlang.expr.nodes import Expr, names_in
from rxnlang.expr.operations import evaluate
from rxnlang.network.counts import NOT_FINITE, describe_moment, describe_reaction
from rxnlang.network.kinetics import flux
from rxnlang.network.network import Network
from rxnlang.solvers.ode.system import System
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import DivergenceError, SimulationError, Span


class Breakdown(Exception):
    """The solver got no further than this time and state."""

    def __init__(self, time: float, state: Floats) -> None:
        self.time, self.state = time, state


def explain(system: System, breakdown: Breakdown) -> SimulationError:
    equations, time = system.equations, breakdown.time
    state = breakdown.state[: equations.size]
    system.enter(time, math.inf)
    with np.errstate(all="ignore"):
        speed = system.derivative(breakdown.state, 0.0)[: equations.size]
        pace = np.nan_to_num(speed / state, nan=0.0, posinf=0.0)
        fastest = int(np.argmax(pace))
        scale = max(1.0, np.abs(system.start[: equations.size]).max())
        huge = np.nan_to_num(np.abs(state), nan=np.inf) > 1e40 * scale
        if huge.any() or (pace[fastest] * time > 1e6 and abs(state[fastest]) > 10 * scale):
            key = equations.names[int(np.argmax(huge)) if huge.any() else fastest]
            return DivergenceError(
                f"'{key}' grows without bound near t = {time:.6g}",
                "Stop before then, or add what limits it, such as a decay or a saturating rate.",
                equations.network.quantities[key].span,
            )
        # The trouble may lie just ahead, where the solver would not step.
        for ahead in (0.0, 1e-12 * time, 1e-8 * time, 1e-5 * time, 1e-12):
            values = system.values_at(state + ahead * np.nan_to_num(speed), time + ahead)
            for what, rate, span in _rates(equations.network):
                value = evaluate(equations.prepared(rate), values)
                if not np.isfinite(value):
                    where = describe_state(system, state, time, names_in(rate))
                    return SimulationError(
                        f"the rate of {what} is {value} {where}", NOT_FINITE, span
                    )
    return SimulationError(
        f"the ODE stalls {describe_state(system, state, time, {equations.names[fastest]})}",
        "Look for a rate that becomes infinite there or swings very fast, or loosen rtol and atol.",
    )


def negative_amount(
    system: System, state: Floats, time: float, position: int
) -> SimulationError | None:
    """The error for a species below zero, if a reaction takes it away even when there is none.

    A negative rate is not to blame: `A*(A-1)/2` is a sound propensity, yet negative at A = 0.5.
    """
    equations = system.equations
    network, key = equations.network, equations.names[position]
    clipped = state.copy()
    clipped[: len(network.species)] = np.maximum(state[: len(network.species)], 0.0)
    flow, target, step = equations.moves
    flows, steps = flow[target == position], step[target == position]
    rates, count = system.flows(clipped, time)[flows], len(network.reactions)
    # The later flows have their steps in their rates.
    for k in flows[np.where(flows < count, (steps < 0) & (rates > 0), rates < 0)].tolist():
        reaction = network.reactions[k] if k < count else equations.owners[k - count]
        rate = equations.prepared(flux(network, reaction))
        if evaluate(rate, system.values_at(clipped, time)) > 0:
            return SimulationError(
                f"{describe_reaction(network, reaction)} has made '{key}' negative "
                + describe_state(system, state, time, {key}),
                f"Its rate should fall to 0 as '{key}' runs out, as in k*{key} or "
                f"if({key} > 0, k, 0). If negative values are meant, use allow_negative=True.",
                reaction.span,
            )
    return None


def _rates(network: Network) -> Iterator[tuple[str, Expr, Span | None]]:
    for position, reaction in enumerate(network.reactions, 1):
        what = f"reaction '{reaction.label}'" if reaction.label else f"reaction {position}"
        yield what, flux(network, reaction), reaction.span
        for key, step in reaction.updates:
            yield f"'{key}' in {what}", with_mean_draws(network.inline(step)), reaction.span
    for variable in network.variables:
        if variable.rate:
            yield f"'{variable.name}'", network.inline(variable.rate), variable.span


def describe_state(
    system: System, state: Floats, time: float | None = None, first: set[str] | None = None
) -> str:
    shown = zip(system.equations.names, state.tolist(), strict=False)
    amounts = {key: float(f"{value:.6g}") for key, value in shown}
    return describe_moment(amounts, time, set(amounts) if first is None else first)
