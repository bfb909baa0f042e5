"""Arithmetic on a block of neighbouring numbers, as vector instructions.

The rows and runs here are too short for the compiler's loop vectoriser, which spends longer on its
checks and remainders than on the work. Nothing here checks a range.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from rxnlang.support.arrays import Floats

WIDTH = 8

# Callers leave out the first argument, which numba supplies.
intrinsic: Any = extending.intrinsic


def padded(size: int) -> int:
    """The least multiple of WIDTH that is no less than `size`."""
    return -(-size // WIDTH) * WIDTH


def aligned_zeros(size: int) -> Floats:
    """Zeros that start on a cache line, so that no block lies across two."""
    spare = np.zeros(size + WIDTH)
    skipped = -(spare.ctypes.data // 8) % WIDTH
    return spare[skipped : skipped + size]


@intrinsic
def add_product(
    typing: Any, into: Any, at: Any, left: Any, left_at: Any, right: Any, right_at: Any
) -> Any:
    """Add to the block of `into` at `at` the product of a block of `left` and one of `right`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, first, second = _addresses(context, builder, signature, arguments)
        _accumulate(builder, target, [(_load(builder, first), _load(builder, second))])

    return types.void(into, types.intp, left, types.intp, right, types.intp), generate


@intrinsic
def add_multiple(typing: Any, into: Any, at: Any, factor: Any, right: Any, right_at: Any) -> Any:
    """Add to the block of `into` at `at` a multiple of a block of `right`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = _addresses(context, builder, signature, arguments)
        _accumulate(builder, target, [(_repeated(builder, arguments[2]), _load(builder, source))])

    return types.void(into, types.intp, types.float64, right, types.intp), generate


@intrinsic
def add_rows(
    typing: Any, into: Any, at: Any, left: Any, left_at: Any, right: Any, right_at: Any, stride: Any
) -> Any:
    """Add the WIDTH blocks of `right` that lie `stride` apart, weighted by a block of `left`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, factor, source = _addresses(context, builder, signature, arguments)
        terms = []
        for _ in range(WIDTH):
            terms.append((_repeated(builder, builder.load(factor)), _load(builder, source)))
            factor = builder.gep(factor, [ir.IntType(32)(1)])
            source = builder.gep(source, [arguments[-1]])
        _accumulate(builder, target, terms)

    index = types.intp
    return types.void(into, index, left, index, right, index, index), generate


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Of each array's entry at the argument that follows it."""
    return [
        builder.gep(context.make_array(kind)(context, builder, array).data, [at])
        for kind, array, at in zip(signature.args, arguments, arguments[1:], strict=False)
        if isinstance(kind, types.Array)
    ]


def _as_block(builder: Any, address: Any) -> Any:
    return builder.bitcast(address, ir.VectorType(ir.DoubleType(), WIDTH).as_pointer())


def _load(builder: Any, address: Any) -> Any:
    return builder.load(_as_block(builder, address), align=8)


def _repeated(builder: Any, number: Any) -> Any:
    block = ir.VectorType(ir.DoubleType(), WIDTH)(ir.Undefined)
    for lane in range(WIDTH):
        block = builder.insert_element(block, number, ir.IntType(32)(lane))
    return block


def _accumulate(builder: Any, address: Any, terms: list[tuple[Any, Any]]) -> None:
    total = _load(builder, address)
    for left, right in terms:
        product = builder.fmul(left, right, flags=("contract",))
        total = builder.fadd(total, product, flags=("contract",))
    builder.store(total, _as_block(builder, address), align=8)
