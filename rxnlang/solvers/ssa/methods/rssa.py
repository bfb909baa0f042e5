"""The rejection method (Thanh, Priami and Zunino 2014), for large networks. It is exact.

Candidates are drawn from upper bounds on the rates, and kept with the probability that makes up the
difference. The bounds hold while each count stays near where it was, so most
firings update nothing. A rate that moves with time, or has no close bound, is kept exactly instead.
"""

import math
from typing import NamedTuple

import numpy as np

from rxnlang.expr.nodes import names_in
from rxnlang.expr.operations import LARGEST_COUNT
from rxnlang.kernels.compiling import helper, inlined, kernel
from rxnlang.kernels.interpreter import Code, Index
from rxnlang.kernels.records import Records
from rxnlang.network.kinetics import rate_table
from rxnlang.solvers.capabilities import PATH_FEATURES
from rxnlang.solvers.ssa.driver.channels import apply_changes, channel_rate, fill_rates, is_count
from rxnlang.solvers.ssa.driver.layout import (
    CHANGED,
    CHECKPOINT,
    CHOICE,
    CLOCK,
    FIRED,
    FIRST_COUNT,
    NEW_RUN,
    NEXT,
    NEXT_ROW,
    NOTHING,
    RUN,
    RUNNING,
    SERVED,
    STEPS,
    Job,
    Plan,
    run_block,
)
from rxnlang.solvers.ssa.driver.serve import needs_driver
from rxnlang.solvers.ssa.methods.batches import BATCH_SIZE, next_draws, start_batches
from rxnlang.solvers.ssa.methods.costs import rejection_cost
from rxnlang.solvers.ssa.methods.groups import (
    BOXED,
    EXACT,
    FREE,
    LONG_FORM,
    PAIR,
    SHORT_CHANGES,
    SHORT_FORM,
    TOP,
    Groups,
    group_channels,
)
from rxnlang.solvers.ssa.methods.method import Method, Setup
from rxnlang.solvers.ssa.methods.stepping import at_checkpoint, call_driver, has_condition_changed
from rxnlang.solvers.ssa.methods.weights import BLOCK, Weights, pick, set_weight, sum_again
from rxnlang.support.arrays import Floats

# A count's bounds lie at most this share away from it, or too many candidates would be rejected.
_MOST_SLACK = 0.15
# The cost of updating one dependent, where that of moving a count's bounds is 1.
_DEPENDENT_COST = 0.2


class RejectionWorkspace(NamedTuple):
    tables: Groups
    weights: Weights
    # The members whose rates are kept exactly.
    exact: Records
    # The parameters that events may change, and the values that the weights were made with.
    constants: Code
    known: Floats
    rates: Floats
    batch: Floats


def _workspace(setup: Setup) -> RejectionWorkspace:
    network = setup.network
    tables = group_channels(network, setup.variant)
    positions, items = tables.owner.size, tables.members.size + tables.groups.size + 1
    weights = Weights(
        np.zeros(positions),
        np.zeros(positions // BLOCK),
        tables.owner.copy(),
        np.zeros(items, np.uint32),
    )
    slot_of = setup.compiled.program.slots
    read = names_in(*rate_table(network, True).coefficients) if network.assigned else ()
    changing = [slot_of[item.name] for item in network.parameters if item.name in read]
    return RejectionWorkspace(
        tables._replace(groups=tables.groups.copy(), suspect=np.zeros(1, bool)),
        weights,
        exact=tables.members[tables.members["kind"] == EXACT],
        constants=np.array(changing, np.uint32),
        known=np.zeros(len(changing)),
        rates=np.zeros(tables.members.size),
        batch=np.zeros(BATCH_SIZE),
    )


@kernel
def run_rejection(
    plan: Plan, job: Job, state: Floats, budget: int, workspace: RejectionWorkspace
) -> int:
    tables, weights, batch = workspace.tables, workspace.weights, workspace.batch
    r, top = state.reshape(-1), tables.groups[TOP]
    for left in range(budget, 0, -1):
        if r[STEPS] > r[CHECKPOINT]:
            return at_checkpoint(job, 0, left)
        r[STEPS] += 1.0
        # Picked before the pending firing, so that the processor can overlap the two.
        first, second, third, wait = next_draws(batch)
        candidate, bound = _pick_candidate(plan, tables, weights, first, second)
        fine, choice = True, r[CHOICE]
        fired = r[FIRED] if choice == SERVED else choice
        r[CLOCK], r[FIRED], r[CHOICE] = r[NEXT], fired, NOTHING
        if choice == SERVED or (
            choice >= 0.0 and not _fire_within_bounds(plan, r, tables, np.uint32(choice))
        ):
            channel = plan.channels[np.uint32(fired)]
            position = channel["first_change"]
            while position < channel["last_change"]:
                slot = plan.changes[position]["slot"]
                fine &= is_count(r[slot])
                _keep_in_bounds(plan, r, tables, weights, slot)
                position += NEXT_ROW
            # With new draws, since the first pick may have reordered a list according to its own.
            first, second, third, wait = next_draws(batch)
            candidate, bound = _pick_candidate(plan, tables, weights, first, second)
        if choice <= CHANGED:
            if r[RUN] >= 0.0:
                if choice == NEW_RUN:
                    start_batches(batch, r)
                _catch_up(plan, r, workspace)
        else:
            r[NEXT] += wait / top["sum"]
            if bound > 0.0 and third * bound < _rate(plan, r, tables, candidate):
                r[CHOICE] = candidate
        # A bad constant is no fault while its reactants are absent, so then all rates are checked.
        if tables.suspect[0] or not top["sum"] < math.inf:
            fine &= math.isfinite(fill_rates(plan, r, workspace.rates)) and top["sum"] < math.inf
        if not fine or has_condition_changed(plan, r):
            r[NEXT] = math.nan
        if needs_driver(plan, r):
            status = call_driver(plan, job, state[:, 0])
            if status != RUNNING:
                return status
    return RUNNING


@inlined
def _fire_within_bounds(plan: Plan, r: Floats, tables: Groups, index: Index) -> bool:
    """Fire a channel, and tell whether its counts are surely still within their bounds."""
    short = tables.short[index]
    if short["form"] != SHORT_FORM:
        if short["form"] == LONG_FORM:
            apply_changes(plan, plan.channels[index], r)
            return False
        r[plan.changes[plan.channels[index]["last_change"] - NEXT_ROW]["slot"]] += 1.0
    within = True
    for change in range(SHORT_CHANGES):
        slot = short["slots"][change]
        count = r[slot] = r[slot] + r[short["amounts"][change]]
        within &= (tables.groups[slot]["low"] <= count) & (count <= tables.groups[slot]["high"])
    return within


@inlined
def _pick_candidate(
    plan: Plan, tables: Groups, weights: Weights, first: float, second: float
) -> tuple[Index, float]:
    """A channel and the bound on its rate, which is 0 if there is none to pick."""
    position = pick(weights, tables.groups[TOP], first)
    if not weights.values[position] > 0.0:
        return np.uint32(0), 0.0
    group = tables.groups[np.uint32(weights.owner[position] - plan.channels.size)]
    position = pick(weights, group, second)
    return weights.owner[position], group["high"] * weights.values[position]


@inlined
def _rate(plan: Plan, r: Floats, tables: Groups, index: Index) -> float:
    short = tables.short[index]
    if short["rate"]:
        return run_block(plan, short["rate"], r)
    if short["form"] == LONG_FORM:
        return channel_rate(plan, plan.channels[index], r)
    first, second = r[short["factors"][0]], r[short["factors"][1]]
    return r[short["coefficient"]] * first * (second - short["offset"])


@inlined
def _keep_in_bounds(plan: Plan, r: Floats, tables: Groups, weights: Weights, slot: Index) -> None:
    own, count = tables.groups[slot], r[slot]
    if ((own["low"] <= count) & (count <= own["high"])) or not is_count(count):
        return
    _set_bounds(own, count)
    position, is_suspect = own["first_dependent"], tables.suspect[0]
    while position < own["last_dependent"]:
        member = tables.dependents[position]
        weight = r[member["coefficient"]] * own["high"]
        if member["kind"] != PAIR or is_suspect:
            weight, is_suspect = _weight(plan, r, tables, member), tables.suspect[0]
        _set_member(tables, weights, member, weight)
        position += NEXT_ROW
    if own["last"] > own["first"]:
        _pass_up(tables, weights, slot)


@inlined
def _set_bounds(own: np.void, count: float) -> None:
    # This slack balances the cost of rejections against that of updating the dependents.
    cost = 1.0 + _DEPENDENT_COST * (own["last_dependent"] - own["first_dependent"])
    slack = np.floor(min(math.sqrt(cost * count), _MOST_SLACK * count + 1.0))
    if own["is_exact"] or count < 3.0:
        # At low counts, a product such as x*(x - 1) must be bounded by exactly 0.
        slack = 0.0
    own["low"], own["high"] = count - slack, min(count + slack, LARGEST_COUNT - 1.0)


@inlined
def _set_member(tables: Groups, weights: Weights, member: np.void, weight: float) -> None:
    group = tables.groups[member["group"]]
    set_weight(weights, group, member["channel"], weight)
    if group["high"] > 0.0:
        _pass_up(tables, weights, member["group"])


@inlined
def _pass_up(tables: Groups, weights: Weights, slot: Index) -> None:
    group = tables.groups[slot]
    item = np.uint64(tables.members.size) + np.uint64(slot)
    set_weight(weights, tables.groups[TOP], item, group["high"] * group["sum"])


@inlined
def _weight(plan: Plan, r: Floats, tables: Groups, member: np.void) -> float:
    """A channel's upper bound without its hub, or 0 and a suspicion if that is no valid rate."""
    channel, groups = plan.channels[member["channel"]], tables.groups
    if member["kind"] == BOXED:
        weight = _bound_in_box(plan, r, tables, member["channel"])
        if weight < math.inf:
            return weight
    if member["kind"] >= BOXED:
        run_block(plan, channel["rate"], r)
        weight = channel_rate(plan, channel, r)
    else:
        weight, hub_is_left = r[channel["coefficient"]], True
        position = channel["first_factor"]
        while position < channel["last_factor"]:
            factor = plan.factors[position]
            if hub_is_left and factor["slot"] == member["group"] and factor["offset"] == 0.0:
                hub_is_left = False
            else:
                weight *= max(groups[factor["slot"]]["high"] - factor["offset"], 0.0)
            position += NEXT_ROW
    if 0.0 <= weight < math.inf and r[channel["coefficient"]] >= 0.0:
        return weight
    tables.suspect[0] = True
    return weight if 0.0 < weight < math.inf else 0.0


@helper
def _bound_in_box(plan: Plan, r: Floats, tables: Groups, index: Index) -> float:
    """Or else NaN: then the rate must be kept exactly, and its counts are pinned.

    A pinned count has a lower bound of infinity, so that its next change updates its dependents.
    """
    first, last, is_point = tables.first_box[index], tables.first_box[index + NEXT_ROW], True
    for row in range(first, last):
        slot, box = tables.boxes[row, 0], tables.boxes[row, 1]
        if slot >= tables.groups.size:
            r[box] = r[slot]
            continue
        low, high = tables.groups[slot]["low"], tables.groups[slot]["high"]
        is_point &= low >= high
        r[box], r[box + NEXT_ROW] = (low, high) if low < high else (r[slot], r[slot])
    bound = math.nan if is_point else run_block(plan, tables.short[index]["bound"], r)
    if not bound < math.inf:
        for row in range(first, last):
            if tables.boxes[row, 0] < tables.groups.size:
                tables.groups[tables.boxes[row, 0]]["low"] = math.inf
    return bound


@helper
def _catch_up(plan: Plan, r: Floats, workspace: RejectionWorkspace) -> None:
    """Bring the weights up to date after the driver has changed the state."""
    tables, weights = workspace.tables, workspace.weights
    constants, known = workspace.constants, workspace.known
    stale = r[FIRED] == NEW_RUN
    for index in range(constants.size):
        stale |= known[index] != r[constants[index]]
        known[index] = r[constants[index]]
    if stale:
        _start_afresh(plan, r, tables, weights)
        return
    for slot in range(FIRST_COUNT, tables.groups.size):
        _keep_in_bounds(plan, r, tables, weights, np.uint32(slot))
    for member in workspace.exact:
        _set_member(tables, weights, member, _weight(plan, r, tables, member))


@inlined
def _start_afresh(plan: Plan, r: Floats, tables: Groups, weights: Weights) -> None:
    """The order of the lists is reset too, so that a run owes nothing to the one before."""
    groups, channels = tables.groups, tables.members.size
    tables.suspect[0], groups[FREE]["high"] = False, 1.0
    for slot in range(FIRST_COUNT, groups.size):
        _set_bounds(groups[slot], r[slot])
    for position in range(tables.owner.size):
        item = weights.owner[position] = tables.owner[position]
        weights.place[item] = position
        weights.values[position] = (
            _weight(plan, r, tables, tables.members[item]) if item < channels else 0.0
        )
    for slot in range(groups.size):
        group = groups[slot]
        if slot != TOP and group["last"] > group["first"]:
            sum_again(weights.values, weights.sums, group)
            weights.values[weights.place[channels + slot]] = group["high"] * group["sum"]
    sum_again(weights.values, weights.sums, groups[TOP])


METHOD = Method(
    "rejection",
    is_exact=True,
    features=PATH_FEATURES,
    kernel=run_rejection,
    workspace=_workspace,
    step_cost=rejection_cost,
    separate_rates=True,
)
