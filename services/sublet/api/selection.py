"""Compiles and evaluates `placement.select`, the CEL expression that a task's nodes must satisfy."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from pydantic_core import SchemaError, SchemaValidator, core_schema

from sublet.api.selection_tokens import MAPS, PLAIN_AMOUNTS, SelectError, Use, patterns_in, tokens_of, uses_in
from sublet.api.units import quoted

if TYPE_CHECKING:
    from cel_expr_python import cel

_MATCHES = "matches_compiled"
"""Replaces the library's `matches`, which would compile its pattern again for every node."""

_DIAGNOSTIC = re.compile(
    r"<input>:\S+ (?:Syntax error: )?(.*?)(?: \(in container.*| \[\w+\])?$", re.MULTILINE
)
_HINTS = {
    r"\((double, int|int, double)\)": "readings are decimals, so write 5.0 for 5 and double(n) for a count",
    r"\((string, int|int, string|string, double)\)": 'labels are text, so write "5" or int(node.labels.x)',
    r"\(double, string\)": PLAIN_AMOUNTS,
    r"unexpected token": "compare with ==, and join with && or ||",
    r"has\(\)": 'write has(node.labels.db) or "db" in node.labels',
    r"undeclared": 'text goes in quotes, and so does a key with a sign in it, as in node.labels["a-b"]',
}


@dataclass(frozen=True, slots=True)
class Selection:
    uses: frozenset[Use]
    program: cel.Expression

    def accepts(self, variables: Mapping[str, object]) -> bool:
        """Variables have names like `node.name`, and amounts are floats. An evaluation error is no match."""
        try:
            return self.program.eval(data=variables).value() is True
        except RuntimeError:
            return False


def select_error(expression: str) -> str | None:
    """One sentence that says why the expression is invalid, or None if it is valid."""
    outcome = compiled(expression)
    return outcome if isinstance(outcome, str) else None


@lru_cache(maxsize=256)
def compiled(expression: str) -> Selection | str:
    """The compiled expression, or the error message if it is invalid."""
    try:
        tokens = tokens_of(expression)
        uses = uses_in(tokens)
        program = _program(tokens)
        for literal in patterns_in(tokens):
            _pattern(_program([literal]).eval().value())
    except SelectError as error:
        return str(error)
    if (kind := program.return_type().name()) != "BOOL":
        return f"The select must be true or false, and is of type {kind.lower()}: compare it with something."
    return Selection(frozenset(uses), program)


def _program(tokens: list[str]) -> cel.Expression:
    """CEL does not mix integers with decimals, so `latency < 5` is tried again as `latency < 5.0`."""
    tokens = [_MATCHES if pair == ("matches", "(") else pair[0] for pair in pairwise([*tokens, ""])]
    diagnostics = []
    for spelling in (tokens, [f"{token}.0" if token.isdecimal() else token for token in tokens]):
        try:
            return _environment().compile(" ".join(spelling))
        except RuntimeError as error:
            diagnostics.append(_explained(str(error).replace(_MATCHES, "matches")))
    raise SelectError(diagnostics[0])


def _explained(error: str) -> str:
    if "recursion limit" in error:
        return "The select is nested too deeply: it may have 32 levels."
    diagnostics = _DIAGNOSTIC.findall(error) or [error.partition("\n")[0]]
    diagnostic = next((each for each in diagnostics if "undeclared" in each), diagnostics[0])
    hint = next((f"; {hint}" for sign, hint in _HINTS.items() if re.search(sign, diagnostic)), "")
    return f"The select is not valid CEL: {diagnostic:.200}{hint}."


@lru_cache(maxsize=256)
def _pattern(text: str) -> SchemaValidator:
    """Uses Rust's regex engine, which runs in linear time like CEL's own. Python's can backtrack."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=text, regex_engine="rust-regex"))
    except SchemaError as error:
        cause = str(error).rpartition(": ")[2].rstrip(".")
        raise SelectError(f"The pattern {quoted(text)} is not valid: {cause}.") from None


@cache
def _environment() -> cel.Env:
    from cel_expr_python import cel

    text = cel.Type.STRING
    number = cel.Type.DOUBLE
    maps = {f"node.{field}": cel.Type.Map(text, text if field == "labels" else number) for field in MAPS}
    overload = cel.Overload(
        _MATCHES,
        return_type=cel.Type.BOOL,
        parameters=[text, text],
        is_member=True,
        impl=lambda subject, pattern: _pattern(pattern).isinstance_python(subject),
    )
    matching = cel.CelExtension("matching", [cel.FunctionDecl(_MATCHES, [overload])])
    return cel.NewEnv(variables={"node.name": text, **maps}, extensions=[matching])
