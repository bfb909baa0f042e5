"""A network becomes the tables that the samplers run (see `driver.layout`)."""

from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import chain
from typing import NamedTuple

import numpy as np

from rxnlang.expr.distributions import draws_in
from rxnlang.expr.intervals import Interval, enclose
from rxnlang.expr.nodes import (
    ZERO,
    Expr,
    all_of,
    apply,
    choose,
    fold,
    name,
    substitute,
    total,
)
from rxnlang.expr.operations import LARGEST_COUNT
from rxnlang.expr.peaks import peak_range
from rxnlang.kernels.program import Assembler, Block, Program
from rxnlang.network.kinetics import rate_table
from rxnlang.network.network import Network, per_structure
from rxnlang.network.statements import Event
from rxnlang.network.stoichiometry import reaction_arrays
from rxnlang.solvers.ssa.codegen.boxes import add_bounds, boxed_rates, input_names
from rxnlang.solvers.ssa.codegen.channels import (
    BURST,
    Channel,
    MovingRate,
    counter,
    is_rate,
    sort_channels,
    window_ranges,
)
from rxnlang.solvers.ssa.codegen.ordinary import Ordinary
from rxnlang.solvers.ssa.codegen.thresholds import (
    Thresholds,
    add_thresholds,
    reach_names,
    threshold_tests,
)
from rxnlang.solvers.ssa.codegen.whole_counts import is_surely_whole
from rxnlang.solvers.ssa.driver import layout
from rxnlang.solvers.ssa.driver.events import SPENT
from rxnlang.solvers.ssa.driver.layout import Plan, Records

_KINDS = {"at": layout.AT, "every": layout.EVERY, "when": layout.WHEN, "once": layout.ONCE}
# The thinned candidates that a window may expect. Opening one costs about as much as two, or as
# twelve in the direct method, whose generated kernels thin candidates themselves.
_CANDIDATES_PER_WINDOW, _CANDIDATES_IN_DIRECT = 3.0, 20.0


class Variant(NamedTuple):
    """What a plan depends on, besides the network."""

    # Species, variables, observables, parameters, and labels whose firings are counted.
    recorded: tuple[str, ...]
    halt: Expr | None = None
    whole_counts: bool = True
    is_direct: bool = True
    # Whether each channel's rate can be computed alone, at the cost of repeating shared work.
    separate_rates: bool = False
    leaps: bool = False


class Compiled(NamedTuple):
    """A plan, with the register of each recorded name. Only literal steps are in `literals`."""

    plan: Plan
    program: Program
    recorded: dict[str, int]
    literals: dict[int, float]
    # Whether there are only plain channels, and no events, windows or drawn start values.
    is_simple: bool
    # What a leap must not pass over.
    thresholds: Thresholds
    # With separate rates: the block that bounds each one that has a bound, and that block's inputs.
    bounds: dict[Expr, tuple[int, list[tuple[int, int]]]]


@per_structure
def compile_plan(network: Network, variant: Variant) -> Compiled:
    return _Planner(network, variant).finish()


def _any(conditions: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: b if a is ZERO else apply("or", a, b), conditions, ZERO)


class _Planner:
    def __init__(self, network: Network, variant: Variant) -> None:
        self._network, self._variant = network, variant
        self._ranges = window_ranges(network)
        halts = [Event("once", variant.halt, ())] if variant.halt else []
        self._events = [*halts, *network.events]
        self._triggers = [network.inline(event.trigger) for event in self._events]
        recorded = set(variant.recorded)
        labels = reaction_arrays(network).labels.items()
        self._counted = {position: label for position, label in labels if label in recorded}
        self._counts = [*network.species_index, *map(counter, self._counted.values())]
        memories = [
            f"#{part} {index}"
            for index in range(len(self._events))
            for part in ("count", "last", "due")
        ]
        local = [f"#local {s.target}" for e in network.events for s in e.assignments if s.local]
        variables = [variable.name for variable in network.variables]
        conditions = [
            (trigger, apply("ne", name(f"#last {index}"), SPENT))
            for index, trigger in enumerate(self._triggers)
            if not self._events[index].is_timed
        ]
        self._tests: dict[Expr, list[str]] = {}
        if variant.leaps:
            self._tests = threshold_tests(network, conditions, self._ranges, variant.whole_counts)
        self._forms = boxed_rates(network) if variant.separate_rates else {}
        working = [*memories, *local, *reach_names(self._tests), *input_names(self._forms)]
        self._assembler = Assembler(
            [
                [parameter.name for parameter in network.parameters],
                [end.value for ends in self._ranges.values() for end in ends],
                [*self._counts, BURST.value, "t", *variables, *working],
            ],
            layout.REGISTERS,
        )
        self._blocks = [Block(0, 0)] * layout.FIXED_BLOCKS
        self._literals: dict[int, float] = {}

    def finish(self) -> Compiled:
        network, variant = self._network, self._variant
        ordinary, counted = Ordinary(network, self._counted), frozenset(self._counted.values())
        channels, moving = sort_channels(
            ordinary.rest, counted, variant.is_direct, variant.whole_counts
        )
        # What generated kernels use comes first, so that `record` does not move their registers.
        rates = self._add_rates([*ordinary.coefficients, *(item.coefficient for item in channels)])
        undecided = self._add_watch()
        channel_rows, changes = self._add_channels(ordinary, channels, rates)
        self._add_window_rules(moving, undecided)
        self._add_start()
        events, variables = self._add_events(), self._add_variables()
        recorded = self._add_recorded()
        thresholds = add_thresholds(self._assembler, self._tests, self._new_block)
        bounds = {
            rate: (self._new_block(block), inputs)
            for rate, (block, inputs) in add_bounds(self._assembler, self._forms).items()
        }
        program = self._assembler.finish()
        self._blocks[layout.CONSTANTS], self._blocks[layout.WINDOW] = program.hoisted
        table = rate_table(network, True)
        factors = np.empty(table.species.size, layout.FACTOR)
        factors["slot"], factors["offset"] = table.species + layout.FIRST_COUNT, table.offset
        blocks = [(b.start, b.stop, b.outputs[-1] if b.outputs else 0) for b in self._blocks]
        amounts = self._blocks[layout.AMOUNTS]
        plan = Plan(
            program.code,
            np.array(blocks, layout.BLOCK),
            channel_rows,
            factors,
            changes,
            events,
            variables,
            counts=len(self._counts),
            plain=ordinary.count + sum(channel.is_plain for channel in channels),
            has_windows=bool(moving or undecided or network.variables),
            has_bursts=amounts.stop > amounts.start,
        )
        needs_more = plan.has_windows or self._events or draws_in(*network.formulas.values())
        is_simple = plan.plain == channel_rows.size and not needs_more
        return Compiled(plan, program, recorded, self._literals, is_simple, thresholds, bounds)

    def _block(self, index: int, exprs: Iterable[Expr], hoist: bool = True) -> tuple[int, ...]:
        self._blocks[index] = self._assembler.block(exprs, hoist=hoist)
        return self._blocks[index].outputs

    def _new_block(self, block: Block) -> int:
        if block.stop == block.start and not block.outputs:
            return layout.EMPTY
        self._blocks.append(block)
        return len(self._blocks) - 1

    def _add_rates(self, coefficients: list[Expr]) -> dict[Expr, tuple[int, int]]:
        """Each coefficient's register, and the block that computes it alone."""
        distinct = list(dict.fromkeys(coefficients))
        if not self._variant.separate_rates:
            slots = self._block(layout.RATES, distinct)
            return {rate: (slot, layout.EMPTY) for rate, slot in zip(distinct, slots, strict=True)}
        blocks = [self._assembler.block([rate]) for rate in distinct]
        if blocks:
            self._blocks[layout.RATES] = Block(blocks[0].start, blocks[-1].stop)
        return {
            rate: (block.outputs[0], self._new_block(block))
            for rate, block in zip(distinct, blocks, strict=True)
        }

    def _add_watch(self) -> list[Expr]:
        """Have engines watch the conditions. Give, for those that time can turn, "undecided"."""
        turned, undecided = self._turnings(self._ranges)
        if turned:
            self._block(layout.WATCH, [_any(turned)])
        return undecided

    def _turnings(self, ranges: Mapping[str, Interval]) -> tuple[list[Expr], list[Expr]]:
        """Whether each condition may differ from its last value, and those that `ranges` blur."""
        turned, undecided = [], []
        for index, event in enumerate(self._events):
            if not event.is_timed:
                last = name(f"#last {index}")
                surely, maybe = enclose(self._triggers[index], ranges)
                differs = _any(apply("ne", end, last) for end in dict.fromkeys((surely, maybe)))
                turned.append(apply("and", apply("ne", last, SPENT), differs))
                if surely is not maybe:
                    undecided.append(turned[-1])
        return turned, undecided

    def _as_step(self, step: Expr) -> Expr:
        if not self._variant.whole_counts or fold(step, is_surely_whole):
            return step
        # A step that is not whole becomes NaN, which the test of the new count catches.
        return apply("whole", step)

    def _add_channels(
        self, ordinary: Ordinary, channels: list[Channel], rates: dict[Expr, tuple[int, int]]
    ) -> tuple[Records, Records]:
        others = [channel.steps.values() for channel in channels if channel.is_plain]
        plain = dict.fromkeys(chain(ordinary.steps, *others))
        slots = self._block(layout.AMOUNTS, map(self._as_step, plain))
        amount = dict(zip(plain, slots, strict=True))
        self._literals = {amount[step]: step.value for step in plain if step.op == "number"}
        slot_of = self._assembler.slots
        rows, changes = [], []  # type: ignore[var-annotated]
        for reaction, coefficient, steps, is_plain, moves_slopes, chance in channels:
            first_change, amounts_block, chance_block = len(changes), layout.EMPTY, layout.EMPTY
            if is_plain:
                changes += [(slot_of[key], amount[step]) for key, step in steps.items()]
            else:
                # One block for each step, since their draws are independent even if alike.
                parts = [self._own_register(self._as_step(step)) for step in steps.values()]
                changes += [(slot_of[k], p.outputs[0]) for k, p in zip(steps, parts, strict=True)]
                if parts:
                    amounts_block = self._new_block(Block(parts[0].start, parts[-1].stop))
                if chance:
                    chance_block = self._new_block(self._assembler.block([chance]))
            slot, rate_block = rates[coefficient]
            blocks = rate_block, amounts_block, chance_block
            rows.append((slot, 0, 0, first_change, len(changes), *blocks, reaction, moves_slopes))
        tables = np.array(rows, layout.CHANNEL), np.array(changes, layout.CHANGE)
        return ordinary.join(rates, amount, *tables, len(others))

    def _own_register(self, value: Expr) -> Block:
        return self._assembler.block([Expr("copy", (value,), self._assembler.reserve(1))])

    def _add_window_rules(self, moving: list[MovingRate], undecided: list[Expr]) -> None:
        start, end = self._ranges["t"]
        width = end - start
        doubt = total(apply("abs", rate.high - rate.low) for rate in moving)
        # Where a rate may turn negative, short windows make sure that one of them shows it.
        dips = _any(
            apply("and", apply("ge", rate.high, 0), apply("lt", rate.low, -0.05 * rate.high))
            for rate in moving
        )
        too_wide = _any([*undecided, apply("and", dips, apply("gt", width, 1e-3 * start + 1e-9))])
        most = _CANDIDATES_IN_DIRECT if self._variant.is_direct else _CANDIDATES_PER_WINDOW
        self._block(layout.EXCESS, [choose(too_wide, 2, doubt * width / most)])
        self._block(layout.VALID, [all_of(is_rate(rate.exact) for rate in moving)])

    def _checked_assignments(self, steps: list[tuple[str, Expr]]) -> Block:
        """Assignments whose result tells whether every value was fit for its target."""
        species, rounding = self._network.species_index, self._variant.whole_counts
        checks, assigned = [], []
        for target, value in steps:
            result = name(target)
            if target in species:
                count = apply("whole", result) if rounding else result
                checks.append(apply("and", is_rate(count), apply("lt", count, LARGEST_COUNT)))
                if rounding:
                    # A value that is not whole is kept as it is, for the error to show.
                    rounded = apply("whole", value)
                    value = choose(apply("eq", rounded, rounded), rounded, value)
                else:
                    value = fold(value, _with_whole_trials)
            else:
                checks.append(apply("eq", result, result))
            assigned.append((target, value))
        start = self._assembler.assignments(assigned).start
        check = self._assembler.block([all_of(checks)], hoist=False)
        return Block(start, check.stop, check.outputs)

    def _add_start(self) -> None:
        network = self._network
        self._blocks[layout.START] = self._checked_assignments(list(network.formulas.items()))
        self._blocks[layout.DERIVED] = self._assembler.assignments(network.derived.items())

    def _add_events(self) -> Records:
        inline = self._network.inline
        firsts = [inline(event.first or event.trigger) for event in self._events]
        slots = self._block(layout.TRIGGERS, [*self._triggers, *firsts])
        rows = []
        for index, event in enumerate(self._events):
            local: dict[Expr, Expr] = {}
            steps = []
            for step in event.assignments:
                value = inline(substitute(step.value, local), derived=True)
                steps.append((f"#local {step.target}" if step.local else step.target, value))
                if step.local:
                    local[name(step.target)] = name(steps[-1][0])
            kind = layout.HALT if self._variant.halt and index == 0 else _KINDS[event.kind]
            memory = self._assembler.slots[f"#count {index}"]
            action = self._new_block(self._checked_assignments(steps))
            rows.append((kind, slots[index], slots[len(firsts) + index], memory, action))
        return np.array(rows, layout.EVENT_ROW)

    def _add_variables(self) -> Records:
        variables, slot_of = self._network.variables, self._assembler.slots
        slopes = self._network.slopes
        bounds = [enclose(slope, {"t": self._ranges["t"]}) for slope in slopes]
        spreads = [
            (ZERO if low is high else high - low) + peak_range(slope, self._ranges, jumps=True)
            for slope, (low, high) in zip(slopes, bounds, strict=True)
        ]
        slope_slots = self._block(layout.SLOPES, slopes)
        spread_slots = self._block(layout.SLOPE_RANGES, spreads, hoist=False)
        rows = []
        for variable, slope, spread in zip(variables, slope_slots, spread_slots, strict=True):
            low, high = (slot_of[end.value] for end in self._ranges[variable.name])
            memory = self._assembler.reserve(7)
            rows.append((slot_of[variable.name], low, high, slope, spread, memory))
        return np.array(rows, layout.VARIABLE)

    def _add_recorded(self) -> dict[str, int]:
        counters = {key: counter(key) for key in self._counted.values()}
        recorded = self._variant.recorded
        values = (self._network.inline(name(counters.get(key, key))) for key in recorded)
        slots = self._block(layout.OBSERVE, values)
        return dict(zip(recorded, slots, strict=True))


def _with_whole_trials(node: Expr, args: list[Expr]) -> Expr:
    """Where counts are real, a binomial draw takes the nearest whole number of trials."""
    if node.op == "draw" and node.value[0] == "binomial":
        args[0] = apply("floor", args[0] + 0.5)
    return node.with_args(args)
