"""The code that moves the continuous variables (see `driver.variables` and `driver.radau`)."""

import math
from collections.abc import Mapping
from functools import partial, reduce

import numpy as np

from rxnlang.expr.derivatives import differentiate
from rxnlang.expr.intervals import Interval, enclose
from rxnlang.expr.nodes import (
    TIME,
    ZERO,
    Expr,
    all_of,
    apply,
    choose,
    fold,
    name,
    names_in,
    substitute,
    total,
)
from rxnlang.expr.operations import Sign, expand_macros
from rxnlang.expr.peaks import hidden_height, peak_range, steepness
from rxnlang.expr.properties import sign_of, vanishes_with
from rxnlang.kernels.records import Records
from rxnlang.network.network import Network
from rxnlang.solvers.discontinuities import switches_in
from rxnlang.solvers.ssa.codegen import newton
from rxnlang.solvers.ssa.codegen.blocks import Blocks, joined
from rxnlang.solvers.ssa.codegen.loops import may_grow, self_making_loops
from rxnlang.solvers.ssa.codegen.newton import Update
from rxnlang.solvers.ssa.codegen.sliding import with_sliding
from rxnlang.solvers.ssa.driver import layout, radau
from rxnlang.solvers.ssa.driver.variables import PATH_REGISTERS, START, TINY

# No step is much shorter than this share of the time so far, at which floats run out.
_SHORT_STEP = 1e-13
# These pass on the rounding of a sum, as is seen by moving the sum by this share of its terms.
_CONTINUOUS, _NUDGE = ("abs", "min", "max", "pow", "sqrt", "exp", "log"), 1e-14


class Variables:
    """Sorts them into the `integrated` and the exact. The program needs `names` as inputs."""

    def __init__(self, network: Network, ranges: Mapping[str, Interval]) -> None:
        self._ranges = ranges
        keys = [variable.name for variable in network.variables]
        self._rates = dict(zip(keys, map(expand_macros, network.derivatives), strict=True))
        self._reads = {key: names_in(rate) & ranges.keys() for key, rate in self._rates.items()}
        # A variable that another reads must share its step, whose error then shows a transient.
        read_by_others = {other for key in keys for other in self._reads[key] - {key}}
        self._exact = [key for key in keys if key not in read_by_others and self._is_linear(key)]
        exact = set(self._exact)
        self.integrated = [key for key in keys if key not in exact]
        least_moves = {
            key: _memory(key, radau.FLOOR) + _SHORT_STEP * TIME * _memory(key, radau.MAGNITUDE)
            for key in self.integrated
        }
        self._sliding = with_sliding({key: self._rates[key] for key in least_moves}, least_moves)
        self._stiffness = ZERO
        loops = self_making_loops(self._rates)
        self._loop_of = {key: number for number, loop in enumerate(loops, 1) for key in loop}
        self._damping = {loop[0]: self._damped(loop) for loop in loops if loop[0] not in exact}
        self._updates = self._step_updates() if self.integrated else {}
        memories = [
            _memory(key, offset).value
            for key in keys
            for offset in range(PATH_REGISTERS if key in exact else radau.STEP_REGISTERS)
        ]
        assigned = (key for block in self._updates.values() for step in block for key in step)
        self.names = [*keys, *dict.fromkeys([*memories, *assigned])]

    def add_to(self, blocks: Blocks) -> Records:
        assembler, rates = blocks.assembler, self._rates
        for index, updates in self._updates.items():
            parts = [assembler.assign_together(update) for update in updates]
            if index == layout.LINEARISE:
                parts.append(assembler.block([self._stiffness], hoist=False))
            blocks[index] = joined(parts)
        slots = blocks.compute(layout.DERIVATIVES, self._sliding.rates.values())
        followed = self._self_made() | self._amplifying()
        rows = [
            (
                *self._places(assembler.slots, key),
                slot,
                0,
                0,
                key not in followed,
                self._loop_of.get(key, 0),
            )
            for key, slot in zip(self.integrated, slots, strict=True)
        ]
        formulas = []
        for key in self._exact:
            exponent = differentiate(rates[key], key)
            formulas += [
                rates[key],
                exponent,
                substitute(rates[key], {name(key): ZERO}) / -exponent,
            ]
        slots = blocks.compute(layout.EXPONENTIALS, formulas)
        for position, key in enumerate(self._exact):
            rows.append(
                (
                    *self._places(assembler.slots, key),
                    *slots[3 * position :][:3],
                    False,
                    self._loop_of.get(key, 0),
                )
            )
        return np.array(rows, layout.VARIABLE)

    def _places(self, slots: Mapping[str, int], key: str) -> list[int]:
        return [slots[node.value] for node in (name(key), *self._ranges[key], _memory(key, 0))]

    def _is_linear(self, key: str) -> bool:
        """Whether the rate is a + b * variable, where only jumps change a and b."""
        rate = self._rates[key]
        return self._reads[key] <= {key} and key not in names_in(
            differentiate(rate, key), *switches_in([rate])
        )

    def _self_made(self) -> set[str]:
        """The most variables that stay at 0 once all are. They matter however small they get."""
        group = set(self.integrated)
        while fed := {key for key in group if not vanishes_with(self._rates[key], group)}:
            group -= fed
        return group

    def _amplifying(self) -> set[str]:
        """Those that may multiply themselves, or are in or after a loop, and so may grow back."""
        reads = {key: self._reads[key] - {key, "t"} for key in self.integrated}
        looped = set(reads)
        while ends := {key for key in looped if looped.isdisjoint(reads[key])}:
            looped -= ends
        return looped | {
            key
            for key in reads
            if sign_of(differentiate(self._rates[key], key), {}, Sign.NOT_NEGATIVE)
            not in Sign.NOT_POSITIVE
        }

    def _step_updates(self) -> dict[int, list[Update]]:
        """What each block of `radau` assigns, in turn."""
        keys, rates = self.integrated, self._sliding.rates
        position = {key: index for index, key in enumerate(keys)}
        start: Update = {}
        jacobian: dict[newton.MatrixIndex, Expr] = {}
        done: dict[str, dict[Expr, Expr]] = {key: {} for key in keys}
        row_sums = []
        for row, key in enumerate(keys):
            start[_memory(key, radau.DERIVATIVE).value] = rates[key]
            start[_memory(key, radau.MAGNITUDE).value] = fold(self._rates[key], _magnitude)
            entries = []
            for other in sorted(self._reads[key] - {"t"}):
                entry = differentiate(rates[key], other, done[other])
                if entry is not ZERO:
                    entries.append(name(f"#jacobian {row} {position[other]}"))
                    jacobian[row, position[other]] = entries[-1]
                    # An infinite one, as that of sqrt(x) at 0, is of no use to Newton's method.
                    start[entries[-1].value] = choose(apply("lt", abs(entry), math.inf), entry, 0)
            row_sums.append(total(map(abs, entries)))
        self._stiffness = apply("max", ZERO, *row_sums)
        updates = {layout.LINEARISE: [*self._sliding.updates, start]}
        work = [tuple(_memory(key, radau.WORK + stage) for stage in range(3)) for key in keys]
        pulses = {own[0].value: self._pulse(key) for key, own in zip(keys, work, strict=True)}
        if any(height is not ZERO for height in pulses.values()):
            updates[layout.PULSES] = [pulses]
        if jacobian and (pivots := newton.elimination_order(len(keys), list(jacobian))):
            begun, ended = self._ranges["t"]
            updates[layout.FACTORISE] = [*newton.factorisation(pivots, jacobian, ended - begun)]
            updates[layout.NEWTON] = [*newton.newton_correction(pivots, work)]
            updates[layout.FILTER] = [*newton.real_solution(pivots, [own[0] for own in work])]
        return updates

    def _damped(self, loop: list[str]) -> Expr:
        """Infinite where a loop is too small for its error to count, and a long step would damp
        its growth."""
        if self._reads[loop[0]] == {loop[0]}:
            return ZERO
        begun, ended = self._ranges["t"]
        size = total(abs(_memory(key, START)) for key in loop)
        grows = may_grow({key: self._rates[key] for key in loop}, self._ranges, ended - begun)
        return choose(all_of((size, apply("lt", size, len(loop) * TINY), grows)), math.inf, 0)

    def _pulse(self, key: str) -> Expr:
        """How far the rate may stray in a step, unseen by the times at which it is evaluated."""
        rate, in_time = self._rates[key], {"t": self._ranges["t"]}
        ranges = {other: self._ranges[other] for other in ("t", *sorted(self._reads[key]))}
        height = choose(_may_be_narrow(rate, ranges), peak_range(rate, ranges, jumps=True), 0)
        height += self._damping.get(key, ZERO)
        if "t" not in self._reads[key]:
            return height
        ends = (substitute(rate, {TIME: end}) for end in in_time["t"])
        hidden = hidden_height(*enclose(rate, in_time), *ends)
        return height + choose(_may_be_narrow(rate, in_time), hidden, 0)


def _memory(key: str, offset: int) -> Expr:
    return name(f"#variable {key} {offset}")


def _may_be_narrow(rate: Expr, ranges: Mapping[str, Interval]) -> Expr:
    """Whether part of the rate may jump or change steeply. Bounds on the whole are often loose."""
    bounds = (enclose(switch, ranges) for switch in switches_in([rate]))
    jumps = (apply("ne", low, high) for low, high in bounds if low is not high)
    return reduce(partial(apply, "or"), jumps, steepness(rate, ranges))


def _magnitude(node: Expr, args: list[Expr]) -> Expr:
    """What the node would be if no terms cancelled, to which its rounding error is proportional."""
    if node.op in ("add", "neg"):
        return total(args)
    if node.op == "mul":
        return args[0] * args[1]
    if node.op == "div":
        return args[0] / abs(node.args[1])
    if node.op == "if":
        return choose(node.args[0], args[1], args[2])
    if node.op in _CONTINUOUS:
        nudged = [
            arg + _NUDGE * size if arg.op in ("add", *_CONTINUOUS) else arg
            for arg, size in zip(node.args, args, strict=True)
        ]
        if (moved := node.with_args(nudged)) is not node:
            shift = abs(moved - node) / _NUDGE
            return abs(node) + choose(apply("lt", shift, math.inf), shift, 0)
    return abs(node)
