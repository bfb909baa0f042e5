"""Finds a state's row from its counts: a hash table with open addressing."""

import numpy as np
from numpy.typing import NDArray

from rxnlang.kernels.compiling import helper, inlined, kernel
from rxnlang.kernels.random import GOLDEN
from rxnlang.support.arrays import Indices, States


def table_for(states: States, count: int, capacity: int) -> Indices:
    """A table of the first `count` states, which are distinct, with room for `capacity`."""
    table = np.full(1 << max(4, (2 * capacity).bit_length()), -1, np.int32)
    _enter(states, count, table)
    return table


def rows_of(wanted: States, states: States, table: Indices) -> Indices:
    """The row in `states` of each wanted state, or -1."""
    rows = np.empty(len(wanted), np.int32)
    _find_each(np.ascontiguousarray(wanted), states, table, rows)
    return rows


def distinct(states: States) -> tuple[States, Indices]:
    """The distinct states in order of first appearance, and where each given one is among them."""
    kept, rows = np.empty(states.shape, np.int64), np.empty(len(states), np.int32)
    count = _gather(np.ascontiguousarray(states), kept, table_for(kept, 0, len(states)), rows)
    return kept[:count].copy(), rows


@inlined
def is_row(states: States, row: int, state: NDArray[np.int64]) -> bool:
    differences = 0
    for column in range(state.size):
        differences |= states[row, column] ^ state[column]
    return differences == 0


@helper
def slot_of(state: NDArray[np.int64], states: States, table: Indices) -> int:
    """The slot that holds the state's row, or the empty one that would."""
    mixed = np.uint64(0)
    for column in range(state.size):
        mixed = (mixed + np.uint64(state[column])) * GOLDEN
        mixed ^= mixed >> np.uint64(32)
    mask = table.size - 1
    slot = np.int64((mixed * GOLDEN) >> np.uint64(32)) & mask
    while table[slot] >= 0 and not is_row(states, table[slot], state):
        slot = (slot + 1) & mask
    return slot  # type: ignore[return-value]


@kernel
def _enter(states: States, count: int, table: Indices) -> None:
    for row in range(count):
        table[slot_of(states[row], states, table)] = row


@kernel
def _find_each(wanted: States, states: States, table: Indices, rows: Indices) -> None:
    for position in range(rows.size):
        rows[position] = table[slot_of(wanted[position], states, table)]


@kernel
def _gather(states: States, kept: States, table: Indices, rows: Indices) -> int:
    count = 0
    for position in range(rows.size):
        slot = slot_of(states[position], kept, table)
        if table[slot] < 0:
            for column in range(states.shape[1]):
                kept[count, column] = states[position, column]
            table[slot] = count
            count += 1
        rows[position] = table[slot]
    return count
