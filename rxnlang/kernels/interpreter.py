"""Runs straight-line programs, so that a new model needs no compile.

Each row of `code` is (opcode, target, a, b, c): registers[target] = op(registers[a], ...).
"""

import numpy as np
from numpy.typing import NDArray

from rxnlang.kernels.arithmetic import FIRST_LIBRARY, library, simple
from rxnlang.kernels.compiling import helper, inlined, kernel
from rxnlang.support.arrays import Floats

# Unsigned, which spares numba's test for a negative index at every use.
Code = NDArray[np.uint32]
Index = int | np.uint32 | np.uint64


@inlined
def perform(code: Code, row: int, registers: Floats) -> None:
    op = code[row, 0]
    a, b = registers[code[row, 2]], registers[code[row, 3]]
    if op < FIRST_LIBRARY:
        registers[code[row, 1]] = simple(op, a, b, registers[code[row, 4]])
    else:
        registers[code[row, 1]] = library(op, a, b)


@helper
def execute(code: Code, start: int, stop: int, registers: Floats) -> None:
    """Run rows start..stop-1, which hold no draws."""
    for row in range(start, stop):
        perform(code, row, registers)


@kernel
def execute_for_each(
    code: Code,
    registers: Floats,
    inputs: Code,
    points: Floats,
    outputs: Code,
    results: Floats,
) -> None:
    """Run `code` with each row of `points` in the `inputs`; fill that row of `results`."""
    for point in range(points.shape[0]):
        for column in range(inputs.size):
            registers[inputs[column]] = points[point, column]
        execute(code, 0, code.shape[0], registers)
        for column in range(outputs.size):
            results[point, column] = registers[outputs[column]]
