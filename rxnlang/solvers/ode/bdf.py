"""Backward differentiation formulas of orders 1 to 5, in one kernel that serves every model.

The past is held in Nordsieck's form: for each entry of the state, a polynomial in
(t - now) / step, whose coefficients above the present order are 0.
"""

from math import factorial
from typing import Any

import numpy as np

from rxnlang.kernels.addresses import call_at
from rxnlang.kernels.compiling import helper, inlined, kernel
from rxnlang.network.statements import INSTANT
from rxnlang.support.arrays import Floats

TERMS = 6
GOING, ARRIVED, STOPPED, FAILED, WANTS_SOLUTION = range(5)

# What is kept for each entry of the state. A step's `correction` is its result less its `guess`.
ENTRY = np.dtype(
    [(key, np.float64, TERMS) for key in ("past", "guess")]
    + [(key, np.float64) for key in ("absolute", "scale", "residual")]
    + [(key, np.float64) for key in ("correction", "last_correction", "highest", "has_faded")]
)
# What is kept for each switch, by the kernel that may `look_over` each step in this many cells.
CELLS = 12
MARK = np.dtype(
    [("margins", np.float64, CELLS + 1)]
    + [(key, np.float64) for key in ("side", "farthest", "excursion", "doubt", "rounds", "decides")]
)
# `past` is scaled for a step of `last_step`, and the factors are those of I - `shift` * J, found
# `age` steps ago. The step and order stay as they are for `hold` more steps. If it `is_wary`, the
# rates may have corners, and Newton's method must be seen to converge.
_REALS = "time last_time span longest rtol step last_step shift contraction last_norm last_doubt"
_COUNTS = "status order iteration age hold failures creeping taken room evaluations is_wary"
_ADDRESSES = "add_up couple factorise substitute look_over"
CONTROL = np.dtype(
    [(key, np.float64) for key in _REALS.split()]
    + [(key, np.int64) for key in f"{_COUNTS} {_ADDRESSES}".split()]
)

# Steps that one Jacobian serves.
_STALE = 20
# An entry has faded once it falls this far, and to where its absolute tolerance is all that counts.
_FADED = 1e-3
_NEARLY_OVERFLOWING = 1e280
_MOST_ITERATIONS = 4
# Tries in a row, each shorter than an instant.
_MOST_CREEPING = 10_000
# A step is this many times shorter than one that would just meet the tolerance.
_SAFETY = 1.4


def _correctors() -> Floats:
    """Row q is the polynomial of degree q that is 1 now, and 0 at each of the last q steps."""
    rows = np.eye(1, TERMS).repeat(TERMS, 0)
    for order in range(1, TERMS):
        rows[order, 1:] = rows[order - 1, 1:] + rows[order - 1, :-1] / order
    return rows


_CORRECTORS = _correctors()
_FACTORIALS = np.array([factorial(order) for order in range(TERMS)], np.float64)


@kernel
def take_steps(
    controls: Any,
    entries: Any,
    state: Floats,
    delta: Floats,
    history: Floats,
    rates: Any,
    jacobian: Any,
    coupling: Any,
    factors: Any,
    slopes: Floats,
    watched: Any,
) -> None:
    """Go on until `room` steps are taken, the `evaluations` are used up, or `status` says why not.

    At `order` 0 it starts afresh from `state`. Each step leaves a row of `history`: its
    polynomials, its end and its length. Without a kernel to `substitute`, the caller is asked to
    replace `delta` by (I - shift * J)^-1 `delta`.
    """
    now = controls[0]
    while now.status == WANTS_SOLUTION or (
        now.status == GOING and now.taken < now.room and now.evaluations > 0
    ):
        if now.status == GOING:
            if now.order == 0:
                now.time = now.step = 0.0
                now.iteration, now.age = 0, _STALE
            elif now.iteration == 0:
                _predict(now, entries, state)
            lead = _CORRECTORS[now.order, 1]
            time, shift = now.time + now.step, now.step / lead
            is_renewed = now.iteration == 0 and (shift != now.shift or now.age >= _STALE)
            now.evaluations -= 1
            call_at(now.add_up, (rates, state, time, delta))
            if is_renewed or now.couple:
                call_at(now.add_up, (jacobian, state, time, slopes))
            if now.couple:
                call_at(now.couple, (coupling, slopes, state, delta))
            if now.order == 0:
                _start(now, entries, state, delta, slopes)
                continue
            for i in range(state.size):
                entry = entries[i]
                entry.residual = shift * delta[i] - entry.guess[1] / lead - entry.correction
                delta[i] = entry.residual
            if is_renewed:
                now.shift, now.age, now.contraction = shift, 0, 0.7
            if not now.substitute:
                now.status = WANTS_SOLUTION
                return
            if is_renewed:
                call_at(now.factorise, (factors, slopes, shift))
            call_at(now.substitute, (factors, delta))
        now.status = GOING
        error = _correct(now, entries, state, delta)
        if now.iteration == 0:
            _conclude(now, entries, history, error)
            if now.look_over and error <= 1:
                call_at(now.look_over, (watched, controls, entries, history))


@inlined
def value_at(history: Floats, row: int, entry: int, share: float) -> float:
    """`share` runs from -1 at the start of a step to 0 at its end."""
    value = 0.0
    for j in range(TERMS - 1, -1, -1):
        value = value * share + history[np.uint64(row), np.uint64(TERMS * entry + j)]
    return value


@kernel
def interpolate(
    history: Floats, origin: float, times: Floats, states: Floats, peaks: Floats, counts: int
) -> bool:
    """Fill `states`, and note each of them."""
    row, is_negative = 0, False
    for k in range(times.size):
        elapsed = times[k] - origin
        while row + 1 < len(history) and history[row, -2] < elapsed:
            row += 1
        share = min(0.0, (elapsed - history[row, -2]) / history[row, -1])
        for i in range(peaks.size):
            states[k, i] = value_at(history, row, i, share)
        is_negative |= note_state(states[k], peaks, counts)
    return is_negative


@kernel
def note_state(state: Floats, peaks: Floats, counts: int) -> bool:
    """Raise `peaks`, and tell if any of the first `counts` is negative."""
    is_negative = False
    for i in range(peaks.size):
        peaks[i] = max(peaks[i], abs(state[i]))
        is_negative |= state[i] < 0 and i < counts
    return is_negative


@helper
def _start(now: Any, entries: Any, state: Floats, rates: Floats, slopes: Floats) -> None:
    """The first step is within the quickest time scale, which the rates do not show at rest."""
    root, pace = now.rtol**0.5, 0.0
    for k in range(slopes.size):
        pace = max(pace, 2 * abs(slopes[k]))
    for i in range(state.size):
        pace = max(pace, root * abs(rates[i]) / (entries[i].absolute + now.rtol * abs(state[i])))
        if not abs(state[i]) + abs(rates[i]) < _NEARLY_OVERFLOWING:
            now.status = FAILED
    step = min(root * now.span, now.longest)
    now.step = now.last_step = max(1 / pace, 1e-300 * now.span) if step * pace > 1 else step
    for i in range(state.size):
        past = entries[i].past
        for j in range(TERMS):
            past[j] = 0.0
        past[0], past[1] = state[i], now.step * rates[i]
        entries[i].highest = max(entries[i].highest, abs(state[i])) if state[i] else 0.0
    now.order, now.hold, now.failures, now.creeping, now.shift = 1, 2, 0, 0, 0.0


@helper
def _predict(now: Any, entries: Any, state: Floats) -> None:
    if now.time + now.step >= now.span:
        now.step = now.span - now.time
    ratio = now.step / now.last_step
    for i in range(state.size):
        entry = entries[i]
        past, guess = entry.past, entry.guess
        power = 1.0
        for j in range(TERMS):
            guess[j] = past[j] * power
            power *= ratio
        # Pascal's triangle moves the polynomial's origin one step on.
        for first in range(TERMS - 1):
            for j in range(TERMS - 2, first - 1, -1):
                guess[j] += guess[j + 1]
        state[i], entry.correction = guess[0], 0.0
        entry.scale = entry.absolute + now.rtol * abs(past[0])


@helper
def _correct(now: Any, entries: Any, state: Floats, delta: Floats) -> float:
    """One of Newton's iterations. After the last, `iteration` is 0 again.

    It gives the step's error as a share of the tolerance, which is infinite if they diverge.
    """
    norm = error = doubt = 0.0
    for i in range(state.size):
        entry = entries[i]
        entry.correction += delta[i]
        state[i] = entry.guess[0] + entry.correction
        weight = 1 / (entry.scale * (now.order + 1))
        norm = max(norm, abs(delta[i]) * weight) if abs(state[i]) < 1e300 else np.inf
        error = max(error, abs(entry.correction) * weight)
        # A slope that is steep only on one side of a corner makes any residual look harmless.
        is_damped = now.is_wary and abs(entry.residual) > 10 * (entry.scale + abs(delta[i]))
        if is_damped and abs(delta[i]) > 1e-14 * abs(state[i]):
            doubt = max(doubt, abs(delta[i]) * weight)
    is_diverging = norm == np.inf
    if now.iteration:
        now.contraction = max(0.2 * now.contraction, norm / now.last_norm)
        is_diverging = norm > 2 * now.last_norm or now.iteration + 1 == _MOST_ITERATIONS
    is_converged = norm * min(1.0, 1.5 * now.contraction) <= 0.5 / (now.order + 2)
    if doubt > (0.3 * now.last_doubt if now.iteration else 0.0):
        is_converged = False
    now.iteration = 0 if is_converged or is_diverging else now.iteration + 1
    now.last_norm, now.last_doubt = norm, doubt
    return error if is_converged else np.inf


@helper
def _conclude(now: Any, entries: Any, history: Floats, error: float) -> None:
    """Accept the step or not, and choose the length and order of the next."""
    order, change = now.order, 0
    now.creeping += 1
    if error > 1:
        now.failures += 1
        ratio = max(0.2, _growth(error, order))
        if error == np.inf and now.age:
            ratio, now.age = 1.0, _STALE
        elif now.failures > 2 and order > 1:
            change = -1
        now.hold = order + 1
    else:
        below, above = _accept(now, entries, history)
        ratio = 1.0
        if now.hold == 0:
            ratio = _growth(error, order)
            lower, higher = _growth(below, order - 1) / 1.1, _growth(above, order + 1) / 1.1
            if order > 1 and lower > ratio:
                ratio, change = lower, -1
            if order < TERMS - 1 and higher > ratio:
                ratio, change = higher, 1
            now.hold = order + change + 1
            if change == 0 and 0.9 < ratio < 1.3:
                ratio, now.hold = 1.0, 2
    if change:
        # What is added is 0 at the steps that both orders share.
        shared = order if change > 0 else order - 1
        for i in range(entries.size):
            past = entries[i].past
            size = -past[order] * _FACTORIALS[shared]
            if change > 0:
                size = entries[i].correction / (order + 1)
            for j in range(1, TERMS):
                past[j] += size * _CORRECTORS[shared, j - 1]
            if change < 0:
                past[order] = 0.0
        now.order += change
    now.step = min(now.step * min(ratio, 10.0), now.longest)
    if now.time == now.span:
        now.status = ARRIVED
    elif now.creeping > _MOST_CREEPING or now.step <= 1e-60 * now.time:
        now.status = FAILED


@helper
def _accept(now: Any, entries: Any, history: Floats) -> tuple[float, float]:
    """It gives the errors that the orders below and above would have made."""
    order, row = now.order, now.taken
    below = above = 0.0
    for i in range(entries.size):
        entry = entries[i]
        past, guess, correction = entry.past, entry.guess, entry.correction
        for j in range(TERMS):
            past[j] = history[row, TERMS * i + j] = guess[j] + correction * _CORRECTORS[order, j]
        if now.hold == 1:
            below = max(below, abs(past[order]) / entry.scale)
            above = max(above, abs(correction - entry.last_correction) / entry.scale)
        entry.last_correction, size = correction, abs(past[0])
        entry.highest = max(entry.highest, size)
        if size * now.rtol < _FADED * min(entry.absolute, entry.highest * now.rtol):
            entry.has_faded = 1.0
    is_last = now.step >= now.span - now.time
    now.last_time = now.time
    now.time = now.span if is_last else now.time + now.step
    history[row, -2], history[row, -1] = now.time, now.step
    now.taken, now.age, now.hold = row + 1, now.age + 1, now.hold - 1
    now.last_step, now.failures = now.step, 0
    if now.step > INSTANT * now.time:
        now.creeping = 0
    return below * _FACTORIALS[order - 1], above / (order + 2)


@helper
def _growth(error: float, order: int) -> float:
    return 1 / (_SAFETY * error ** (1 / (order + 1)) + 1e-6)
