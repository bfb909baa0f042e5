"""Sums of products of registers: the one form that rates, Jacobians and diffusion all take."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.codegen.program import Block
from rxnlang.runtime.compiling import kernel
from rxnlang.runtime.interpreter import Code, Floats, execute

Positions = NDArray[np.int64]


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
    return Sums(block, first.astype(np.uint32), factors[order].astype(np.uint32), weights[order])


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


@kernel
def add_up(
    state: Floats,
    elapsed: float,
    registers: Floats,
    code: Code,
    first: Code,
    factors: Code,
    weights: Floats,
    out: Floats,
) -> None:
    """The registers start with the state and t, and end with the origin and the limit of t."""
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
        out[i] = total
