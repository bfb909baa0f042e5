"""Notices a step that may have passed over a narrow peak in a continuous variable."""

from collections.abc import Mapping, Sequence

import numpy as np

from rxnlang.codegen.program import Assembler
from rxnlang.network.expressions import ZERO, Expr, name, names_in
from rxnlang.network.network import Network
from rxnlang.network.peaks import peak_range
from rxnlang.runtime.interpreter import Floats, execute_for_each


class Peaks:
    """`rates` are inlined. If `exist` is false, none of them can have such a peak."""

    def __init__(self, network: Network, rates: Sequence[Expr]) -> None:
        moving = [*(variable.name for variable in network.variables), "t"]
        ranges = {key: (name(f"#low {key}"), name(f"#high {key}")) for key in moving}
        # Jumps are found as crossings.
        found = (peak_range(rate, ranges, jumps=False) for rate in rates)
        widths = [width for width in found if width is not ZERO]
        self.exist = bool(widths)
        if not widths:
            return
        self._species = len(network.species)
        ends = [ends[side].value for side in (0, 1) for ends in ranges.values()]
        inputs = [*network.species_index, *moving, *ends]
        assembler = Assembler([[*sorted(names_in(*widths).difference(inputs)), *inputs]])
        block = assembler.block(widths, hoist=False)
        self._program = assembler.finish()
        self._inputs = np.array([assembler.slots[key] for key in inputs], np.uint32)
        self._outputs = np.array(block.outputs, np.uint32)

    def registers(self, values: Mapping[str, float]) -> Floats:
        return self._program.registers(values)

    def hidden(self, registers: Floats, moments: Floats) -> float:
        """The greatest height that a step may hide. `moments` are its rows of (state, t)."""
        moving = moments[:, self._species :]
        point = np.concatenate([moments[-1], moving.min(0), moving.max(0)])[None]
        heights = np.empty((1, self._outputs.size))
        execute_for_each(self._program.code, registers, self._inputs, point, self._outputs, heights)
        return heights.max()
