"""What the readers of other formats share: limits, names and the final check."""

import warnings
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from rxnlang.language import is_valid_name
from rxnlang.network.errors import ModelError, Span
from rxnlang.network.expressions import Expr, fold, names_in
from rxnlang.network.network import Network

MAX_FILE_BYTES = 100_000_000
MAX_DEPTH = 100


class Names:
    """The name of each id of a file, and fresh names that clash with none of them."""

    def __init__(self, ids: Iterable[str], file: str) -> None:
        self._names = {key: key for key in ids}
        self._taken = set(self._names)
        renamed = {key: self.fresh(key) for key in self._names if not is_valid_name(key)}
        self._names.update(renamed)
        if renamed:
            changes = ", ".join(f"'{old}' is now '{new}'" for old, new in renamed.items())
            warnings.warn(f"{file} uses names that rxnlang reserves: {changes}", stacklevel=2)

    def __getitem__(self, key: str) -> str:
        return self._names[key]

    def fresh(self, wanted: str) -> str:
        """`wanted`, which is made of ASCII letters, digits and `_`, or that with a suffix."""
        found, tries = wanted, 0
        while found in self._taken or not is_valid_name(found):
            tries += 1
            found = f"{wanted}_{tries if tries > 1 else ''}"
        self._taken.add(found)
        return found


def as_note(text: str) -> str:
    """Text from a file, made fit for a comment: one line, with nothing unprintable."""
    if not text.isprintable():
        text = "".join(letter if letter.isprintable() else " " for letter in text)
    return " ".join(text.split())


def require_shallow(expr: Expr, span: Span) -> None:
    if fold(expr, lambda _, depths: 1 + max(depths, default=0)) > MAX_DEPTH:
        raise ModelError(
            f"this formula is nested more than {MAX_DEPTH} deep", "Give its parts names.", span
        )


def require_no_cycle(network: Network) -> None:
    items = {**network.quantities, **{item.name: item for item in network.definitions}}
    needs = {key: sorted(names_in(item.value)) for key, item in items.items() if item.value}
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = error.args[1]
        raise ModelError(
            f"'{cycle[0]}' is defined in terms of itself: {' needs '.join(cycle[::-1][:10])}",
            "Give one of these a value of its own.",
            items[cycle[0]].span,
        ) from None
