"""Turns pydantic's validation errors into messages for the person who wrote the document."""

import difflib
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sublet.api.units import quoted

FieldPath = tuple[str | int, ...]

_LONGEST_PATH = 200
_PLAIN_KEY = re.compile(r"[\w./@-]+")
_EXPECTED = {
    "model_type": "a mapping",
    "dict_type": "a mapping",
    "list_type": "a list",
    "tuple_type": "a list",
    "string_type": "a string",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "float_type": "a number",
    "float_parsing": "a number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


class FieldError(NamedTuple):
    path: FieldPath
    message: str
    """A sentence that starts with the path, such as `spec.tenant is missing.`"""


def field_errors(error: ValidationError, model: type[BaseModel], document: object) -> list[FieldError]:
    """One error for each field of `document` that `model` has rejected."""
    details: dict[FieldPath, ErrorDetails] = {}
    for detail in error.errors(include_url=False):
        details.setdefault(_path_in(document, detail), detail)
    meant = {
        path: closest(str(path[-1]), _fields_at(model, path[:-1]))
        for path, detail in details.items()
        if detail["type"] == "extra_forbidden"
    }
    # A misspelt field is also a missing one, and a union fails in each of its branches. Report only one.
    misspelt = {(*path[:-1], name) for path, name in meant.items()}
    parents = {path[:length] for path in details for length in range(len(path))}
    return [
        FieldError(
            path, f"{dotted(path) or 'The document'}{_describe(detail)}.{did_you_mean(meant.get(path))}"
        )
        for path, detail in details.items()
        if path not in parents and not (detail["type"] == "missing" and path in misspelt)
    ]


def dotted(path: FieldPath) -> str:
    """The path as people write it, on one line whatever its keys hold: `nodeGroups[0].max`."""
    steps = (
        f".{key}" if isinstance(key, str) and _PLAIN_KEY.fullmatch(key) else f"[{key!r}]" for key in path
    )
    return "".join(steps).removeprefix(".")[:_LONGEST_PATH]


def closest(word: str, choices: Iterable[str], likeness: float = 0.7) -> str | None:
    """The choice that `word` is probably a misspelling of."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=likeness)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(choice: str | None) -> str:
    return f' Did you mean "{choice}"?' if choice else ""


def _describe(detail: ErrorDetails) -> str:
    written = quoted(detail["input"])
    match detail["type"]:
        case "missing":
            return " is missing"
        case "extra_forbidden":
            return " is not a field"
        case "value_error":
            return f": {detail['ctx']['error']}"
        case "string_too_short" | "too_short" if not detail["input"]:
            return " is empty"
        case "string_type" if isinstance(detail["input"], int | float):
            return f" should be a string, so put {written} in quotes"
        case kind if kind in _EXPECTED:
            return f" should be {_EXPECTED[kind]}, not {written}"
    _, should, demand = detail["msg"].partition(" should ")
    return f"{should}{demand}, not {written}" if should else f": {detail['msg']}"


def _path_in(document: Any, detail: ErrorDetails) -> FieldPath:
    """The error's location, without the names that pydantic adds for the branches of a union."""
    path: list[str | int] = []
    for key in detail["loc"]:
        if (isinstance(document, dict) and key in document) or (
            isinstance(document, list) and isinstance(key, int) and key < len(document)
        ):
            path.append(key)
            document = document[key]  # type: ignore[index]
    return (*path, detail["loc"][-1]) if detail["type"] == "missing" else tuple(path)


def _fields_at(model: type[BaseModel], path: FieldPath) -> Iterator[str]:
    for name, field in model.model_fields.items():
        if not path:
            yield field.alias or name
        elif path[0] == (field.alias or name):
            rest = path[2:] if path[1:] and isinstance(path[1], int) else path[1:]
            for inner in _models_in(field.annotation):
                yield from _fields_at(inner, rest)


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    for argument in get_args(annotation):
        yield from _models_in(argument)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
