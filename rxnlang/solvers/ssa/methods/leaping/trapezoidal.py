"""The firings of one leap, by the weak trapezoidal method (Anderson and Mattingly 2011).

It takes two halves, the second at rates extrapolated from the first, so that its errors in mean and
variance are of second order.
"""

import math

import numpy as np

from rxnlang.kernels.compiling import helper, inlined
from rxnlang.kernels.draws import normal, poisson
from rxnlang.kernels.random import uniform
from rxnlang.kernels.records import Records
from rxnlang.solvers.ssa.driver.channels import apply_changes, counts_are_valid, fill_rates
from rxnlang.solvers.ssa.driver.layout import CLOCK, FIRST_COUNT, MISSES, Plan, run_block
from rxnlang.solvers.ssa.driver.variables import move_to
from rxnlang.solvers.ssa.methods.leaping.workspace import JUMP, NORMAL, LeapWorkspace
from rxnlang.support.arrays import Floats

# A normal draw stands for a Poisson one from this mean on.
_LEAST_NORMAL_MEAN = 10.0


@inlined
def find_rates(plan: Plan, r: Floats, rates: Floats, whole_counts: bool) -> float:
    total = fill_rates(plan, r, rates)
    return total if total == total or whole_counts else _cut_off(plan.channels, r, rates)


@helper
def _cut_off(channels: Records, r: Floats, rates: Floats) -> float:
    """A product such as x*(x - 1) is negative between counts; a negative constant is wrong."""
    total = 0.0
    for index in range(rates.size):
        if rates[index] < 0.0 and r[channels[index]["coefficient"]] > 0.0:
            rates[index] = 0.0
        total += rates[index] if 0.0 <= rates[index] < math.inf else math.nan
    return total


@inlined
def fire_many(plan: Plan, r: Floats, workspace: LeapWorkspace, tau: float) -> bool:
    """Fire all but the jumps for this long; or undo that, if it led to an impossible state."""
    species, firings, half, any_normal = workspace.species, workspace.firings, 0.5 * tau, False
    for slot in range(FIRST_COUNT, species.size):
        species[slot]["saved"] = r[slot]
    for stage in range(2):
        for index in range(plan.channels.size):
            rate, drawn = workspace.rates[index], 0.0
            mean = half * (2.0 * workspace.later[index] - rate if stage else rate)
            if workspace.kinds[index] != JUMP and mean > 0.0:
                is_plain = index < plan.plain
                if workspace.kinds[index] == NORMAL and is_plain and mean >= _LEAST_NORMAL_MEAN:
                    drawn, any_normal = max(mean + math.sqrt(mean) * normal(r), 0.0), True
                else:
                    drawn = poisson(r, mean)
                if not is_plain:
                    drawn = _thin(plan, r, index, int(drawn), r[CLOCK] + stage * half, half)
                apply_changes(plan, plan.channels[workspace.tables.leaps_as[index]], r, drawn)
            firings[index] = firings[index] + drawn if stage else drawn
        total = find_rates(plan, r, workspace.later, workspace.whole_counts)
        if total != total or not counts_are_valid(plan, r):
            for slot in range(FIRST_COUNT, species.size):
                r[slot] = species[slot]["saved"]
            return False
    if any_normal:
        workspace.ledger[0]["has_carry"] = True
        for index in range(plan.plain):
            carry = workspace.carry[index] + (firings[index] - np.floor(firings[index]))
            workspace.carry[index] = carry - np.floor(carry)
    return True


@inlined
def _thin(plan: Plan, r: Floats, index: int, candidates: int, start: float, width: float) -> float:
    """How many candidates are kept, each by the rate at its own time; NaN if that is no rate."""
    kept = 0.0
    r[MISSES] += candidates
    for _ in range(candidates):
        move_to(plan, r, start + uniform(r) * width)
        acceptance = run_block(plan, plan.channels[index]["acceptance"], r)
        if acceptance != acceptance:
            return math.nan
        kept += uniform(r) < acceptance
    return kept
