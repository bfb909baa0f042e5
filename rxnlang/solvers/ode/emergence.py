"""Spares a relative error to an amount that is rising from 0 as a high power of time.

One that is n reactions from what was there at the start rises as t^n. To follow that closely takes
hundreds of steps for each decade of time, and for nothing: what comes later dwarfs any early error.
An amount that multiplies itself keeps its early error, and is followed.
"""

import math

from rxnlang.kernels.compiling import inlined
from rxnlang.kernels.records import Records
from rxnlang.numerics.bdf import Control, Entry, shortest_onset
from rxnlang.solvers.ode.layout import Amount, RightSide

# The powers that count as high. The lower serves a system of many entries, whose steps are costly,
# and only in the first share of the time to its first output.
_HIGH_POWER, _EARLY_POWER, _MANY_ENTRIES, _EARLY = 20.0, 3.5, 50, 0.1
# A step that changes an amount by less than this share shows its power.
_RESOLVED = 0.3
# So long as its prediction was within this share.
_SMOOTH = 1e-3
# An amount this small has only just come into float64's range.
_BARELY_THERE = 1e-200
# Below this it has too few digits to show its power.
_UNMEASURABLE = 1e-270


@inlined
def note_emergence(now: Control, entries: Records, side: RightSide) -> None:
    """After each step."""
    is_early = side.inputs > _MANY_ENTRIES and now.time < _EARLY * now.lead_time
    high = _EARLY_POWER if is_early else _HIGH_POWER
    is_startup = now.time < 1e3 * shortest_onset(now)
    # Along a long chain, the front of the rise takes in many entries at each step.
    is_front = False
    for i in range(side.inputs):
        is_front |= entries[i].is_emerging and 0 < side.amounts[i].peak < _BARELY_THERE
    for i in range(side.inputs):
        entry: Entry = entries[i]
        amount: Amount = side.amounts[i]
        size, change = abs(entry.past[0]), abs(entry.past[1])
        if entry.sign:
            amount.least_power, entry.is_emerging = 0.0, False
        elif amount.least_power < _EARLY_POWER and size:
            entry.is_emerging = False
        elif amount.peak < _UNMEASURABLE:
            # One that leaps from 0 later on has been switched on, and is no high power.
            is_gradual = is_startup or amount.peak > 0 or size < _BARELY_THERE
            if size >= _UNMEASURABLE and not (amount.peak or is_front):
                amount.rising_since = now.origin
            amount.least_power = math.inf if is_gradual else 0.0
            entry.is_emerging = is_gradual and (is_startup or size > 0 or is_front)
        else:
            age = now.origin - amount.rising_since + now.time
            power = age / now.last_step * change / size if size else 0.0
            # While its steps were not checked, the shape of one polynomial may be an accident.
            is_smooth = abs(entry.last_correction) < _SMOOTH * size
            if change < _RESOLVED * size and is_smooth:
                amount.least_power = min(amount.least_power, power)
            if is_front and not is_smooth and entry.is_emerging:
                power = math.inf
            if side.values[side.diagonal[i]] > 0:
                amount.least_power = 0.0
            entry.is_emerging = min(power, amount.least_power) >= high
