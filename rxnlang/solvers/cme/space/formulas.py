"""Expressions over many states, and their derivatives, as parameters and time change.

Each is split into a factor that only the state decides, which is computed once, and the rest. In
most models the rest is then the same in every state.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rxnlang.expr.derivatives import differentiate
from rxnlang.expr.nodes import ZERO, Expr, names_in
from rxnlang.expr.operations import evaluate
from rxnlang.expr.properties import split_factors
from rxnlang.kernels.compiling import kernel
from rxnlang.kernels.interpreter import Code, execute_for_each
from rxnlang.kernels.program import Assembler, Program
from rxnlang.network.network import Network, per_structure
from rxnlang.support.arrays import Floats, Positions


class _Routine(NamedTuple):
    code: Code
    outputs: Code


class _Factored(NamedTuple):
    """Each of `pairs` has the expression and the live name of one of the `derivatives`."""

    fixed: list[Expr]
    program: Program
    inputs: Code
    rests: _Routine
    derivatives: _Routine
    pairs: Positions
    is_uniform: bool


class StateFormulas:
    """`points` has a row for each state, with the values of the `columns`. `given` has those
    columns by name, and the values of whatever is not t or `live`."""

    def __init__(
        self,
        network: Network,
        exprs: Sequence[Expr],
        columns: Sequence[str],
        live: tuple[str, ...],
        given: Mapping[str, float | Floats],
        points: Floats,
    ) -> None:
        self._parts = parts = _factored(network, tuple(exprs), tuple(columns), live)
        self._live, self.is_live = len(live), bool(len(parts.pairs))
        self._points = np.ascontiguousarray(points[:1] if parts.is_uniform else points)
        self._basis = np.empty((len(exprs), len(points)))
        done: dict[Expr, Floats] = {}
        for row, fixed in zip(self._basis, parts.fixed, strict=True):
            row[:] = evaluate(fixed, given, done)

    def table(self, values: Mapping[str, float]) -> Floats:
        """Each expression (rows) in each state."""
        table = np.empty_like(self._basis)
        _multiply(self._basis, self._run(self._parts.rests, values), table)
        return table

    def vjp(self, values: Mapping[str, float], cotangent: Floats) -> Floats:
        """The cotangent of the live names, from that of the `table`."""
        gradient, derivatives = np.zeros(self._live), self._run(self._parts.derivatives, values)
        _add_derivatives(self._basis, derivatives, cotangent, self._parts.pairs, gradient)
        return gradient

    def _run(self, routine: _Routine, values: Mapping[str, float]) -> Floats:
        registers, inputs = self._parts.program.registers(values), self._parts.inputs
        results = np.empty((len(self._points), routine.outputs.size))
        execute_for_each(routine.code, registers, inputs, self._points, routine.outputs, results)
        return results


@per_structure
def _factored(
    network: Network, exprs: tuple[Expr, ...], columns: tuple[str, ...], live: tuple[str, ...]
) -> _Factored:
    varying = {*live, "t"}.difference(columns)
    factors = [split_factors(expr, varying) for expr in exprs]
    rests = [rest for _, rest in factors]
    derivatives = {
        (position, which): derivative
        for position, rest in enumerate(rests)
        for which, key in enumerate(live)
        if key in varying and (derivative := differentiate(rest, key)) is not ZERO
    }
    assembler = Assembler([[*columns, *sorted(names_in(*rests).difference(columns))]])
    blocks = assembler.block(rests), assembler.block(derivatives.values())
    program = assembler.finish()
    first, second = (
        _Routine(program.code[block.start : block.stop], np.array(block.outputs, np.uint32))
        for block in blocks
    )
    return _Factored(
        [fixed for fixed, _ in factors],
        program,
        np.arange(len(columns), dtype=np.uint32),
        first,
        second,
        np.array(list(derivatives), np.intp).reshape(-1, 2),
        names_in(*rests).isdisjoint(columns),
    )


@kernel
def _multiply(basis: Floats, rests: Floats, table: Floats) -> None:
    """`rests` has a row for each state, or one for them all."""
    for row in range(len(basis)):
        if len(rests) == 1:
            rest = rests[0, row]
            for state in range(basis.shape[1]):
                table[row, state] = basis[row, state] * rest
        else:
            for state in range(basis.shape[1]):
                fixed = basis[row, state]
                table[row, state] = fixed * rests[state, row] if fixed != 0 else 0.0


@kernel(fastmath={"reassoc"})
def _add_derivatives(
    basis: Floats, derivatives: Floats, cotangent: Floats, pairs: Positions, gradient: Floats
) -> None:
    for pair in range(len(pairs)):
        row, total = pairs[pair, 0], 0.0
        for state in range(basis.shape[1]):
            weight = cotangent[row, state] * basis[row, state]
            derivative = derivatives[state if len(derivatives) > 1 else 0, pair]
            # An expression may be undefined in a state that nothing reaches.
            is_used = cotangent[row, state] != 0 and basis[row, state] != 0
            total += weight * derivative if is_used else 0.0
        gradient[pairs[pair, 1]] += total
