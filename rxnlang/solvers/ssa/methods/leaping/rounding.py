"""From real counts back to whole ones, without bias and keeping every conserved total.

Each channel remembers by what fraction its normal draws have missed a whole number of firings. To
round, it fires the rest of that firing or takes the fraction back, with odds that keep the mean.
"""

import numpy as np

from rxnlang.kernels.compiling import helper, inlined
from rxnlang.kernels.random import uniform
from rxnlang.solvers.ssa.driver.channels import apply_changes
from rxnlang.solvers.ssa.driver.layout import FIRST_COUNT, Plan
from rxnlang.solvers.ssa.methods.leaping.step_size import SCARCE_BELOW
from rxnlang.solvers.ssa.methods.leaping.workspace import NORMAL, LeapWorkspace
from rxnlang.support.arrays import Floats

# What is left of a count's fraction below this is the rounding of floats.
_RESIDUE = 1e-6


@inlined
def round_counts(plan: Plan, r: Floats, workspace: LeapWorkspace, everything: bool) -> bool:
    """Make the counts of scarce species whole, or else all that can be. Tell whether any moved."""
    # Handing over these records costs as much as a leap, and there is seldom anything to do.
    is_due = everything and workspace.ledger[0]["has_carry"] != 0
    if not everything:
        for index in range(plan.plain):
            is_due |= (workspace.carry[index] != 0.0) & (workspace.kinds[index] != NORMAL)
        for slot in range(FIRST_COUNT, workspace.species.size):
            is_due |= (r[slot] != np.floor(r[slot])) & _is_scarce(r, workspace, slot)
    return is_due and _round_counts(plan, r, workspace, everything)


@helper
def _round_counts(plan: Plan, r: Floats, workspace: LeapWorkspace, everything: bool) -> bool:
    moved = False
    if workspace.ledger[0]["has_carry"]:
        for index in range(plan.plain):
            fraction = workspace.carry[index]
            if fraction != 0.0 and (everything or workspace.kinds[index] != NORMAL):
                apply_changes(plan, plan.channels[index], r, _rounding(r, fraction))
                workspace.carry[index], moved = 0.0, True
        workspace.ledger[0]["has_carry"] = not everything
    for slot in range(FIRST_COUNT, workspace.species.size):
        nearest = np.rint(r[slot])
        is_scarce = not everything and _is_scarce(r, workspace, slot)
        is_residue = moved and abs(r[slot] - nearest) < _RESIDUE * min(nearest, 1.0)
        if is_residue or (workspace.whole_counts and (everything or is_scarce)):
            r[slot] = nearest
        elif is_scarce and r[slot] != nearest:
            moved |= _round_given_fraction(plan, r, workspace, slot)
    return moved


@inlined
def _rounding(r: Floats, fraction: float) -> float:
    return 1.0 - fraction if uniform(r) < fraction else -fraction


@inlined
def _is_scarce(r: Floats, workspace: LeapWorkspace, slot: int) -> bool:
    is_species = slot < workspace.tables.first_counter
    return is_species and min(r[slot], workspace.species[slot]["scale"]) < SCARCE_BELOW


@inlined
def _round_given_fraction(plan: Plan, r: Floats, workspace: LeapWorkspace, slot: int) -> bool:
    """Round off a fraction that the model itself gave, as a start value or by an event.

    To keep totals, that is done by part of a firing, if some channel can fire without leaving
    another scarce count in need. A count that no channel moves, or moves by a fraction, is left.
    """
    is_moved, chosen, sign = False, -1, 0.0
    for index in range(plan.channels.size):
        is_fixed = workspace.tables.leaps_as[index] == index
        channel, own, is_free = plan.channels[index], 0.0, is_fixed
        for position in range(channel["first_change"], channel["last_change"]):
            other, amount = plan.changes[position]["slot"], r[plan.changes[position]["amount"]]
            if other == slot:
                is_moved, own = True, amount
            elif _is_scarce(r, workspace, other):
                is_free &= abs(amount) == 1.0 and r[other] != np.floor(r[other])
        if is_fixed and own != np.floor(own):
            return False
        if is_free and abs(own) == 1.0:
            chosen, sign = index, own
    if is_moved:
        change = _rounding(r, r[slot] - np.floor(r[slot]))
        rounded = np.rint(r[slot] + change)
        if chosen >= 0 and not apply_changes(plan, plan.channels[chosen], r, sign * change):
            apply_changes(plan, plan.channels[chosen], r, -sign * change)
        r[slot] = rounded
    return is_moved


@inlined
def stop_at_zero(plan: Plan, r: Floats, index: int) -> bool:
    """Take back the part of a firing that overdrew a count. False if there was nothing to draw."""
    channel, excess = plan.channels[index], 0.0
    changes = plan.changes[channel["first_change"] : channel["last_change"]]
    for change in changes:
        if r[change["slot"]] < 0.0:
            excess = max(excess, r[change["slot"]] / r[change["amount"]])
    if not 0.0 < excess < 1.0:
        return False
    for change in changes:
        r[change["slot"]] = max(r[change["slot"]] - excess * r[change["amount"]], 0.0)
    return True
