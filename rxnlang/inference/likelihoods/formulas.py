"""Expressions and their slopes, evaluated over many states without compiling.

Each is split into a factor that only the state decides, which is computed once, and the rest. In
most models the rest is then the same in every state.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rxnlang.expr.derivatives import differentiate
from rxnlang.expr.nodes import ONE, ZERO, Expr, names_in
from rxnlang.expr.operations import evaluate
from rxnlang.inference.likelihoods.sums import Positions
from rxnlang.kernels.compiling import kernel
from rxnlang.kernels.interpreter import execute_for_each
from rxnlang.kernels.program import Assembler, Block
from rxnlang.support.arrays import Floats


class Formulas:
    """`points` have a row for each state and a column for each species. `values` hold the rest."""

    def __init__(self, exprs: Sequence[Expr], species: Sequence[str], live: Sequence[str]) -> None:
        factors = [_split(expr, {*live, "t"}) for expr in exprs]
        self._fixed, rests = [fixed for fixed, _ in factors], [rest for _, rest in factors]
        slopes = [
            (position, which, slope)
            for which, key in enumerate(live)
            for position, rest in enumerate(rests)
            if key in names_in(rest) and (slope := differentiate(rest, key)) is not ZERO
        ]
        self._pairs = np.array([slope[:2] for slope in slopes], np.intp).reshape(-1, 2)
        self._species, self._live = species, len(live)
        self._is_uniform = names_in(*rests).isdisjoint(species)
        assembler = Assembler([[*species, *sorted(names_in(*rests).difference(species))]])
        blocks = assembler.block(rests), assembler.block(slope for _, _, slope in slopes)
        self._program = assembler.finish()
        self._rests, self._slopes = map(self._runner, blocks)

    def basis(self, values: Mapping[str, float], points: Floats) -> Floats:
        """The factors that the state decides: a row for each expression."""
        given = {**values, **dict(zip(self._species, points.T, strict=True))}
        basis = np.empty((len(self._fixed), len(points)))
        for row, fixed in zip(basis, self._fixed, strict=True):
            row[:] = evaluate(fixed, given)
        return basis

    def table(self, values: Mapping[str, float], points: Floats, basis: Floats) -> Floats:
        """Each expression (rows) in each state."""
        table = np.empty_like(basis)
        _multiply(basis, self._rests(values, points), table)
        return table

    def gradient(
        self, values: Mapping[str, float], points: Floats, basis: Floats, gains: Floats
    ) -> Floats:
        """The slope by each live name, of something whose slopes by the `table` are `gains`."""
        gradient = np.zeros(self._live)
        _add_slopes(basis, self._slopes(values, points), gains, self._pairs, gradient)
        return gradient

    def _runner(self, block: Block) -> Callable[[Mapping[str, float], Floats], Floats]:
        code, outputs = (
            self._program.code[block.start : block.stop],
            np.array(block.outputs, np.uint32),
        )
        inputs = np.arange(len(self._species), dtype=np.uint32)

        def run(values: Mapping[str, float], points: Floats) -> Floats:
            points = points[:1] if self._is_uniform else points
            results = np.empty((len(points), outputs.size))
            execute_for_each(
                code, self._program.registers(values), inputs, points, outputs, results
            )
            return results

        return run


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
                table[row, state] = basis[row, state] * rests[state, row]


@kernel(fastmath={"reassoc"})
def _add_slopes(
    basis: Floats, slopes: Floats, gains: Floats, pairs: Positions, gradient: Floats
) -> None:
    """Each of `pairs` has an expression and a live name, and a column of `slopes`."""
    for pair in range(len(pairs)):
        row, total = pairs[pair, 0], 0.0
        for state in range(basis.shape[1]):
            slope = basis[row, state] * slopes[state if len(slopes) > 1 else 0, pair]
            # An expression may be undefined in a state that nothing reaches.
            total += gains[row, state] * slope if gains[row, state] != 0 else 0.0
        gradient[pairs[pair, 1]] += total


def _split(expr: Expr, varying: set[str]) -> tuple[Expr, Expr]:
    """Two factors, the first without any `varying` name."""
    if names_in(expr).isdisjoint(varying):
        return expr, ONE
    if expr.op not in ("mul", "div"):
        return ONE, expr
    (a, b), (c, d) = (_split(arg, varying) for arg in expr.args)
    return (a * c, b * d) if expr.op == "mul" else (a / c, b / d)
