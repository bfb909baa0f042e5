"""Expressions and their slopes, evaluated over many states without compiling.

Each is split into a factor that only the state decides, which is computed once, and the rest. In
most models the rest is then the same in every state.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rxnlang.analysis.fitting.sums import tally
from rxnlang.codegen.program import Assembler, Block
from rxnlang.network.derivatives import differentiate
from rxnlang.network.expressions import ONE, ZERO, Expr, names_in
from rxnlang.network.operations import evaluate
from rxnlang.runtime.interpreter import Floats, execute_for_each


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
        self._of = np.array([position for position, _, _ in slopes], np.intp)
        self._by = np.array([which for _, which, _ in slopes], np.intp)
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
        with np.errstate(invalid="ignore", over="ignore"):
            return basis * self._rests(values, points)

    def gradient(
        self, values: Mapping[str, float], points: Floats, basis: Floats, gains: Floats
    ) -> Floats:
        """The slope by each live name, of something whose slopes by the `table` are `gains`."""
        slopes = self._slopes(values, points)
        with np.errstate(invalid="ignore"):
            if self._is_uniform:
                terms = np.vecdot(gains, basis).take(self._of) * slopes[:, 0]
                if np.isfinite(terms.sum()):
                    return tally(self._by, terms, self._live)
            # An expression may be undefined in a state that nothing reaches.
            gains = gains[self._of]
            terms = (gains * basis[self._of] * slopes).sum(axis=1, where=gains != 0)
        return tally(self._by, terms, self._live)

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
            return results.T

        return run


def _split(expr: Expr, varying: set[str]) -> tuple[Expr, Expr]:
    """Two factors, the first without any `varying` name."""
    if names_in(expr).isdisjoint(varying):
        return expr, ONE
    if expr.op not in ("mul", "div"):
        return ONE, expr
    (a, b), (c, d) = (_split(arg, varying) for arg in expr.args)
    return (a * c, b * d) if expr.op == "mul" else (a / c, b / d)
