"""Complex arithmetic on rows of a work array. A row holds LANES real parts, then the imaginary.

Each operation is `f(work, target, a, b)`, on those three rows, as a few vector instructions. The
rows are too short for the compiler's loop vectoriser. Nothing here checks a range.
"""

import math
from collections.abc import Callable, Sequence
from typing import Protocol, Self, TypeVar

import numpy as np
from llvmlite import ir
from numba import types

from rxnlang.kernels.compiling import helper, intrinsic
from rxnlang.numerics.ctmc.blocks import CallTypes, Context, Definition, Type, aligned_zeros
from rxnlang.support.arrays import Complexes, Floats

LANES = 16
ROW = 2 * LANES

# The logarithm of 0 is taken as that of this, so that a multiple of it is not NaN.
_LEAST_MODULUS = 1e-300


class _Arithmetic(Protocol):
    def __add__(self, other: Self, /) -> Self: ...
    def __sub__(self, other: Self, /) -> Self: ...
    def __mul__(self, other: Self, /) -> Self: ...
    def __truediv__(self, other: Self, /) -> Self: ...


T = TypeVar("T", bound=_Arithmetic)
RealAndImaginary = tuple[T, T]
RowFormula = Callable[
    [RealAndImaginary[T], RealAndImaginary[T], RealAndImaginary[T]], RealAndImaginary[T]
]


class _Vector:
    """LANES numbers in the code being generated."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def _combined(self, instruction: str, other: "_Vector") -> "_Vector":
        emit = getattr(self.builder, instruction)
        return _Vector(self.builder, emit(self.value, other.value, flags=("contract",)))

    def __add__(self, other: "_Vector") -> "_Vector":
        return self._combined("fadd", other)

    def __sub__(self, other: "_Vector") -> "_Vector":
        return self._combined("fsub", other)

    def __mul__(self, other: "_Vector") -> "_Vector":
        return self._combined("fmul", other)

    def __truediv__(self, other: "_Vector") -> "_Vector":
        return self._combined("fdiv", other)


def _on_rows(formula: RowFormula) -> Callable[[Floats, int, int, int], None]:
    """The operation that sets the target to `formula` of itself and the two operands."""

    def generate(
        context: Context, builder: ir.IRBuilder, signature: CallTypes, values: Sequence[ir.Value]
    ) -> None:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        vectors = builder.bitcast(data, ir.VectorType(ir.DoubleType(), LANES).as_pointer())
        places = [
            [builder.gep(vectors, [builder.add(builder.add(x, x), x.type(k))]) for k in (0, 1)]
            for x in values[1:]
        ]
        target, a, b = (
            (_Vector(builder, builder.load(x, align=8)), _Vector(builder, builder.load(y, align=8)))
            for x, y in places
        )
        for part, place in zip(formula(target, a, b), places[0], strict=True):
            builder.store(part.value, place, align=8)

    def define(typing: object, work: Type, target: Type, a: Type, b: Type) -> Definition:
        return types.void(work, types.intp, types.intp, types.intp), generate

    def plain(work: Floats, target: int, a: int, b: int) -> None:
        rows = ((work[row, :LANES], work[row, LANES:]) for row in (target, a, b))
        with np.errstate(all="ignore"):
            work[target] = np.concatenate(formula(*rows))

    return intrinsic(define)(plain)


def _quotient(
    _: RealAndImaginary[T], a: RealAndImaginary[T], b: RealAndImaginary[T]
) -> RealAndImaginary[T]:
    size = b[0] * b[0] + b[1] * b[1]
    return (a[0] * b[0] + a[1] * b[1]) / size, (a[1] * b[0] - a[0] * b[1]) / size


copy = _on_rows(lambda t, a, b: a)
conjugate = _on_rows(lambda t, a, b: (a[0], a[1] - a[1] - a[1]))
add = _on_rows(lambda t, a, b: (a[0] + b[0], a[1] + b[1]))
subtract = _on_rows(lambda t, a, b: (a[0] - b[0], a[1] - b[1]))
multiply = _on_rows(lambda t, a, b: (a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]))
divide = _on_rows(_quotient)
add_product = _on_rows(
    lambda t, a, b: (t[0] + a[0] * b[0] - a[1] * b[1], t[1] + a[0] * b[1] + a[1] * b[0])
)
subtract_product = _on_rows(
    lambda t, a, b: (t[0] - a[0] * b[0] + a[1] * b[1], t[1] - a[0] * b[1] - a[1] * b[0])
)


@helper
def fill(work: Floats, target: int, value: float) -> None:
    for lane in range(LANES):
        work[target, lane] = value
    for lane in range(LANES, ROW):
        work[target, lane] = 0.0


@helper
def log1p(work: Floats, target: int, a: int) -> None:
    for lane in range(LANES):
        x, y = work[a, lane], work[a, LANES + lane]
        excess = x * (2 + x) + y * y
        if abs(excess) < 0.5:
            work[target, lane] = 0.5 * math.log1p(excess)
        else:
            modulus = math.hypot(1 + x, y)
            work[target, lane] = math.log(_LEAST_MODULUS if modulus == 0 else modulus)
        work[target, LANES + lane] = math.atan2(y, 1 + x)


@helper
def exponential(work: Floats, target: int, a: int, less_one: bool) -> None:
    for lane in range(LANES):
        x, half = work[a, lane], 0.5 * work[a, LANES + lane]
        sine, size = math.sin(half), math.exp(x)
        work[target, lane] = (math.expm1(x) if less_one else size) - 2 * size * sine * sine
        work[target, LANES + lane] = 2 * size * sine * math.cos(half)


def zero_rows(count: int) -> Floats:
    return aligned_zeros(count * ROW).reshape(count, ROW)


def as_rows(values: Complexes) -> Floats:
    """Complex numbers, with the lanes along the last axis, as rows."""
    return np.concatenate((values.real, values.imag), axis=-1)


def as_complex(rows: Floats) -> Complexes:
    values = np.empty((*rows.shape[:-1], LANES), complex)
    values.real, values.imag = rows[..., :LANES], rows[..., LANES:]
    return values
