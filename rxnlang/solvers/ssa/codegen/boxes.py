"""Upper bounds on rates that are not products, while each count stays in a range: its box.

Rates of one form share one block of code, which is handed their boxes and their constants.
"""

import math
from typing import NamedTuple

from rxnlang.expr.forms import Form, form_of, given, mover
from rxnlang.expr.intervals import Interval, enclose, is_defined, named_ranges
from rxnlang.expr.nodes import Expr, all_of, apply, choose, names_in, number, walk
from rxnlang.kernels.program import Assembler, Block
from rxnlang.network.kinetics import is_constant, rate_table
from rxnlang.network.network import Network

# A bound this many times the least rate would waste more candidates than it spares updates.
_MOST_SPREAD = 8.0
_ROUNDING = 1e-12


class Bound(NamedTuple):
    """The block gives NaN unless the rate is surely valid, and near the bound, in the whole box.

    `inputs` pairs the register of each count or constant with that in which the block wants it.
    A count takes two there, for the ends of its box.
    """

    block: Block
    inputs: list[tuple[int, int]]


def boxed_rates(network: Network) -> dict[Expr, Form]:
    """The rates that are not products, and read only counts and parameters."""
    moving = {"t", *(variable.name for variable in network.variables)}
    return {
        rate: form_of(rate, network.species_index)
        for rate in rate_table(network, True).coefficients
        if not is_constant(network, rate) and moving.isdisjoint(names_in(rate))
    }


def input_names(forms: dict[Expr, Form]) -> list[str]:
    counts = max((len(form.movers) for form in forms.values()), default=0)
    constants = max((len(form.constants) for form in forms.values()), default=0)
    ends = (end.value for box in _boxes(counts).values() for end in box)
    return [*ends, *map(given, range(constants))]


def add_bounds(assembler: Assembler, forms: dict[Expr, Form]) -> dict[Expr, Bound]:
    constants = list(dict.fromkeys(part for form in forms.values() for part in form.constants))
    registers = dict(zip(constants, assembler.block(constants).outputs, strict=True))
    counts = {form.shape: len(form.movers) for form in forms.values()}
    blocks = {shape: assembler.block([_bound(shape, count)]) for shape, count in counts.items()}
    slots, bounds = assembler.slots, {}
    lows = [slots[low.value] for low, _ in _boxes(max(counts.values(), default=0)).values()]
    for rate, form in forms.items():
        inputs = [(slots[key], lows[i]) for i, key in enumerate(form.movers)]
        inputs += [(registers[part], slots[given(j)]) for j, part in enumerate(form.constants)]
        bounds[rate] = Bound(blocks[form.shape], inputs)
    return bounds


def _boxes(counts: int) -> dict[str, Interval]:
    return named_ranges(map(mover, range(counts)))


def _bound(shape: Expr, counts: int) -> Expr:
    # The interval rule for `mod` can hide a value that is NaN.
    if any(node.op == "mod" for node in walk([shape])):
        return number(math.nan)
    done: dict[Expr, Interval] = {}
    low, high = enclose(shape, _boxes(counts), done)
    is_close = apply("ge", low, 0), apply("le", high, _MOST_SPREAD * low)
    is_usable = all_of((is_defined(shape, done), *is_close))
    return choose(is_usable, high * (1 + _ROUNDING), math.nan)
