"""Sums of products of registers: the one form that rates, Jacobians and diffusion all take."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numba import boolean, float64, uint32
from numpy.typing import NDArray

from rxnlang.codegen.program import Block
from rxnlang.runtime.compiling import kernel
from rxnlang.runtime.interpreter import Code, Floats, execute

Positions = NDArray[np.int64]
Derivative = Callable[[Floats, float], Floats]


class Sums(NamedTuple):
    """After `block` has run, sum i adds `weights[k]` times the three registers `factors[k]`, for
    k in `first[i]:first[i + 1]`."""

    block: Block
    first: Code
    factors: Code
    weights: Floats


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


def evaluator(sums: Sums, code: Code, registers: Floats, *, finite: bool = False) -> Derivative:
    """The sums as a function of the state and the time. Each call overwrites the last result.

    The registers start with the state and t, and end with the origin and the limit of t. With
    `finite`, a sum that is infinite or NaN is given as 0.
    """
    rows, out = code[sums.block.start : sums.block.stop], np.empty(len(sums.first) - 1)
    return partial(_entry_point(), rows, *sums[1:], finite, registers, out)


@cache
def _entry_point() -> Callable[..., Floats]:
    """Called directly, since numba's look at the arguments' types would double the cost."""
    vector, table, floats = uint32[::1], uint32[:, ::1], float64[::1]
    return _add_up.compile(
        (table, vector, table, floats, boolean, floats, floats, float64[:], float64)
    )


@kernel(nogil=False)
def _add_up(
    code: Code,
    first: Code,
    factors: Code,
    weights: Floats,
    finite: bool,
    registers: Floats,
    out: Floats,
    state: Floats,
    elapsed: float,
) -> Floats:
    for i in range(state.size):
        registers[i] = state[i]
    registers[state.size] = min(registers[-2] + elapsed, registers[-1])
    execute(code, 0, code.shape[0], registers)
    for i in range(out.size):
        total = 0.0
        for k in range(first[i], first[i + 1]):
            term = np.uint64(k)
            pair = registers[factors[term, 0]] * registers[factors[term, 1]]
            total += pair * registers[factors[term, 2]] * weights[term]
        out[i] = 0.0 if finite and not abs(total) < np.inf else total
    return out
