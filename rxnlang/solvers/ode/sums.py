"""Sums of products of registers: the one form that rates, Jacobians and diffusion all take."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import boolean, float64, int64, types, uint32
from numpy.typing import NDArray

from rxnlang.kernels.compiling import compiled_for, kernel
from rxnlang.kernels.interpreter import Code, execute
from rxnlang.kernels.program import Block
from rxnlang.support.arrays import Floats

Positions = NDArray[np.int64]
# The code, `first`, `factors` and `weights` of some sums; the registers, and how many of them hold
# the state; and whether a sum that is infinite or NaN is given as 0.
Tables = tuple[Code, Code, Code, Floats, Floats, int, bool]

VECTOR = float64[::1]
TABLES = types.Tuple([uint32[:, ::1], uint32[::1], uint32[:, ::1], VECTOR, VECTOR, int64, boolean])
ADD_UP = (TABLES, VECTOR, float64, VECTOR)


class Sums(NamedTuple):
    """After `block` has run, sum i adds `weights[k]` times the three registers `factors[k]`, for
    k in `first[i]:first[i + 1]`."""

    block: Block
    first: Code
    factors: Code
    weights: Floats

    @property
    def targets(self) -> Positions:
        """The sum that each term is in."""
        return np.repeat(np.arange(self.first.size - 1), np.diff(self.first))


class SparseSums(NamedTuple):
    """The entries of a square matrix, in compressed rows, with the whole diagonal present."""

    sums: Sums
    rows: Positions
    columns: Positions
    first: Positions


def as_sums(
    block: Block, targets: Positions, factors: Positions, weights: Floats, size: int
) -> Sums:
    order = np.argsort(targets, kind="stable")
    first = np.searchsorted(targets[order], np.arange(size + 1))
    return Sums(
        block, first.astype(np.uint32), factors[order].astype(np.uint32, "C"), weights[order]
    )


def as_sparse_sums(
    block: Block,
    rows: Positions,
    columns: Positions,
    factors: Positions,
    weights: Floats,
    size: int,
) -> SparseSums:
    places = np.concatenate([rows * size + columns, np.arange(size) * (size + 1)])
    distinct, targets = np.unique(places, return_inverse=True)
    sums = as_sums(block, targets[: len(rows)], factors, weights, len(distinct))
    rows, columns = np.divmod(distinct, max(size, 1))
    return SparseSums(sums, rows, columns, np.searchsorted(rows, np.arange(size + 1)))


class Evaluator:
    """Some sums as a function of the time and the state, or each of some rows of states."""

    def __init__(self, tables: Tables) -> None:
        self.tables, self._size, self._add_up = tables, len(tables[1]) - 1, _entry_point()

    def __call__(self, state: Floats, elapsed: float) -> Floats:
        out = np.empty((*state.shape[:-1], self._size))
        self._add_up(self.tables, state.ravel(), elapsed, out.ravel())
        return out


@cache
def _entry_point() -> Callable[..., Any]:
    """Called directly, since numba's look at the arguments' types would double the cost."""
    return compiled_for(add_up, ADD_UP)


@kernel
def add_up(tables: Tables, states: Floats, elapsed: float, out: Floats) -> int:
    """Fill `out` with the sums at as many states, laid end to end, as it has room for.

    The registers start with the state and t, and end with the origin and the limit of t.
    """
    code, first, factors, weights, registers, count, finite = tables
    read = written = 0
    while written < out.size:
        for i in range(count):
            registers[i] = states[read + i]
        registers[count] = min(registers[-2] + elapsed, registers[-1])
        execute(code, 0, code.shape[0], registers)
        for i in range(first.size - 1):
            total = 0.0
            for k in range(first[i], first[i + 1]):
                term = np.uint64(k)
                pair = registers[factors[term, 0]] * registers[factors[term, 1]]
                total += pair * registers[factors[term, 2]] * weights[term]
            out[written + i] = 0.0 if finite and not abs(total) < np.inf else total
        read, written = read + count, written + first.size - 1
    return written
