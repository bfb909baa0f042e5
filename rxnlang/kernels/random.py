"""Each run's stream of random numbers: xoshiro256+ (Blackman and Vigna 2021).

The four words of state lie, bit for bit, in a run's first four float64 registers. One array for
everything shows the compiler that nothing overlaps, which lets it vectorise over runs.
"""

import math

import numpy as np

from rxnlang.kernels.compiling import helper, inlined
from rxnlang.support.arrays import Floats

Word = np.uint64

GOLDEN = Word(0x9E3779B97F4A7C15)
_BITS_OF_ONE = Word(0x3FF0000000000000)
_BITS_OF_ROOT_HALF = np.float64(math.sqrt(0.5)).view(Word)
BITS_OF_TWO_TO_52 = np.float64(2.0**52).view(Word)
_MANTISSA = Word(2**52 - 1)
_LOG_TWO = math.log(2)
# A Chebyshev fit of (2*atanh(s) - 2*s)/s^3 in s^2, for |s| < 0.1717; it errs by under 5e-18.
_SERIES = (
    0.666666666666667,
    0.3999999999989889,
    0.28571428626253836,
    0.22222211089379496,
    0.1818289243253687,
    0.15331611722055008,
    0.14617807153417325,
)


@inlined
def bits_of(value: float) -> Word:
    return np.float64(value).view(np.uint64)


@inlined
def from_bits(word: Word) -> float:
    return np.uint64(word).view(np.float64)


@helper
def _scramble(word: Word) -> Word:
    """The SplitMix64 finaliser: one-to-one, and every bit affects every bit."""
    word = (word ^ (word >> Word(30))) * Word(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> Word(27))) * Word(0x94D049BB133111EB)
    return word ^ (word >> Word(31))


@helper
def start_stream(registers: Floats, seed: int | np.int64, run: int) -> None:
    """Every (seed, run) gets a different state, and every word of it depends on both."""
    first, second = _scramble(Word(seed) + GOLDEN), Word(run)
    for slot in range(4):
        first, second = second ^ _scramble(first + GOLDEN), first
        first, second = second ^ _scramble(first + GOLDEN), first
        registers[slot] = from_bits(first)


@inlined
def uniform(registers: Floats, first: int = 0, stride: int = 1) -> float:
    """A draw from the open interval (0, 1), by the stream whose words start at `first`."""
    a, b = bits_of(registers[first]), bits_of(registers[first + stride])
    c, d = bits_of(registers[first + 2 * stride]), bits_of(registers[first + 3 * stride])
    word = a + d
    c ^= a
    d ^= b
    registers[first] = from_bits(a ^ d)
    registers[first + stride] = from_bits(b ^ c)
    registers[first + 2 * stride] = from_bits(c ^ (b << Word(17)))
    registers[first + 3 * stride] = from_bits((d << Word(45)) | (d >> Word(19)))
    return from_bits((word >> Word(12)) | _BITS_OF_ONE) - (1.0 - 2.0**-53)


@inlined
def minus_log(x: float) -> float:
    """-log(x) for a positive normal x, right to rounding. Unlike the C library's, it vectorises."""
    octaves, s = split_for_log(x)
    return finish_minus_log(octaves, s)


@inlined
def split_for_log(x: float) -> tuple[float, float]:
    """Two numbers for which -log(x) = octaves - 2*atanh(s), with s small."""
    shifted = bits_of(x) + (_BITS_OF_ONE - _BITS_OF_ROOT_HALF)
    halvings = (2.0**52 + 1023.0) - from_bits((shifted >> Word(52)) | BITS_OF_TWO_TO_52)
    near_one = from_bits((shifted & _MANTISSA) + _BITS_OF_ROOT_HALF)
    return halvings * _LOG_TWO, (near_one - 1.0) / (near_one + 1.0)


@inlined
def finish_minus_log(octaves: float, s: float) -> float:
    z = s * s
    zz = z * z
    c = _SERIES
    low = (c[0] + c[1] * z) + (c[2] + c[3] * z) * zz
    high = (c[4] + c[5] * z) + c[6] * zz
    return (octaves - (s + s)) - (s * z) * (low + high * (zz * zz))


@inlined
def exponential(registers: Floats) -> float:
    return minus_log(uniform(registers))
