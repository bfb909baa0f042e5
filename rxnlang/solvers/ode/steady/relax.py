"""Finds where a network comes to rest, by following it there from its start."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rxnlang.network.network import Network
from rxnlang.solvers.ode.equations import Equations, equations_of
from rxnlang.solvers.ode.failures import describe_state
from rxnlang.solvers.ode.integration import (
    DEPTH,
    Budget,
    OutOfPatience,
    follow,
    named_columns,
    start_scale,
)
from rxnlang.solvers.ode.steady.newton import Balance, Linearisation
from rxnlang.solvers.ode.stepping import Tolerance
from rxnlang.solvers.ode.system import System
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import DivergenceError, SimulationError, UnsupportedError
from rxnlang.support.progress import progress

# The way there need not be exact, since Newton's method refines the end.
_RTOL = 1e-8
_MOST_EVALUATIONS = 100_000
# Each stage ends this many times later than the last.
_GROWTH, _MOST_STAGES, _SUSTAINED = 4.0, 60, 8
_CLOSE = 1e-6
_GIVE_TIMES = "Give the times to solve for (--until); steady_states() lists the fixed points."


class Rest(NamedTuple):
    """A fixed point. Species that never appeared take no part in its linearisation."""

    system: System
    state: Floats
    linear: Linearisation
    leading: complex


class RestlessError(SimulationError, UnsupportedError):
    """The amounts stay bounded, but not at a stable point."""


def settle(
    network: Network,
    *,
    rtol: float = _RTOL,
    atol: float | Floats | None = None,
    values: Mapping[str, float] | None = None,
    allow_negative: bool = False,
) -> dict[str, float]:
    """Each species, variable and observable at the stable point that the start leads to."""
    system, state, _, _ = come_to_rest(
        equations_of(network), values or network.values(), rtol, atol, allow_negative
    )
    columns = named_columns(system, state[None], np.zeros(1), system.assigned_parameters()[None])
    return {key: float(column[0]) for key, column in columns.items()}


def come_to_rest(
    equations: Equations,
    values: Mapping[str, float],
    rtol: float = _RTOL,
    atol: float | Floats | None = None,
    allow_negative: bool = False,
) -> Rest:
    balance = Balance(System(equations, values))
    system = balance.system
    if system.equations.is_linear:
        # The one stable point of linear equations is reached from anywhere.
        rest = _stable_root(balance, system.start)
        if rest and (
            allow_negative or not (rest.state[: len(equations.network.species)] < 0).any()
        ):
            return rest
    scale = start_scale(system, quickest(system, system.start))
    rest = _follow_to_rest(balance, values, scale, rtol, atol, allow_negative)
    if rest.leading.real > 0:
        raise RestlessError(
            "the start leads to an unstable steady state "
            + describe_state(rest.system, rest.state),
            "Start a little to one side of it; steady_states() lists the fixed points.",
        )
    return rest


def _follow_to_rest(
    balance: Balance,
    values: Mapping[str, float],
    first_scale: Floats,
    rtol: float,
    atol: float | Floats | None,
    allow_negative: bool,
) -> Rest:
    system = balance.system
    state, peaks, scale = system.start, np.abs(system.start), first_scale
    before, span, rises = state, 10 * quickest(system, state), 0
    with progress("Finding the steady state") as report:
        budget: Budget = Budget(_MOST_EVALUATIONS, lambda _: report(budget.spent / budget.most))
        for _ in range(_MOST_STAGES):
            tolerance = Tolerance(
                rtol, np.full(len(state), rtol * DEPTH * scale if atol is None else atol)
            )
            try:
                course = follow(
                    system.equations, values, np.array([span]), tolerance, allow_negative, budget
                )
            except OutOfPatience:
                return _spiral_centre(balance, state)
            except SimulationError:
                # After long growth, rounding stalls the solver before anything overflows.
                if rises < _SUSTAINED:
                    raise
                break
            before = state
            system = balance.system = course.system
            # Only an amount that has stopped shooting up is known to be small.
            is_known = (peaks > 0) & (course.peaks < 2 * _GROWTH * peaks)
            state, peaks = course.states[0], np.maximum(peaks, course.peaks)
            scale = np.where(
                is_known, np.clip(1e3 * peaks, 1e-30 * first_scale, first_scale), scale
            )
            slack = np.abs(state) + 1e-3 * peaks + balance.rounding(state) / _CLOSE
            if (np.abs(state - before) <= 0.01 * slack).all():
                horizon = max(1e9 * quickest(system, state), 100 * span)
                step = balance.correction(state, horizon) * (peaks > 0)
                if (np.abs(step) <= max(_CLOSE, 10 * rtol) * slack).all():
                    return _polished(balance, state, peaks > 0, horizon, allow_negative)
            rises = rises + 1 if np.abs(state).max() > 1.5 * np.abs(before).max() else 0
            if np.abs(state).max() > 1e100:
                break
            values, span = system.values_at(state, span), span * _GROWTH
    key = system.equations.names[int(np.argmax(np.abs(state - before)))]
    span_of_key = system.equations.network.quantities[key].span
    raise DivergenceError(
        f"there is no steady state: '{key}' grows without bound", _GIVE_TIMES, span_of_key
    )


def quickest(system: System, state: Floats) -> Any:
    """The shortest time scale at this state, or 1 if it has none; or that of each row of states."""
    pattern = system.equations.jacobian
    slopes = system.slopes(state, 0.0)[..., pattern.rows == pattern.columns]
    rate = np.abs(slopes).max(-1, initial=0.0)
    return 1 / np.where(rate > 1e-100, rate, 1.0)


def _polished(
    balance: Balance, state: Floats, present: np.ndarray, horizon: float, allow_negative: bool
) -> Rest:
    """An amount that is still falling by leaps, as under second-order decay, ends at 0."""
    step = np.zeros(len(state))
    for _ in range(8):
        step = np.nan_to_num(balance.correction(state, horizon)) * present
        state = state + step
        if (np.abs(step) <= 1e-13 * np.abs(state)).all():
            break
    state = np.where(np.abs(state) <= 1e3 * np.abs(step), 0.0, state)
    counts = state[: 0 if allow_negative else len(balance.system.equations.network.species)]
    np.maximum(counts, 0.0, out=counts)
    linear = balance.linearised(state, present)
    return Rest(balance.system, state, linear, linear.leading())


def _stable_root(balance: Balance, state: Floats) -> Rest | None:
    """The stable point that one Newton step all but reaches, if there is one."""
    step = balance.correction(state)
    second = balance.correction(state + step)
    if not np.abs(second).sum() <= 0.01 * np.abs(step).sum():
        return None
    state = state + step + second
    for _ in range(0 if balance.system.equations.is_linear else 3):
        state = state + balance.correction(state)
    if not np.isfinite(state).all():
        return None
    linear = balance.linearised(state)
    leading = linear.leading()
    return Rest(balance.system, state, linear, leading) if leading.real < 0 else None


def _spiral_centre(balance: Balance, state: Floats) -> Rest:
    """After many turns, a state within the linear reach of a stable point is still closing in."""
    balance.system.enter(0.0, np.inf)
    rest = _stable_root(balance, state)
    if rest is None:
        raise RestlessError(
            "there is no steady state to reach from this start: the model keeps oscillating",
            _GIVE_TIMES,
        )
    return rest
