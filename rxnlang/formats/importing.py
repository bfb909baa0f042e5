"""What the readers of other formats share: limits, names and the final check."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from rxnlang.language import is_valid_name
from rxnlang.language.limits import MAX_NESTING
from rxnlang.network.errors import ModelError, Span
from rxnlang.network.expressions import ONE, ZERO, Expr, apply, fold, names_in, walk
from rxnlang.network.network import Network
from rxnlang.network.operations import CONDITIONS, evaluate
from rxnlang.network.parts import Definition, Quantity

MAX_FILE_BYTES = 100_000_000


class Names:
    """The name of each id of a file, and fresh names that clash with none of them."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._names = {key: key for key in ids}
        self._taken = set(self._names)
        self._tries: Counter[str] = Counter()
        self._renamed = {key: self.fresh(key) for key in self._names if not is_valid_name(key)}
        self._names.update(self._renamed)

    def __getitem__(self, key: str) -> str:
        return self._names[key]

    def is_free(self, wanted: str) -> bool:
        return wanted not in self._taken and is_valid_name(wanted)

    def fresh(self, wanted: str) -> str:
        """`wanted`, which is an ASCII identifier, or that with a suffix."""
        found = wanted
        while not self.is_free(found):
            self._tries[wanted] += 1
            found = f"{wanted}_{self._tries[wanted] if self._tries[wanted] > 1 else ''}"
        self._taken.add(found)
        return found

    def warn_of_renaming(self, file: str) -> None:
        if self._renamed:
            changes = ", ".join(f"'{old}' is now '{new}'" for old, new in self._renamed.items())
            warnings.warn(f"{file} uses names that rxnlang reserves: {changes}", stacklevel=2)


def as_note(text: str) -> str:
    """Text from a file, made fit for a comment: one line, with nothing unprintable."""
    if not text.isprintable():
        text = "".join(letter if letter.isprintable() else " " for letter in text)
    return " ".join(text.split())


def as_condition(expr: Expr) -> Expr:
    """Other formats take any number but 0 for true."""
    return expr if expr.op in CONDITIONS or expr in (ZERO, ONE) else apply("ne", expr, 0)


def operation(op: str, *args: Expr) -> Expr:
    """`apply`, with a condition wherever the language asks for one."""
    if op == "if":
        return apply(op, as_condition(args[0]), *args[1:])
    return apply(op, *(map(as_condition, args) if op in ("and", "or", "not") else args))


def is_bad_start(value: Expr) -> bool:
    """Whether this is made of numbers alone, and is no amount that the language would take."""
    if any(node.op in ("name", "call") for node in walk((value,))):
        return False
    return not 0 <= evaluate(value, {}) < math.inf


def require_shallow(expr: Expr, span: Span) -> None:
    if fold(expr, lambda _, depths: 1 + max(depths, default=0)) > MAX_NESTING:
        raise ModelError(
            f"this formula is nested more than {MAX_NESTING} deep", "Give its parts names.", span
        )


def require_no_cycle(network: Network) -> None:
    """Of a function, only its calls count: the readers let it use no names but its arguments."""
    items: dict[str, Quantity | Definition] = {item.name: item for item in network.definitions}
    items.update(network.quantities)
    needs = {key: sorted(names_in(item.value)) for key, item in items.items() if item.value}
    _require_order(needs, {key: item.span for key, item in items.items()})
    calls = {
        item.name: [node.value for node in walk((item.body,)) if node.op == "call"]
        for item in network.functions
    }
    _require_order(calls, {item.name: item.span for item in network.functions})


def _require_order(needs: dict[str, list[str]], spans: dict[str, Span | None]) -> None:
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = error.args[1]
        raise ModelError(
            f"'{cycle[0]}' is defined in terms of itself: {' needs '.join(cycle[::-1][:10])}",
            "Give one of these a value of its own.",
            spans[cycle[0]],
        ) from None
