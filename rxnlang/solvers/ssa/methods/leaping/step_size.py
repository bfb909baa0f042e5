"""Which channels leap, and how far.

The length follows Cao, Gillespie and Petzold (2006). Their rule lets it grow without limit at a
steady state, which inflates the variance, so it is also kept to a fraction of each species'
turnover time. A channel that would soon make a great change in some rate, or take a count past a
threshold, does not leap: it fires singly, as a jump.
"""

import math

from rxnlang.kernels.compiling import inlined
from rxnlang.solvers.ssa.driver.layout import FIRST_COUNT, MISSES, NEXT_ROW, RATES, Plan, run_block
from rxnlang.solvers.ssa.driver.windows import MAX_MISSES
from rxnlang.solvers.ssa.methods.leaping.workspace import JUMP, NORMAL, POISSON, LeapWorkspace
from rxnlang.support.arrays import Floats

# A channel jumps within this many firings of a great change in some rate. A leap would hold about
# one of its firings anyway.
_JUMPS_WITHIN = 30.0
# A species is scarce, and its count whole, below this count or this near to such a change.
SCARCE_BELOW = 100.0
# The share of a turnover time that a leap may take, over epsilon.
_TURNOVER = 4.0
# A leap keeps clear of a threshold by this many standard deviations, and this many firings more.
# It then gets there less than once in a million, however few firings it holds.
_DEVIATIONS, _SPARE_FIRINGS = 5.0, 3.0


@inlined
def find_scales(plan: Plan, r: Floats, workspace: LeapWorkspace) -> None:
    species, tables = workspace.species, workspace.tables
    for slot in range(FIRST_COUNT, species.size):
        species[slot]["scale"] = math.inf
    for root in tables.roots:
        own = species[root["slot"]]
        own["scale"] = min(own["scale"], abs(r[root["slot"]] - root["offset"]) / root["order"])
        own["saved"] = r[root["slot"]]
    # The rates that are not products show their steepness when one molecule is added.
    for colour in range(tables.first_probe.size - 1):
        rows = range(tables.first_probe[colour], tables.first_probe[colour + 1])
        for row in rows:
            r[tables.probes[row, 0]] = species[tables.probes[row, 0]]["saved"] + 1.0
        run_block(plan, RATES, r)
        for row in rows:
            slot, index = tables.probes[row, 0], tables.probes[row, 1]
            own, rate = species[slot], workspace.rates[index]
            change = abs(r[plan.channels[index]["coefficient"]] - rate)
            if not rate >= own["scale"] * change:
                own["scale"] = rate / change if change > 0.0 else 0.0
            r[slot] = own["saved"]


@inlined
def sort_channels(plan: Plan, r: Floats, workspace: LeapWorkspace) -> tuple[float, int]:
    """Set each channel's kind. Give the total rate of jumps, and how many others will fire."""
    species, tables = workspace.species, workspace.tables
    for slot in range(FIRST_COUNT, species.size):
        own = species[slot]
        own["drift"] = own["diffusion"] = own["turnover"] = own["largest"] = 0.0
    jump_rate, leaping, may_leap = 0.0, 0, workspace.ledger[0]["jumps_left"] == 0
    for index in range(plan.channels.size):
        channel, rate = plan.channels[max(tables.leaps_as[index], 0)], workspace.rates[index]
        # Only the driver can replace a window that no longer suits the state.
        is_spent = index >= plan.plain and r[MISSES] > MAX_MISSES
        jumps, is_abundant = (
            is_spent or tables.leaps_as[index] < 0 or not may_leap,
            workspace.diffuses,
        )
        position = channel["first_change"]
        while position < channel["last_change"] and not jumps:
            slot, size = plan.changes[position]["slot"], abs(r[plan.changes[position]["amount"]])
            scale = species[slot]["scale"]
            jumps = not scale >= _JUMPS_WITHIN * size
            is_abundant &= (min(scale, r[slot]) >= SCARCE_BELOW * size) | (
                slot >= tables.first_counter
            )
            position += NEXT_ROW
        workspace.kinds[index] = JUMP if jumps else NORMAL if is_abundant else POISSON
        if jumps:
            jump_rate += rate
            continue
        leaping += rate > 0.0
        position = channel["first_change"]
        while position < channel["last_change"]:
            amount, own = (
                r[plan.changes[position]["amount"]],
                species[plan.changes[position]["slot"]],
            )
            own["drift"] += amount * rate
            own["diffusion"] += amount * amount * rate
            own["turnover"] += abs(amount) * rate
            own["largest"] = max(own["largest"], abs(amount))
            position += NEXT_ROW
    return jump_rate, leaping


@inlined
def leap_length(plan: Plan, workspace: LeapWorkspace, tau: float) -> float:
    epsilon = workspace.epsilon
    for index in range(plan.plain, plan.channels.size):
        if workspace.kinds[index] != JUMP and workspace.rates[index] > 0.0:
            tau = min(tau, MAX_MISSES / workspace.rates[index])
    for slot in range(FIRST_COUNT, workspace.tables.first_counter):
        own = workspace.species[slot]
        if own["turnover"] > 0.0:
            allowed = max(epsilon * own["scale"], own["largest"])
            tau = min(tau, allowed / abs(own["drift"]), allowed * allowed / own["diffusion"])
            tau = min(tau, _TURNOVER * epsilon * own["scale"] / own["turnover"])
    return tau


@inlined
def short_of_thresholds(plan: Plan, r: Floats, workspace: LeapWorkspace, tau: float) -> float:
    """Shorten the leap until no threshold is within its reach.

    Where one is only a few firings away, its counts get a scale of 0, so that they will change
    only by jumps. The result is then NaN: the channels must be sorted again.
    """
    tests, reaches = workspace.tables.thresholds
    must_sort = False
    for test in range(len(tests)):
        rows, trial = range(tests[test, 1], tests[test, 2]), tau
        while True:
            is_shortest = True
            for row in rows:
                own = workspace.species[reaches[row, 0]]
                # The drift itself may change by this much within the leap.
                speed = abs(own["drift"]) + workspace.epsilon * own["turnover"]
                reach = speed * trial + _DEVIATIONS * math.sqrt(own["diffusion"] * trial)
                r[reaches[row, 1]] = reach + _SPARE_FIRINGS * own["largest"]
                is_shortest &= not reach > _DEVIATIONS * own["largest"]
            if not run_block(plan, tests[test, 0], r):
                tau = trial
                break
            if is_shortest:
                for row in rows:
                    own = workspace.species[reaches[row, 0]]
                    must_sort |= own["largest"] > 0.0
                    own["scale"] = 0.0
                break
            trial *= 0.4
    return math.nan if must_sort else tau
