"""Tokenises a `select` expression, to find which node fields it reads and to limit what it can cost.

The CEL library exposes no syntax tree and has no cost budget, so both checks work on tokens. The library then
compiles these same tokens, joined by spaces, so it cannot parse the text differently from the checks.
"""

import math
import re
from typing import NamedTuple

from sublet.api.units import quoted

LONGEST_TEXT = 1024
MOST_TOKENS = 200
MOST_TOKENS_WITH_LOOP = 50
MOST_PATTERNS = 2
LARGEST_PATTERN = 256
"""The limit for a regular expression's length, multiplied by each of its repeat counts, such as `{8}`."""

MAPS = ("labels", "values", "usage", "allocatable")
READINGS = ("values", "usage")
PLAIN_AMOUNTS = "amounts are in cores or bytes, so write 0.5 for 500m and 4 * 1024 * 1024 for 4Mi"

_LOOPS = ("exists", "exists_one", "all")
_FUNCTIONS = ("has", "size", "int", "double", "string", "contains", "startsWith", "endsWith", "matches")
_RESOURCES = ("cpu", "memory", "pods")
_TOKEN = re.compile(
    r"""\s+ | //.* | (
        [rR]"[^"\n]*" | [rR]'[^'\n]*' | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
        | (?:\d+\.\d+|\.?\d+)(?:[eE][-+]?\d+)?\w* | \w+ | [<>=!]= | && | \|\| | .
    )""",
    re.VERBOSE | re.ASCII,
)


class SelectError(Exception):
    """A `select` is not allowed. The message is one sentence that names the cause."""


class Use(NamedTuple):
    """One place where the expression reads a field of the node."""

    field: str
    key: str | None = None
    """The key that is read in a map, or None if the whole field is read."""
    probes: bool = False
    """Whether the expression only tests that the key is present."""


def tokens_of(expression: str) -> list[str]:
    if len(expression) > LONGEST_TEXT:
        raise SelectError(f"The select has {len(expression)} characters, and may have {LONGEST_TEXT}.")
    tokens = [token for token in _TOKEN.findall(expression) if token]
    if not tokens:
        raise SelectError('The select is empty: leave it out, or write one such as "db" in node.labels.')
    for token in tokens:
        if token in ("{", "`") or not token.isprintable():
            raise SelectError(f"A select cannot contain {quoted(token)}.")
        if re.fullmatch(r"[\d.]+([kmKMGTP]i?B?|m?s)", token):
            raise SelectError(f"A select has no units, as in {quoted(token)}: {PLAIN_AMOUNTS}.")
    if len(tokens) > MOST_TOKENS:
        raise SelectError(f"The select has {len(tokens)} words and signs, and may have {MOST_TOKENS}.")
    _check_calls(tokens)
    return tokens


def uses_in(tokens: list[str]) -> set[Use]:
    return {
        _use(tokens[:at], tokens[at + 1 :])
        for at, token in enumerate(tokens)
        if token == "node" and not (at > 1 and tokens[at - 1] == "." and _is_name(tokens[at - 2]))
    }


def patterns_in(tokens: list[str]) -> list[str]:
    """The string literals that are passed to `matches`."""
    return [_pattern(tokens[at + 2 : at + 4]) for at in _calls(tokens) if tokens[at] == "matches"]


def _calls(tokens: list[str]) -> list[int]:
    return [at for at, token in enumerate(tokens[:-1]) if tokens[at + 1] == "(" and _is_name(token)]


def _is_name(token: str) -> bool:
    return token.isidentifier() and token != "in"


def _check_calls(tokens: list[str]) -> None:
    for at in _calls(tokens):
        if tokens[at] not in (known := (*_FUNCTIONS, *_LOOPS)):
            raise SelectError(f"A select has no function {quoted(tokens[at])}, only {', '.join(known)}.")
        if tokens[at] in _LOOPS and tokens[:at][-4:] != ["node", ".", "labels", "."]:
            raise SelectError(f"In a select, {tokens[at]} runs only over node.labels: for a list, use `in`.")
    loops = sum(tokens[at] in _LOOPS for at in _calls(tokens))
    patterns = len(patterns_in(tokens))
    if loops and (loops > 1 or patterns or len(tokens) > MOST_TOKENS_WITH_LOOP):
        raise SelectError(
            "A select that runs over node.labels may do so once, cannot use matches, "
            f"and may have {MOST_TOKENS_WITH_LOOP} words and signs."
        )
    if patterns > MOST_PATTERNS:
        raise SelectError(f"A select may use matches {MOST_PATTERNS} times, and not {patterns}.")


def _pattern(argument: list[str]) -> str:
    if argument[1:] != [")"] or not (literal := argument[0]).endswith(('"', "'")):
        raise SelectError('In a select, matches takes one quoted pattern, as in node.name.matches("^db").')
    if re.search(r"\\[pPxXuU0-7]", literal):
        raise SelectError(f"The pattern {literal:.64} may use no Unicode class and no character code.")
    counts = [max(1, int(count)) for count in re.findall(r"(\d+),?\}", literal)]
    if len(literal) * math.prod(counts) > LARGEST_PATTERN:
        raise SelectError(f"The pattern {literal:.64} is too large: use + or * for a count in braces.")
    return literal


def _use(before: list[str], after: list[str]) -> Use:
    match after:
        case [".", "name", *_]:
            return Use("name")
        case [".", field, *rest] if field in MAPS:
            use = Use(field, *_key(before, rest))
        case _:
            known = ", ".join(f"node.{field}" for field in ("name", *MAPS))
            written = "".join(["node", *after[:2]]) if after[:1] == ["."] else "node"
            raise SelectError(f"A select cannot read {quoted(written)}, only {known}.")
    if field in READINGS and use.key is None:
        raise SelectError(f'A select must name what it reads of node.{field}, as in node.{field}["cpu"].')
    if field in ("usage", "allocatable") and rest[:1] == ["."] and use.key not in (None, *_RESOURCES):
        raise SelectError(
            f"node.{field} has {', '.join(_RESOURCES)}: for any other, write node.{field}[{quoted(use.key)}]."
        )
    return use


def _key(before: list[str], after: list[str]) -> tuple[str | None, bool]:
    """The one key that is read in a map, if any, and whether only its presence is tested."""
    match before[-3:], after:
        case _, [".", _, "(", *_]:
            return None, False
        case _, [".", key, *_]:
            return key, "".join(before).rstrip("(.").endswith("has")
        case _, ["[", literal, "]", *_]:
            return _plain(literal), False
        case [*sign, literal, "in"], _ if sign != ["+"] and after[:1] != ["["]:
            return _plain(literal), True
    return None, False


def _plain(literal: str) -> str | None:
    return literal[1:-1] if literal[0] in "\"'" and "\\" not in literal else None
