"""Loads YAML documents, and remembers the line of every field for error messages."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from sublet.adapters.files.errors import BadInputError, Problem
from sublet.adapters.files.formats.text import read_lines
from sublet.api.units import quoted
from sublet.api.validation import FieldPath, dotted, field_errors

Model = TypeVar("Model", bound=BaseModel)

_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = {f"{_TAG}{kind}" for kind in ("null", "bool", "int", "float")}
_LARGEST_MIB = 32
_DEEPEST_NESTING = 100
# A file without aliases has fewer values than characters. Aliases may add this many more.
_MOST_REPEATED_VALUES = 200_000


@dataclass(frozen=True, slots=True)
class YamlDocument:
    file: Path
    value: Any
    lines: dict[FieldPath, int]
    root: FieldPath = ()
    """The path of `value` within the whole document, to which the keys of `lines` refer."""

    def part(self, *path: str | int) -> "YamlDocument":
        value = self.value
        for key in path:
            value = value[key]
        return YamlDocument(self.file, value, self.lines, (*self.root, *path))

    def problem(self, path: FieldPath, message: str) -> Problem:
        """A problem on this field's line. If the field is absent, its nearest parent's line is used."""
        path = (*self.root, *path)
        while path not in self.lines:
            path = path[:-1]
        return Problem(self.file, self.lines[path], message)

    def read_as(self, model: type[Model], prefix: str = "") -> Model:
        try:
            return model.model_validate(self.value)
        except ValidationError as error:
            errors = field_errors(error, model, self.value)
        raise BadInputError(*sorted(self.problem(path, prefix + message) for path, message in errors))


def read_documents(path: Path) -> list[YamlDocument]:
    """The file's documents, without the empty ones."""
    text = "\n".join(read_lines(path, _LARGEST_MIB))
    try:
        return [each for each in _DocumentBuilder(path, text).documents() if each.value is not None]
    except yaml.MarkedYAMLError as error:
        raise BadInputError(_syntax_problem(path, error)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadInputError(Problem(path, line, "This line holds a control character.")) from None
    except RecursionError:
        raise BadInputError(Problem(path, None, "The YAML is nested too deeply.")) from None


def _syntax_problem(path: Path, error: yaml.MarkedYAMLError) -> Problem:
    line = error.problem_mark.line + 1 if error.problem_mark else None
    if "'\\t'" in (error.problem or ""):
        return Problem(path, line, "YAML does not allow a tab here. Use spaces.")
    # The parser notices an unclosed bracket or quote only on some later line.
    begun = error.context_mark.line + 1 if error.context_mark else line
    context = f", {error.context} from line {begun}" if begun != line else ""
    return Problem(path, line, f"This is not valid YAML: {error.problem!s:.200}{context}.")


class _DocumentBuilder:
    """Turns PyYAML's nodes into values. Its own constructor drops line numbers and ignores duplicate keys.

    ruamel.yaml keeps both, but takes twice as long, does not limit aliases, and reads `1:30` as 90.
    """

    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._loader = yaml.SafeLoader(text)
        self._values_left = len(text) + _MOST_REPEATED_VALUES
        self._lines: dict[FieldPath, int] = {}

    def documents(self) -> Iterator[YamlDocument]:
        while node := self._next_node():
            self._lines = {(): _line_of(node)}
            yield YamlDocument(self._path, self._value(node, ()), self._lines)

    def _next_node(self) -> yaml.Node | None:
        try:
            return self._loader.get_node() if self._loader.check_node() else None
        except (ValueError, OverflowError):
            # PyYAML raises these for an escape such as \U99999999, and for a very long version number.
            message = "This is not valid YAML: a code is too large."
            raise BadInputError(Problem(self._path, self._loader.line + 1, message)) from None

    def _value(self, node: yaml.Node, path: FieldPath) -> object:
        self._values_left -= 1
        if self._values_left < 0:
            raise self._error(node, "Aliases repeat this value too often.")
        if len(path) > _DEEPEST_NESTING:
            raise self._error(node, "The YAML is nested too deeply.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            self._lines.update({(*path, index): _line_of(item) for index, item in enumerate(node.value)})
            return [self._value(item, (*path, index)) for index, item in enumerate(node.value)]
        return self._scalar(node)

    def _mapping(self, node: yaml.MappingNode, path: FieldPath) -> dict[str, object]:
        merged: dict[str, object] = {}
        written: dict[str, object] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "A key should be plain text. If this is a template, render it first.")
            field = (*path, name := self._text(key))
            if key.tag == f"{_TAG}merge":
                merged = self._merged(value, field) | merged
            elif name in written:
                hint = " Is a --- missing between two objects?" if not path else ""
                raise self._error(key, f"{dotted(field)} is already set on line {self._lines[field]}.{hint}")
            else:
                self._lines[field] = _line_of(key)
                written[name] = self._value(value, field)
        return merged | written

    def _merged(self, node: yaml.Node, path: FieldPath) -> dict[str, object]:
        value = self._value(node, path)
        merged: dict[str, object] = {}
        for source in value if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise self._error(node, f"<< should merge a mapping, not {quoted(source)}.")
            merged = source | merged
        return merged

    def _scalar(self, node: yaml.Node) -> object:
        # Like kubectl, and unlike PyYAML, treat a date as text, and do not read 1:30 as 90.
        if node.tag not in _TYPED_TAGS or ":" in node.value:
            return self._text(node)
        try:
            return self._loader.construct_object(node)
        except (ValueError, LookupError):
            return self._text(node)

    def _text(self, node: yaml.Node) -> str:
        """JSON escapes some characters as a surrogate pair, which PyYAML does not join."""
        try:
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise self._error(node, f"{quoted(node.value)} holds half of a character.") from None

    def _error(self, node: yaml.Node, message: str) -> BadInputError:
        return BadInputError(Problem(self._path, _line_of(node), message))


def _line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1
