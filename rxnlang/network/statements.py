"""The statements that make up a network. Their places take no part in equality."""

from dataclasses import dataclass, field
from typing import Literal

from rxnlang.expr.nodes import ZERO, Expr, number
from rxnlang.support.errors import Span

# Events this close, relative to their time, happen at one instant.
INSTANT = 1e-12

Side = tuple[tuple[str, float], ...]


@dataclass(frozen=True, slots=True)
class Quantity:
    """A species, parameter or `var` with its start value, which may be a formula or hold draws.

    Only a parameter may lack a value, and only a `var` has a `rate` of change. A species or `var`
    named in a formula stands for its start value. `note` is what an imported file says that it is.
    """

    name: str
    value: Expr | None
    rate: Expr | None = None
    span: Span | None = field(default=None, compare=False)
    note: str = field(default="", compare=False)

    @property
    def is_input(self) -> bool:
        """Whether the value is a plain number, or is waiting for one."""
        return self.value is None or self.value.op == "number"


@dataclass(frozen=True, slots=True)
class Definition:
    """A `let`, or with `observed` an `observe`."""

    name: str
    value: Expr
    observed: bool = False
    span: Span | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    arguments: tuple[str, ...]
    body: Expr
    span: Span | None = field(default=None, compare=False)


# Never changed either, but a frozen class takes five times as long to make.
@dataclass(unsafe_hash=True, slots=True)
class Reaction:
    """One direction of a reaction: a chemical form (each species once a side), or `updates`."""

    rate: Expr
    reactants: Side = ()
    products: Side = ()
    updates: tuple[tuple[str, Expr], ...] = ()
    label: str | None = None
    span: Span | None = field(default=None, compare=False)

    @property
    def change(self) -> dict[str, Expr]:
        """What one firing adds to each species that it changes, as written."""
        if self.updates:
            return {species: step for species, step in self.updates if step is not ZERO}
        net = self.net_counts()
        return dict(zip(net, map(number, net.values()), strict=False))

    def net_counts(self) -> dict[str, float]:
        """Products minus reactants of a chemical form, without the zeros."""
        net = {}
        for species, count in self.reactants:
            net[species] = -count
        for species, count in self.products:
            net[species] = net.get(species, 0) + count
        return net if all(net.values()) else {key: step for key, step in net.items() if step}


@dataclass(frozen=True, slots=True)
class Assignment:
    """`target = value` in an event. A `local` one names a value for that event alone."""

    target: str
    value: Expr
    local: bool = False


@dataclass(frozen=True, slots=True)
class Event:
    """`trigger` is the time (`at`), the period (`every`) or the condition (`when`, `once`).

    `first` is the time after `from`; without it, `every` starts after one period.
    """

    kind: Literal["at", "every", "when", "once"]
    trigger: Expr
    assignments: tuple[Assignment, ...]
    first: Expr | None = None
    span: Span | None = field(default=None, compare=False)

    @property
    def is_timed(self) -> bool:
        return self.kind in ("at", "every")
