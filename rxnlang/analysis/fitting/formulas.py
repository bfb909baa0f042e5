"""Expressions and their slopes, evaluated over many states without compiling."""

from collections.abc import Mapping, Sequence

import numpy as np

from rxnlang.codegen.program import Assembler, Block
from rxnlang.network.derivatives import differentiate
from rxnlang.network.expressions import ZERO, Expr, names_in
from rxnlang.runtime.interpreter import Floats, execute_for_each

_NOWHERE = np.empty(0, np.uint32), np.empty((1, 0)), np.empty(0, np.uint32), np.empty((1, 0))


class Formulas:
    """`points` have a row for each state and a column for each species. `values` hold the rest."""

    def __init__(self, exprs: Sequence[Expr], species: Sequence[str], live: Sequence[str]) -> None:
        slopes = [
            (position, which, slope)
            for which, key in enumerate(live)
            for position, expr in enumerate(exprs)
            if key in names_in(expr) and (slope := differentiate(expr, key)) is not ZERO
        ]
        self._of = np.array([position for position, _, _ in slopes], np.intp)
        self._by = np.array([which for _, which, _ in slopes], np.intp)
        self._live = len(live)
        assembler = Assembler([sorted(names_in(*exprs).difference(species)), species])
        self._exprs = assembler.block(exprs)
        self._slopes = assembler.block(slope for _, _, slope in slopes)
        self._program = assembler.finish()
        self._inputs = np.array([assembler.slots[key] for key in species], np.uint32)

    def table(self, values: Mapping[str, float], points: Floats) -> Floats:
        """Each expression (columns) in each state."""
        return self._run(self._exprs, values, points)

    def gradient(self, values: Mapping[str, float], points: Floats, gains: Floats) -> Floats:
        """The slope by each live name, of something whose slopes by the `table` are `gains`."""
        slopes, gains = self._run(self._slopes, values, points), gains.take(self._of, axis=1)
        terms = np.einsum("ij,ij->j", slopes, gains)
        if not np.isfinite(terms).all():
            # An expression may have no slope in a state that nothing reaches.
            terms = np.einsum("ij,ij->j", np.where(gains == 0, 0.0, slopes), gains)
        return np.bincount(self._by, terms, self._live)

    def _run(self, block: Block, values: Mapping[str, float], points: Floats) -> Floats:
        code, registers = self._program.code, self._program.registers(values)
        execute_for_each(code[self._program.hoisted[0].start :], registers, *_NOWHERE)
        outputs = np.array(block.outputs, np.uint32)
        results = np.empty((len(points), outputs.size))
        rows = code[block.start : block.stop]
        execute_for_each(rows, registers, self._inputs, points, outputs, results)
        return results
