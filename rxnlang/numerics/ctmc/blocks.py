"""Arithmetic on a block of neighbouring numbers, as vector instructions.

The rows and runs here are too short for the compiler's loop vectoriser, which spends longer on its
checks and remainders than on the work. Nothing here checks a range.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types

from rxnlang.kernels.compiling import intrinsic
from rxnlang.support.arrays import Floats

WIDTH = 8

# numba gives its context and signatures no public types.
Context: TypeAlias = Any
CallTypes: TypeAlias = Any
Type: TypeAlias = types.Type
Values: TypeAlias = Sequence[ir.Value]
Definition: TypeAlias = tuple[CallTypes, Callable[..., None]]


def padded(size: int) -> int:
    """The least multiple of WIDTH that is no less than `size`."""
    return -(-size // WIDTH) * WIDTH


def aligned_zeros(size: int) -> Floats:
    """Zeros that start on a cache line, so that no block lies across two."""
    spare = np.zeros(size + WIDTH)
    # This way to the address is several times as fast as `spare.ctypes`.
    skipped = -(ctypes.addressof(ctypes.c_char.from_buffer(spare.data)) // 8) % WIDTH
    return spare[skipped : skipped + size]


def _add_product(
    typing: object, into: Type, at: Type, left: Type, left_at: Type, right: Type, right_at: Type
) -> Definition:
    def generate(
        context: Context, builder: ir.IRBuilder, signature: CallTypes, arguments: Values
    ) -> None:
        target, first, second = _addresses(context, builder, signature, arguments)
        _accumulate(builder, target, [(_load(builder, first), _load(builder, second))])

    return types.void(into, types.intp, left, types.intp, right, types.intp), generate


@intrinsic(_add_product)
def add_product(
    into: Floats, at: int, left: Floats, left_at: int, right: Floats, right_at: int
) -> None:
    """Add to the block of `into` at `at` the product of a block of `left` and one of `right`."""
    _block(into, at)[:] += _block(left, left_at) * _block(right, right_at)


def _add_multiple(
    typing: object, into: Type, at: Type, factor: Type, right: Type, right_at: Type
) -> Definition:
    def generate(
        context: Context, builder: ir.IRBuilder, signature: CallTypes, arguments: Values
    ) -> None:
        target, source = _addresses(context, builder, signature, arguments)
        _accumulate(builder, target, [(_repeated(builder, arguments[2]), _load(builder, source))])

    return types.void(into, types.intp, types.float64, right, types.intp), generate


@intrinsic(_add_multiple)
def add_multiple(into: Floats, at: int, factor: float, right: Floats, right_at: int) -> None:
    """Add to the block of `into` at `at` a multiple of a block of `right`."""
    _block(into, at)[:] += factor * _block(right, right_at)


def _add_rows(
    typing: object,
    into: Type,
    at: Type,
    left: Type,
    left_at: Type,
    right: Type,
    right_at: Type,
    stride: Type,
) -> Definition:
    def generate(
        context: Context, builder: ir.IRBuilder, signature: CallTypes, arguments: Values
    ) -> None:
        target, factor, source = _addresses(context, builder, signature, arguments)
        terms = []
        for _ in range(WIDTH):
            terms.append((_repeated(builder, builder.load(factor)), _load(builder, source)))
            factor = builder.gep(factor, [ir.IntType(32)(1)])
            source = builder.gep(source, [arguments[-1]])
        _accumulate(builder, target, terms)

    index = types.intp
    return types.void(into, index, left, index, right, index, index), generate


@intrinsic(_add_rows)
def add_rows(
    into: Floats, at: int, left: Floats, left_at: int, right: Floats, right_at: int, stride: int
) -> None:
    """Add the WIDTH blocks of `right` that lie `stride` apart, weighted by a block of `left`."""
    rows = np.array([_block(right, right_at + row * stride) for row in range(WIDTH)])
    _block(into, at)[:] += _block(left, left_at) @ rows


def _block(array: Floats, at: int) -> Floats:
    return array.reshape(-1)[at : at + WIDTH]


def _addresses(
    context: Context, builder: ir.IRBuilder, signature: CallTypes, arguments: Values
) -> Values:
    """Of each array's entry at the argument that follows it."""
    return [
        builder.gep(context.make_array(kind)(context, builder, array).data, [at])
        for kind, array, at in zip(signature.args, arguments, arguments[1:], strict=False)
        if isinstance(kind, types.Array)
    ]


def _as_block(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.bitcast(address, ir.VectorType(ir.DoubleType(), WIDTH).as_pointer())


def _load(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.load(_as_block(builder, address), align=8)


def _repeated(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    block = ir.VectorType(ir.DoubleType(), WIDTH)(ir.Undefined)
    for lane in range(WIDTH):
        block = builder.insert_element(block, number, ir.IntType(32)(lane))
    return block


def _accumulate(
    builder: ir.IRBuilder, address: ir.Value, terms: list[tuple[ir.Value, ir.Value]]
) -> None:
    total = _load(builder, address)
    for left, right in terms:
        product = builder.fmul(left, right, flags=("contract",))
        total = builder.fadd(total, product, flags=("contract",))
    builder.store(total, _as_block(builder, address), align=8)
