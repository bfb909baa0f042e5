"""An SBML file as a libsbml document, with whatever we cannot honour refused by name."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.parsers import expat

import libsbml

from rxnlang.formats.importing import as_note
from rxnlang.formats.sbml.marks import COMPARTMENT, FILE_ORDER
from rxnlang.support.errors import ModelError, Problem, Span, UnsupportedError

# libsbml recurses once per level of XML, and once per operand of a sum or product.
MAX_XML_DEPTH = 300
MAX_OPERANDS = 10_000

_SHOWN_PROBLEMS = 10
_DECLARATION = re.compile(r"\A(\s*)<\?xml[^>]*\?>")
_NAMESPACES: dict[tuple[str | None, str | None], str] = {
    (str(level), str(version)): libsbml.SBMLNamespaces.getSBMLNamespaceURI(level, version)
    for level, versions in ((2, 5), (3, 2))
    for version in range(1, versions + 1)
}
_PACKAGE = re.compile(r"http://www\.sbml\.org/sbml/level3/version\d/(\w+)/version\d+ required")
# These say how to draw or group a model, and leave its mathematics alone.
_HARMLESS_PACKAGES = ("layout", "render", "groups")
# libsbml's codes for faults in annotations and in notes.
_HARMLESS_ERRORS = (*range(10401, 10405), *range(10801, 10806))
_STAND_IN_FUNCTION = re.compile(r"sbml\.org/annotations/(distribution|symbols)")


def read_document(path: Path) -> libsbml.SBMLDocument:
    """The document, which must be kept for as long as any of its elements is in use."""
    file = str(path)
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    text = '<?xml version="1.0" encoding="UTF-8"?>' + _DECLARATION.sub(r"\1", text)
    _Outline(file).check(text)
    document = libsbml.readSBMLFromString(text)
    errors = (document.getError(i) for i in range(document.getNumErrors()))
    problems = [
        Problem(f"invalid SBML: {_last_words(error)}", span=Span(file, error.getLine()))
        for error in errors
        if (error.isError() or error.isFatal()) and error.getErrorId() not in _HARMLESS_ERRORS
    ]
    if problems:
        raise ModelError(problems[:_SHOWN_PROBLEMS])
    if document.getModel() is None:
        raise ModelError(f"{file} holds no <model>", "Export the model again.")
    problems = [
        Problem(f"{feature} are not supported", remedy, Span(file, element.getLine()))
        for feature, remedy, element in _unsupported(document.getModel())
    ]
    if problems:
        firsts = {problem.cause: problem for problem in reversed(problems)}
        raise UnsupportedError(reversed(firsts.values()))
    return document


def is_written_by_rxnlang(model: libsbml.Model) -> bool:
    """By the outline that every release has given a model of counts, and other programs do not."""
    if model.getNumCompartments() != 1 or model.isSetId() or model.isSetName():
        return False
    cell = model.getCompartment(0)
    return (
        re.fullmatch(rf"{COMPARTMENT}(_\d*)?", cell.getId()) is not None
        and (cell.getSize(), cell.getSpatialDimensions(), cell.getConstant()) == (1, 3, True)
        and (model.getSubstanceUnits(), model.getExtentUnits()) == ("item", "item")
        and not model.isSetTimeUnits()
    )


def has_math(element: libsbml.SBase) -> bool:
    """Level 3 Version 2 lets a rule, trigger or assignment go without, and so have no effect."""
    return element is not None and element.isSetMath()


def _last_words(error: libsbml.SBMLError) -> str:
    # The message quotes the specification, cites it, and only then says what it found.
    lines = error.getMessage().strip().splitlines() or [""]
    return as_note(error.getShortMessage() if lines[-1].startswith("Reference") else lines[-1])


def _unsupported(model: libsbml.Model) -> Iterator[tuple[str, str, libsbml.SBase]]:
    for rule in model.getListOfRules():
        if rule.isAlgebraic() and has_math(rule):
            yield "algebraic rules", "Solve it for its unknown, as an assignment rule.", rule
    for reaction in model.getListOfReactions():
        if reaction.isSetFast() and reaction.getFast():
            yield "fast reactions", 'Give it a high rate, and fast="false".', reaction
    for event in model.getListOfEvents():
        if has_math(event.getDelay()):
            remedy = "Let one event note the time, and a second wait for it."
            yield "event delays", remedy, event.getDelay()
        priority = event.getPriority()
        if has_math(priority) and not priority.getIdAttribute().startswith(FILE_ORDER):
            yield (
                "event priorities",
                "Remove them: simultaneous events run in file order.",
                priority,
            )
    for constraint in model.getListOfConstraints():
        if has_math(constraint):
            yield "constraints", "Remove them, and check the results instead.", constraint
    for function in model.getListOfFunctionDefinitions():
        if _STAND_IN_FUNCTION.search(function.getAnnotationString()):
            remedy = "Its formula only stands in for a draw or a symbol. Write the model as .rxn."
            yield "functions defined by an annotation", remedy, function


class _Outline:
    """A quick pass over the XML, for what libsbml would crash on or pass over in silence."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._children: list[int] = []
        self._parser = expat.ParserCreate(namespace_separator=" ")
        self._parser.StartElementHandler = self._open
        self._parser.EndElementHandler = lambda _: self._children.pop()
        self._parser.EntityDeclHandler = self._entity

    def check(self, text: str) -> None:
        try:
            self._parser.Parse(text, True)
        except expat.ExpatError as error:
            raise ModelError(
                f"this is not well-formed XML: {expat.ErrorString(error.code)}",
                "Check that the file is whole, and saved as UTF-8.",
                Span(self._file, error.lineno, error.offset + 1),
            ) from None

    @property
    def _here(self) -> Span:
        return Span(self._file, self._parser.CurrentLineNumber)

    def _entity(self, *_: object) -> None:
        raise UnsupportedError("XML entities are not supported", "Write them out.", self._here)

    def _open(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._children:
            self._check_root(tag, attributes)
        elif len(self._children) > MAX_XML_DEPTH:
            cause = f"the XML is nested more than {MAX_XML_DEPTH} deep"
            raise ModelError(cause, "Give a part of the formula a name, by a rule.", self._here)
        elif "MathML" in tag:
            self._children[-1] += 1
            if self._children[-1] > MAX_OPERANDS:
                cause = f"this formula has more than {MAX_OPERANDS:,} operands"
                raise ModelError(cause, "Give its parts names.", self._here)
        # A parent's operands count too: libsbml hangs each sum under the one around it.
        self._children.append(self._children[-1] if "MathML" in tag else 0)

    def _check_root(self, tag: str, attributes: dict[str, str]) -> None:
        if tag.split()[-1] != "sbml":
            cause = f"this is XML, but not SBML: it starts with <{tag.split()[-1][:40]}>"
            raise ModelError(cause, "Export the model as SBML.", self._here)
        if attributes.get("level") == "1":
            remedy = "Convert the file to Level 3 with libsbml."
            raise UnsupportedError("SBML Level 1 is not supported", remedy, self._here)
        stated = attributes.get("level"), attributes.get("version")
        if tag != f"{_NAMESPACES.get(stated)} sbml":
            cause = "the level, version and xmlns of <sbml> are not those of one version of SBML"
            raise ModelError(
                cause, "Level 2 has versions 1 to 5, and Level 3 has 1 and 2.", self._here
            )
        for key in attributes:
            package = _PACKAGE.fullmatch(key)
            if package and package[1] not in _HARMLESS_PACKAGES:
                raise UnsupportedError(
                    f"the SBML package '{package[1]}' is not supported",
                    "Save the model as core SBML; libsbml can flatten a 'comp' model.",
                    self._here,
                )
