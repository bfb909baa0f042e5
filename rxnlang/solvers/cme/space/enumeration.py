"""Finds the states that can be reached: all of them, or those that are likely to matter."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.kernels.compiling import helper, kernel
from rxnlang.kernels.interpreter import Code, execute
from rxnlang.solvers.cme import costs
from rxnlang.solvers.cme.space.bounds import UNBOUNDED, Bounds
from rxnlang.solvers.cme.space.chain import MarkovChain, Moves
from rxnlang.solvers.cme.space.lookup import slot_of, table_for
from rxnlang.support.arrays import Floats, Indices, States

# The kernel returns to Python this often, so that Ctrl-C works.
_MOVES_PER_CALL = 2_000_000


class Frontier(NamedTuple):
    """The first `counts[1]` states are known; those from `counts[0]` on are yet to be followed."""

    states: States
    budgets: Floats
    table: Indices
    counts: NDArray[np.int64]


class SearchRules(NamedTuple):
    """The rates' program, and the moves with their nonzero steps listed from `first`."""

    code: Code
    registers: Floats
    outputs: Code
    reactions: Indices
    first: Indices
    columns: Indices
    steps: NDArray[np.int64]
    shares: Floats
    rarity: Floats
    low: NDArray[np.int64]
    high: NDArray[np.int64]
    unit_costs: Floats
    centre: Floats


def bytes_per_state(chain: MarkovChain) -> float:
    """With its share of a solver's vectors, its counts, its rates, and a usual number of moves."""
    moves = len(chain.moves.shares) + len(chain.varying)
    return 150 + 32 * len(chain.columns) + 8 * len(chain.rates) + 56 * min(moves, 24)


def reachable(chain: MarkovChain, starts: States, most: float) -> States | None:
    """All states that the starts lead to inside the bounds, or None if there are over `most`."""
    found = flood(chain, starts, most=most)
    return found if len(found) <= most else None


def flood(
    chain: MarkovChain, starts: States, *, within: Bounds | None = None, most: float = math.inf
) -> States:
    """`explore` with no budget."""
    budgets, unit_costs = np.full(len(starts), np.inf), np.zeros(len(chain.columns))
    return explore(chain, starts[:0], starts, budgets, unit_costs, within=within, most=most)


def explore(
    chain: MarkovChain,
    known: States,
    seeds: States,
    budgets: Floats,
    unit_costs: Floats,
    *,
    centre: Floats | None = None,
    within: Bounds | None = None,
    most: float = math.inf,
) -> States:
    """The known states, then the seeds, then what each seed leads to within its budget.

    A budget is the log of how far a state's probability is above what can be ignored. A move costs
    a guess at the fall in that log: from the odds against it, and at least `unit_costs` per count.
    Drifting towards the `centre` is free, which leaves no pocket for a reflecting edge to fill.
    The search breaks off once it has over `most` states.
    """
    centre = np.full(unit_costs.size, np.nan) if centre is None else centre
    rules = _rules(chain, unit_costs, centre, within or chain.bounds)
    each = bytes_per_state(chain)
    room = int(chain.limits.free / each)
    spare = len(rules.shares) + 1
    search = _resized(known, np.zeros(len(known)), len(known), len(known), len(seeds) + spare)
    scratch = np.empty(len(chain.columns), np.int64), np.empty((3, len(chain.columns)))
    followed = len(known)
    while len(seeds) or search.counts[0] < search.counts[1]:
        head, count = search.counts.tolist()
        if count + len(seeds) + spare > len(search.states):
            search = _resized(search.states, search.budgets, head, count, len(seeds) + spare)
        chunk = 1 + _MOVES_PER_CALL // (spare + len(rules.code))
        _search(search, rules, np.ascontiguousarray(seeds), budgets, chunk, *scratch)
        seeds, budgets = seeds[:0], budgets[:0]
        work = costs.state_search(len(rules.code), spare, len(chain.columns))
        chain.limits.spend(work * (int(search.counts[0]) - head))
        head, count = search.counts.tolist()
        if count > most:
            return search.states[:count]
        if count > room:
            raise chain.limits.too_large(count * each, f"more than {room:,} states")
        if chain.varying and head == count:
            seeds, budgets = _varying_seeds(chain, search, followed, rules)
            followed = count
    found = search.states[: search.counts[1]]
    stopped = chain.holds(chain.stops.hit, found) | chain.holds(chain.stops.before, found)
    return found[~stopped] if stopped.any() else found


def _resized(states: States, budgets: Floats, head: int, count: int, spare: int) -> Frontier:
    capacity = count + max(count // 2, 2 * spare, 4096)
    wider, longer = np.empty((capacity, states.shape[1]), np.int64), np.empty(capacity)
    wider[:count], longer[:count] = states[:count], budgets[:count]
    return Frontier(wider, longer, table_for(wider, count, capacity), np.array([head, count]))


def _rules(chain: MarkovChain, unit_costs: Floats, centre: Floats, bounds: Bounds) -> SearchRules:
    program, outputs = chain.program()
    reactions, steps, shares = chain.moves
    moves, columns = np.nonzero(steps)
    return SearchRules(
        program.code,
        program.registers(chain.values),
        np.array(outputs, np.uint32),
        reactions,
        np.searchsorted(moves, np.arange(len(steps) + 1)).astype(np.int32),
        columns.astype(np.int32),
        steps[moves, columns],
        shares,
        _rarity(chain.moves),
        np.append(bounds.low, 0),
        np.append(bounds.high, UNBOUNDED),
        unit_costs,
        centre,
    )


def _rarity(moves: Moves) -> Floats:
    """Minus the log of each move's share, against the likeliest of its reaction."""
    likeliest = np.zeros(moves.reactions.max(initial=0) + 1)
    np.maximum.at(likeliest, moves.reactions, moves.shares)
    return np.log(likeliest[moves.reactions]) - np.log(moves.shares)


def _varying_seeds(
    chain: MarkovChain, search: Frontier, first: int, rules: SearchRules
) -> tuple[States, Floats]:
    """Where the reactions whose steps depend on the state lead, from the states from `first` on."""
    rows = slice(first, search.counts[1])
    states, budgets = search.states[rows], search.budgets[rows]
    going = ~(chain.holds(chain.stops.hit, states) | chain.holds(chain.stops.before, states))
    seeds, left = [states[:0]], [budgets[:0]]
    for reaction in chain.varying:
        firing = np.flatnonzero(going & chain.may_fire(reaction, states))
        origin, moves, _, _ = chain.varying_moves(reaction, states[firing])
        seeds.append(states[firing[origin]] + moves.steps)
        falls = np.maximum(np.abs(moves.steps) @ rules.unit_costs, _rarity(moves))
        left.append(budgets[firing[origin]] - falls)
    chain.limits.spend(costs.LISTING)
    ends, remaining = np.concatenate(seeds), np.concatenate(left)
    kept = (remaining >= 0) & Bounds(rules.low[:-1], rules.high[:-1]).hold(ends)
    return ends[kept], remaining[kept]


@helper
def _visit(search: Frontier, state: NDArray[np.int64], budget: float) -> None:
    slot = slot_of(state, search.states, search.table)
    row = search.table[slot]
    if row < 0:
        row = search.counts[1]
        search.counts[1] += 1
        search.table[slot] = row
        for column in range(state.size):
            search.states[row, column] = state[column]
        search.budgets[row] = budget
    elif budget > search.budgets[row]:
        search.budgets[row] = budget


@helper
def _price_axes(rules: SearchRules, prices: Floats) -> None:
    """The cost of one count up (row 0) and down (row 1) each axis, from the rates each way.

    Row 2 is for the spread of the steps: long ones make a tail flatter.
    """
    for column in range(prices.shape[1]):
        prices[0, column] = prices[1, column] = prices[2, column] = 0.0
    for move in range(rules.shares.size):
        rate = rules.registers[rules.outputs[rules.reactions[move]]] * rules.shares[move]
        for entry in range(rules.first[move], rules.first[move + 1]):
            step = rules.steps[entry]
            prices[0 if step > 0 else 1, rules.columns[entry]] += rate * abs(step)
            prices[2, rules.columns[entry]] += rate * step * step
    for column in range(prices.shape[1]):
        up, down, least = prices[0, column], prices[1, column], rules.unit_costs[column]
        odds = 0.0
        if least > 0 and up > 0 and down > 0:
            odds = math.log(down / up) * (up + down) / prices[2, column]
        prices[0, column], prices[1, column] = max(least, odds), max(least, -odds)
        offset = rules.registers[column] - rules.centre[column]
        if offset * (down - up) > 0:
            prices[0 if offset < 0 else 1, column] = 0.0


@kernel
def _search(
    search: Frontier,
    rules: SearchRules,
    seeds: States,
    budgets: Floats,
    chunk: int,
    state: NDArray[np.int64],
    prices: Floats,
) -> None:
    """Add the seeds, and follow up to `chunk` states while there is room for what they lead to."""
    for seed in range(budgets.size):
        _visit(search, seeds[seed], budgets[seed])
    for _ in range(chunk):
        row = search.counts[0]
        if row == search.counts[1] or search.counts[1] + rules.shares.size > search.budgets.size:
            return
        search.counts[0] += 1
        for column in range(state.size):
            rules.registers[column] = search.states[row, column]
        execute(rules.code, 0, rules.code.shape[0], rules.registers)
        if rules.registers[rules.outputs[rules.outputs.size - 1]] != 0:
            continue
        _price_axes(rules, prices)
        for move in range(rules.shares.size):
            if not rules.registers[rules.outputs[rules.reactions[move]]] > 0:
                continue
            for column in range(state.size):
                state[column] = search.states[row, column]
            cost, inside = 0.0, True
            for entry in range(rules.first[move], rules.first[move + 1]):
                column, step = rules.columns[entry], rules.steps[entry]
                state[column] += step
                inside &= rules.low[column] <= state[column] <= rules.high[column]
                cost += (
                    prices[0 if step > 0 else 1, column]
                    + (abs(step) - 1) * rules.unit_costs[column]
                )
            left = search.budgets[row] - max(cost, rules.rarity[move])
            if inside and left >= 0:
                _visit(search, state, left)
