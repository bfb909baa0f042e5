"""Arithmetic on a block of neighbouring numbers, as vector instructions.

The rows and runs here are too short for the compiler's loop vectoriser, which spends longer on its
checks and remainders than on the work.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from rxnlang.runtime.interpreter import Floats

WIDTH = 8


@intrinsic
def add_product(
    typing_context: Any, into: Any, at: Any, left: Any, left_at: Any, right: Any, right_at: Any
) -> Any:
    """into[at:at + WIDTH] += left[left_at:left_at + WIDTH] * right[right_at:right_at + WIDTH].

    `left` may be a number instead, and `left_at` is then ignored. Nothing checks the ranges.
    """
    signature = types.void(into, types.intp, left, types.intp, right, types.intp)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        block = ir.VectorType(ir.DoubleType(), WIDTH)

        def address(position: int) -> Any:
            array_type = signature.args[position]
            array = context.make_array(array_type)(context, builder, arguments[position])
            first = builder.gep(array.data, [arguments[position + 1]])
            return builder.bitcast(first, block.as_pointer())

        def load(position: int) -> Any:
            if isinstance(signature.args[position], types.Array):
                return builder.load(address(position), align=8)
            repeated = ir.Constant(block, ir.Undefined)
            for lane in range(WIDTH):
                repeated = builder.insert_element(
                    repeated, arguments[position], ir.IntType(32)(lane)
                )
            return repeated

        product = builder.fmul(load(2), load(4), flags=("contract",))
        builder.store(builder.fadd(load(0), product, flags=("contract",)), address(0), align=8)

    return signature, generate


def padded(size: int) -> int:
    """The least multiple of WIDTH that is no less than `size`."""
    return -(-size // WIDTH) * WIDTH


def aligned_zeros(size: int) -> Floats:
    """Zeros that start on a cache line, so that no block lies across two."""
    spare = np.zeros(size + WIDTH)
    skipped = -(spare.ctypes.data // 8) % WIDTH
    return spare[skipped : skipped + size]
