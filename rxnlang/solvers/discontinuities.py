"""Cuts a stretch of time into pieces, so that no solver steps over a jump or a narrow pulse.

Interval arithmetic bounds each jump and each nonlinear function of t over a cell of time. A cell is
halved until no jump can be inside it and no function can do much that its ends do not show.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.expr.derivatives import differentiate
from rxnlang.expr.intervals import enclose
from rxnlang.expr.nodes import TIME, ZERO, Expr, apply, name, names_in, substitute, walk
from rxnlang.expr.operations import COMPARISONS, expand_macros
from rxnlang.expr.peaks import is_curve, may_hide_peak, size_seen
from rxnlang.expr.properties import depends_on
from rxnlang.kernels.interpreter import execute_for_each
from rxnlang.kernels.program import Assembler
from rxnlang.network.kinetics import is_constant
from rxnlang.network.network import Network
from rxnlang.network.statements import INSTANT
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import SimulationError

MAX_CELLS = 4_000_000
# The share of its range that a function may cross in a cell.
_CROSSED = 0.3
# Off centre, so that the cuts never keep time with a periodic signal.
_CUT = 0.4871
_STEP_SPREAD = 8.0
ENDS = name("<start"), name("<end")


class Piece(NamedTuple):
    """From `start` to `end` nothing jumps, and steps up to `longest_step` miss nothing.

    At `end` a signal may already have its next value, so evaluate rates at `inside(t)`.
    """

    start: float
    end: float
    longest_step: float
    latest: float

    def inside(self, time: float) -> float:
        return min(max(time, self.start), self.latest)


def switches_in(exprs: Iterable[Expr], *, corners: bool = True) -> list[Expr]:
    """Expressions that are constant except where one of `exprs` has a jump or a corner."""
    found = []
    for node in walk(map(expand_macros, exprs)):
        op, args = node.op, node.args
        if op in ("eq", "ne"):
            found += [apply("le", *args), apply("ge", *args)]
        elif op in (*COMPARISONS, "floor", "ceil"):
            found.append(node)
        elif op == "mod":
            found.append(apply("floor", args[0] / args[1]))
        elif corners and op == "abs":
            found.append(apply("lt", args[0], 0))
        elif corners and op in ("min", "max"):
            found += [apply("lt", a, b) for i, a in enumerate(args) for b in args[:i]]
    return list(dict.fromkeys(found))


def is_entangled(network: Network, exprs: list[Expr], *, corners: bool = False) -> bool:
    """Whether the time of a jump, or also of one of the `corners`, depends on a count."""
    mixed = (names_in(switch) for switch in switches_in(exprs, corners=corners))
    return any("t" in names and names & network.species_index.keys() for names in mixed)


def drifts(expr: Expr) -> bool:
    """Whether an inlined expression changes with t between its jumps."""
    return "t" in names_in(expr) and differentiate(expr, "t") is not ZERO


class Signals:
    """What some inlined expressions do with t. Their draws, if any, count by their arguments.

    A jump whose time depends on the state, as in `t > x`, is not found.
    """

    def __init__(self, network: Network, exprs: Iterable[Expr]) -> None:
        uses_time = depends_on(["t"])

        def is_signal(expr: Expr) -> bool:
            return is_constant(network, substitute(expr, {TIME: ZERO}))

        roots = [expand_macros(expr) for expr in exprs if uses_time(expr)]
        switches = list(filter(uses_time, switches_in(roots)))
        curves = [
            node
            for node in walk(roots)
            if is_curve(node, uses_time)
            and all(part.op not in ("draw", "mass_action") for part in walk((node,)))
        ]
        jumps = list(filter(is_signal, switches))
        self._jumps = _Refiner(jumps, are_jumps=True) if jumps else None
        self._curves = _Refiner(curves, are_jumps=False) if curves else None
        self.inputs = names_in(*jumps, *curves)
        self.species = sorted(names_in(*curves) & network.species_index.keys())

    def pieces(
        self,
        values: Mapping[str, float],
        start: float,
        end: float,
        counts: Iterable[Iterable[float]] = (),
    ) -> Iterator[Piece]:
        """The pieces that make up start..end, with parameters and state at `values`.

        They also suit each row of `counts`, which gives other values of the `species`.
        """
        if not (self._jumps or self._curves):
            yield Piece(start, end, math.inf, end)
            return
        stretches = np.array([[start, end]])
        if self._jumps and start < end:
            cells, jumped = self._jumps.refine(values, stretches)
            stretches = np.concatenate([[start], cells[jumped].ravel(), [end]]).reshape(-1, 2)
        ends = [*stretches[1:, 0].tolist(), end]
        cells = stretches
        if self._curves:
            # A count of 0 would flatten a peak that it takes part in later.
            for row in ([values[key] or 1.0 for key in self.species], *counts):
                state = dict(zip(self.species, row, strict=True))
                cells, _ = self._curves.refine({**values, **state}, cells)
        groups = np.split(cells, np.searchsorted(cells[:, 0], stretches[1:, 0]))
        for group, stop in zip(groups, ends, strict=True):
            if group[0, 0] < stop or start == end:
                yield from _merged(group.tolist(), stop)


class _Refiner:
    """Halves cells until no signal crosses, or may hide, more than a share of its range in one."""

    def __init__(self, signals: list[Expr], *, are_jumps: bool) -> None:
        self._count, self._are_jumps = len(signals), are_jumps
        ends = [end.value for end in ENDS]
        done: dict[Expr, tuple[Expr, Expr]] = {}
        bounds = [enclose(signal, {"t": ENDS}, done) for signal in signals]
        at_ends = [substitute(signal, {TIME: end}) for end in ENDS for signal in signals]
        assembler = Assembler([[*sorted(names_in(*signals)), *ends]])
        block = assembler.block([*at_ends, *(pair[side] for side in (0, 1) for pair in bounds)])
        self._program = assembler.finish()
        self._inputs = np.array([assembler.slots[end] for end in ends], np.uint32)
        self._outputs = np.array(block.outputs, np.uint32)

    def refine(
        self, values: Mapping[str, float], cells: Floats
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """The final cells in order, as rows of (start, end), and whether each holds a jump."""
        code, registers = self._program.code, self._program.registers(values)
        start, end = cells[0, 0], cells[-1, 1]
        kept, jumped = [], []
        least, most = np.full(self._count, np.inf), np.full(self._count, -np.inf)
        changes_seen = total = 0
        while len(cells):
            results = np.empty((len(cells), 4 * self._count))
            execute_for_each(code, registers, self._inputs, cells, self._outputs, results)
            first, last, low, high = results.reshape(len(cells), 4, -1).transpose(1, 0, 2)
            with np.errstate(invalid="ignore", over="ignore"):
                under, over = np.minimum(first, last), np.maximum(first, last)
                least = np.minimum(least, under.min(0, where=np.isfinite(under), initial=np.inf))
                most = np.maximum(most, over.max(0, where=np.isfinite(over), initial=-np.inf))
                # A jump of any size counts.
                size = np.zeros_like(most) if self._are_jumps else size_seen(least, most)
                changed = (over - under > _CROSSED * size).any(1)
            doubtful = may_hide_peak(low, high, first, last, size)
            widths = cells[:, 1] - cells[:, 0]
            doubtful &= np.isfinite(under) & (widths > INSTANT * cells[:, 1])[:, None]
            changes_seen = max(changes_seen, changed.sum())
            # Bounds that never close in, as those of `sin(t) - sin(t)`, must not go on for ever.
            doubtful &= doubtful.sum(0) <= 4096 + 8 * changes_seen
            cuts = cells[:, 0] + _CUT * widths
            split = (changed | doubtful.any(1)) & (cuts > cells[:, 0]) & (widths > 1e-24 * end)
            kept.append(cells[~split])
            jumped.append(changed[~split])
            cells = np.repeat(cells[split], 2, axis=0)
            cells[0::2, 1] = cells[1::2, 0] = cuts[split]
            total += len(kept[-1])
            if (total + len(cells)) * self._count > MAX_CELLS:
                raise SimulationError(
                    f"the rates change too often to follow between t = {start:g} and t = {end:g}",
                    "Solve for a shorter time, or replace the fast signal by its average.",
                )
        found = np.concatenate(kept)
        order = np.argsort(found[:, 0])
        return found[order], np.concatenate(jumped)[order]


def _merged(cells: list[list[float]], stop: float) -> Iterator[Piece]:
    """Join the cells of a smooth stretch while their widths are alike: a new piece is costly."""
    start, latest = cells[0][0], cells[-1][1]
    narrowest, widest = math.inf, 0.0
    for left, right in cells if len(cells) > 1 else ():
        width = right - left
        if max(widest, width) > _STEP_SPREAD * min(narrowest, width):
            yield Piece(start, left, narrowest, left)
            start, narrowest, widest = left, math.inf, 0.0
        narrowest, widest = min(narrowest, width), max(widest, width)
    yield Piece(start, stop, narrowest, latest)
