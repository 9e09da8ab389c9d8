"""`placement.select`: a CEL expression that says which nodes will do."""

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
"""Stands in for the library's `matches`, which compiles its pattern anew for every node."""

_COMPLAINT = re.compile(r"<input>:\S+ (?:Syntax error: )?(.*?)(?: \(in container.*| \[\w+\])?$", re.MULTILINE)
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
        """They go by `node.name` and so on, with every amount a float. An error, such as no key, is a no."""
        try:
            return self.program.eval(data=variables).value() is True
        except RuntimeError:
            return False


def select_error(expression: str) -> str | None:
    """One sentence on why the expression is refused, if it is."""
    outcome = compiled(expression)
    return outcome if isinstance(outcome, str) else None


@lru_cache(maxsize=256)
def compiled(expression: str) -> Selection | str:
    """The selection, or else its fault."""
    try:
        tokens = tokens_of(expression)
        uses, program = uses_in(tokens), _program(tokens)
        for literal in patterns_in(tokens):
            _pattern(_program([literal]).eval().value())
    except SelectError as error:
        return str(error)
    if (kind := program.return_type().name()) != "BOOL":
        return f"The select must be true or false, and is of type {kind.lower()}: compare it with something."
    return Selection(frozenset(uses), program)


def _program(tokens: list[str]) -> cel.Expression:
    """CEL does not mix whole numbers with decimals, but people write `latency < 5`."""
    tokens = [_MATCHES if pair == ("matches", "(") else pair[0] for pair in pairwise([*tokens, ""])]
    complaints = []
    for spelling in (tokens, [f"{token}.0" if token.isdecimal() else token for token in tokens]):
        try:
            return _environment().compile(" ".join(spelling))
        except RuntimeError as error:
            complaints.append(_explained(str(error).replace(_MATCHES, "matches")))
    raise SelectError(complaints[0])


def _explained(error: str) -> str:
    if "recursion limit" in error:
        return "The select is nested too deeply: it may have 32 levels."
    complaints = _COMPLAINT.findall(error) or [error.partition("\n")[0]]
    complaint = next((each for each in complaints if "undeclared" in each), complaints[0])
    hint = next((f"; {hint}" for sign, hint in _HINTS.items() if re.search(sign, complaint)), "")
    return f"The select is not valid CEL: {complaint:.200}{hint}."


@lru_cache(maxsize=256)
def _pattern(text: str) -> SchemaValidator:
    """This engine takes linear time, as CEL's does and Python's does not."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=text, regex_engine="rust-regex"))
    except SchemaError as error:
        cause = str(error).rpartition(": ")[2].rstrip(".")
        raise SelectError(f"The pattern {quoted(text)} is not valid: {cause}.") from None


@cache
def _environment() -> cel.Env:
    from cel_expr_python import cel

    text, number = cel.Type.STRING, cel.Type.DOUBLE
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
