"""The trees of a generated kernel, and the printer that makes text of them in the last step.

A tree holds only register numbers and our own words: none of the model's text or values.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rxnlang.kernels.arithmetic import OPCODES

_OPCODE_NAMES = [f"op.{key.upper()}" for key in OPCODES]


class Call(NamedTuple):
    function: str
    operands: tuple[Term, ...]


class Infix(NamedTuple):
    """The operands, combined from the left."""

    operator: str
    operands: tuple[Term, ...]


class Negation(NamedTuple):
    operands: tuple[Term]


class Select(NamedTuple):
    """The operands are a condition, the value if it holds, and the value if not."""

    operands: tuple[Term, Term, Term]


class LibraryCall(NamedTuple):
    """An operation that no vector instruction does. Each kind of kernel calls it in its own way."""

    opcode: int
    operands: tuple[Term, ...]


class DrawCall(NamedTuple):
    """The operands are the distribution's two arguments and its probability of 0."""

    opcode: int
    operands: tuple[Term, ...]


# A number stands for the local copy of that register, and text for a name or a literal.
Term = int | str | Call | Infix | Negation | Select | LibraryCall | DrawCall


class Assign(NamedTuple):
    target: int | str
    value: Term
    operator: str = "="


class Suite(NamedTuple):
    """Statements under a heading such as `if` or `for lane in`."""

    keyword: str
    subject: Term
    body: Sequence[Statement]


Statement = str | Assign | Suite


class KernelSource(NamedTuple):
    text: str
    lines: int
    registers: frozenset[int]
    # The library calls, each of which needs a memo, and whether the `draw` kernel is called.
    call_sites: int
    calls_draw: bool


def infix(operator: str, *operands: Term) -> Term:
    return operands[0] if len(operands) == 1 else Infix(operator, operands)


def call(function: str, *operands: Term) -> Call:
    return Call(function, operands)


def negated(condition: Term) -> Term:
    return Negation((condition,))


def opcode_name(opcode: int) -> str:
    return _OPCODE_NAMES[opcode]


def registers_in(term: Term) -> Iterator[int]:
    if isinstance(term, int):
        yield term
    elif not isinstance(term, str):
        for operand in term.operands:
            yield from registers_in(operand)


def targets_of(statements: Iterable[Assign]) -> set[int]:
    return {slot for statement in statements for slot in registers_in(statement.target)}


def inputs_of(statements: Iterable[Assign], read_after: Iterable[int] = ()) -> list[int]:
    """The registers that are read before these statements have set them."""
    made: set[int | str] = set()
    needed: set[int] = set()
    for statement in statements:
        needed |= set(registers_in(statement.value)) - made
        made.add(statement.target)
    return sorted(needed | (set(read_after) - made))


class Printer:
    """Prints one kernel, and notes what its caller must supply."""

    def __init__(self) -> None:
        self._call_sites, self._calls_draw = 0, False
        self._registers: set[int] = set()

    def source(self, header: str, body: Sequence[Statement]) -> KernelSource:
        """`header` ends with the line that opens the function."""
        lines = list(self._lines(body, "    "))
        text = "\n".join([header, *lines, ""])
        return KernelSource(
            text, len(lines), frozenset(self._registers), self._call_sites, self._calls_draw
        )

    def new_call_site(self) -> int:
        self._call_sites += 1
        return self._call_sites - 1

    def library_call(self, term: LibraryCall) -> Term:
        return call("library", opcode_name(term.opcode), *term.operands)

    def product(self, factors: list[str]) -> str:
        return " * ".join(factors)

    def _lines(self, body: Sequence[Statement], indent: str) -> Iterator[str]:
        for statement in body:
            if isinstance(statement, Suite):
                heading = f"{statement.keyword} {self._text(statement.subject)}"
                yield f"{indent}{heading.rstrip()}:"
                yield from self._lines(statement.body, f"{indent}    ")
            elif isinstance(statement, Assign):
                target, value = self._text(statement.target), self._text(statement.value)
                yield f"{indent}{target} {statement.operator} {value}"
            else:
                yield indent + statement

    def _text(self, term: Term) -> str:
        match term:
            case str():
                return term
            case int():
                self._registers.add(term)
                return f"r{term}"
            case Call():
                return f"{term.function}({', '.join(map(self._text, term.operands))})"
            case Infix():
                parts = [*map(self._enclosed, term.operands)]
                is_product = term.operator == "*"
                return self.product(parts) if is_product else f" {term.operator} ".join(parts)
            case Negation():
                return f"not {self._enclosed(term.operands[0])}"
            case Select():
                condition, then, otherwise = map(self._enclosed, term.operands)
                return f"{then} if {condition} else {otherwise}"
            case LibraryCall():
                return self._text(self.library_call(term))
            case DrawCall():
                self._calls_draw = True
                a, b, _ = map(self._text, term.operands)
                return f"call_for_real(draw, (r, {term.opcode}, {a}, {b}))"

    def _enclosed(self, term: Term) -> str:
        text = self._text(term)
        return f"({text})" if isinstance(term, Infix | Negation | Select) else text
