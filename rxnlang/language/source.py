"""A model's text, the syntax trees that point into it, and the problems found in it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from rxnlang.language.limits import MAX_PROBLEMS
from rxnlang.support.errors import ModelError, Problem, Span

_QUOTE_WIDTH = 60


class Node:
    """A token (with the grammar's name for it as `type`) or a tree, at `start:end` in the text."""

    __slots__ = ("args", "end", "grouped", "start", "type", "value")

    def __init__(
        self, type: str, value: str, start: int, end: int, args: Sequence[Node] = ()
    ) -> None:
        self.type = type
        self.value = value
        self.start = start
        self.end = end
        self.args = args
        self.grouped = False

    def rebuilt(self, type: str, value: str, args: Sequence[Node] = ()) -> Node:
        """Another node at the same place."""
        node = Node(type, value, self.start, self.end, args)
        node.grouped = self.grouped
        return node

    def walk(self) -> Iterator[Node]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.args))


class Mistake(Exception):
    """Abandons the statement that is being read. Its arguments are those of `Source.report`."""


class Source:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self._lines = text.removeprefix("\ufeff").splitlines() or [""]
        self.text = "\n".join(self._lines) + "\n"
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines[:-1])]
        self._problems: dict[int, Problem] = {}

    def span(self, node: Node) -> Span:
        row = bisect_right(self._starts, node.start) - 1
        column = node.start - self._starts[row] + 1
        return Span(self.file, row + 1, column, node.end - node.start, self._lines[row])

    def line_start(self, position: int) -> int:
        return self._starts[bisect_right(self._starts, position) - 1]

    def line_end(self, position: int) -> int:
        return self.text.find("\n", min(position, len(self.text) - 1))

    def quote(self, node: Node) -> str:
        """The node as it was written, on one line, for a message."""
        text = " ".join(self.text[node.start : node.end][: 4 * _QUOTE_WIDTH].split())
        return text if len(text) <= _QUOTE_WIDTH else text[:_QUOTE_WIDTH] + "..."

    def has_problem(self, node: Node) -> bool:
        return node.start in self._problems

    def report(self, node: Node, cause: str, remedy: str, related: Node | None = None) -> None:
        """Note a problem. A place keeps its first, since a family repeats each of its mistakes."""
        if not self.has_problem(node):
            other = self.span(related) if related else None
            self._problems[node.start] = Problem(cause, remedy, self.span(node), other)
            if len(self._problems) == MAX_PROBLEMS:
                self.finish(Problem(f"stopped after {MAX_PROBLEMS} errors"))

    def abandon(self, node: Node, cause: str, remedy: str) -> None:
        """Note a problem after which reading on would take too long, and raise them all."""
        self.report(node, cause, remedy)
        self.finish()

    def finish(self, *more: Problem) -> None:
        """Raise the problems, if there are any, in the order of the text."""
        if self._problems or more:
            found = [self._problems[start] for start in sorted(self._problems)]
            raise ModelError([*found, *more]) from None
