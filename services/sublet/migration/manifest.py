"""Kubernetes objects as people wrote them, read field by field, so that none is dropped unnoticed.

No message here repeats a field's value, since any of them may be a password.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sublet.api.units import parse_quantity
from sublet.api.validation import FieldPath, closest, did_you_mean, dotted

KUEUE = "kueue.x-k8s.io"
_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_TRUE, _FALSE = ("true", "t", "1"), ("false", "f", "0")


@dataclass(frozen=True, eq=False)
class Manifest:
    position: int
    """Its index among the documents that were given."""
    value: Mapping[str, Any]
    default_namespace: str

    def at(self, *path: str) -> Any:
        """The value at this path, or None."""
        value: Any = self.value
        for key in path:
            value = value.get(key) if isinstance(value, Mapping) else None
        return value

    @property
    def group(self) -> str:
        return str(self.at("apiVersion") or "").rpartition("/")[0]

    @property
    def kind(self) -> str:
        return str(self.at("kind") or "")

    @property
    def name(self) -> str:
        return str(self.at("metadata", "name") or "")

    @property
    def namespace(self) -> str:
        return str(self.at("metadata", "namespace") or self.default_namespace)

    @property
    def title(self) -> str:
        return " ".join(dotted((word,)) for word in (self.kind, self.name) if word)


class Manifests:
    """Finds an object by its kind, namespace and name. Of several, the last counts, as in `kubectl apply`."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._found = {self._key(each.kind, each.namespace, each.name): each for each in manifests}

    @staticmethod
    def _key(kind: str, namespace: str, name: str) -> tuple[str, str, str]:
        is_cluster_scoped = kind.startswith("Cluster") or kind in ("Cohort", "ResourceFlavor", "Namespace")
        return kind, "" if is_cluster_scoped else namespace, name

    def of_kind(self, group: str, kind: str) -> list[Manifest]:
        found = (each for each in self._found.values() if (each.group, each.kind) == (group, kind))
        return sorted(found, key=lambda each: each.position)

    def find(self, kind: str, namespace: str, name: str) -> Manifest | None:
        return self._found.get(self._key(kind, namespace, name))


class Remark(NamedTuple):
    """Something that was not carried over or that behaves differently, and what to do about it."""

    manifest: Manifest
    path: FieldPath
    advice: str

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.manifest.title, dotted(self.path), self.advice)))


class NotConvertibleError(Exception):
    """The policy would do something else than the object does, so nothing may stand for that object."""

    def __init__(self, *remarks: Remark) -> None:
        super().__init__(*remarks)
        self.remarks = remarks


class Fields:
    """A mapping within a manifest. A field that is null or empty counts as absent."""

    def __init__(self, manifest: Manifest, path: FieldPath, value: object, remarks: list[Remark]) -> None:
        self.manifest, self.path, self.remarks = manifest, path, remarks
        if not isinstance(value, Mapping | None):
            raise self.refusal(None, "This should be a mapping.")
        self._values = {key: each for key, each in (value or {}).items() if each not in (None, "", {}, [])}
        self._asked_for: set[str] = set()
        self._parts: list[Fields] = []

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def has(self, key: str) -> bool:
        self._asked_for.add(key)
        return key in self._values

    def skip(self, *keys: str) -> None:
        """Pass over fields that change nothing about scaling or sharing."""
        self._asked_for.update(keys)

    def part(self, key: str) -> "Fields":
        self.skip(key)
        self._parts.append(Fields(self.manifest, (*self.path, key), self._values.get(key), self.remarks))
        return self._parts[-1]

    def parts(self, key: str) -> list["Fields"]:
        items = self._values[key] if self.has(key) else []
        if not isinstance(items, list):
            raise self.refusal(key, "This should be a list.")
        path = (*self.path, key)
        parts = [Fields(self.manifest, (*path, n), item, self.remarks) for n, item in enumerate(items)]
        self._parts += parts
        return parts

    def text(self, key: str, default: str = "") -> str:
        value = self._values[key] if self.has(key) else default
        if isinstance(value, dict | list):
            raise self.refusal(key, "This should be text. If it is a template, render it first.")
        return (str(value).lower() if isinstance(value, bool) else str(value)).strip()

    def required(self, key: str) -> str:
        if text := self.text(key):
            return text
        raise self.missing(key)

    def object_name(self, key: str, default: str = "") -> str:
        if not _OBJECT_NAME.fullmatch(name := self.text(key, default) or self.required(key)):
            raise self.refusal(key, "This is not a name that Kubernetes allows.")
        return name

    def number(self, key: str, default: float | None = None) -> float:
        if default is not None and not self.has(key):
            return default
        try:
            number = float(self.required(key))
        except ValueError:
            number = math.nan
        if not 0 <= number < 2**31:
            raise self.refusal(key, "This should be a number from 0 to 2147483647.")
        return number

    def count(self, key: str, default: int | None = None) -> int:
        if (number := self.number(key, default)) % 1:
            raise self.refusal(key, "This should be a whole number.")
        return int(number)

    def thousandths(self, key: str) -> int:
        try:
            return round(parse_quantity(self.required(key)) * 1000)
        except ValueError:
            raise self.refusal(key, "This should be a quantity, such as 500m or 4Gi.") from None

    def texts(self, key: str) -> list[str]:
        items = self._values[key] if self.has(key) else []
        if not isinstance(items, list) or any(isinstance(item, dict | list) for item in items):
            raise self.refusal(key, "This should be a list of names.")
        return [str(item) for item in items]

    def flag(self, key: str, default: bool = False) -> bool:
        if (text := self.text(key, str(default)).lower()) not in _TRUE + _FALSE:
            raise self.refusal(key, "This should be true or false.")
        return text in _TRUE

    def remark(self, key: str | None, advice: str) -> None:
        self.remarks.append(self._about(key, advice))

    def remark_if_set(self, key: str, advice: str) -> None:
        if self.has(key):
            self.remark(key, advice)

    def refusal(self, key: str | None, advice: str) -> NotConvertibleError:
        return NotConvertibleError(self._about(key, advice))

    def missing(self, key: str) -> NotConvertibleError:
        if written := closest(key, self.unread(), likeness=0.8):
            return self.refusal(written, f"This is not a field.{did_you_mean(key)}")
        return self.refusal(key, "This is missing.")

    def unread(self) -> list[str]:
        return [key for key in self._values if key not in self._asked_for]

    def remark_on_the_rest(self) -> None:
        """Name every field, here and below, that nothing has asked for."""
        for key in self.unread():
            hint = did_you_mean(closest(key, self._asked_for, likeness=0.8))
            advice = hint or f" Check what it does in {self._project}'s documentation."
            self.remark(key, f"The importer does not know this field, and has left it out.{advice}")
        for part in self._parts:
            part.remark_on_the_rest()

    @property
    def _project(self) -> str:
        return "Kueue" if self.manifest.group == KUEUE else "KEDA"

    def _about(self, key: str | None, advice: str) -> Remark:
        return Remark(self.manifest, self.path if key is None else (*self.path, key), advice)


def fields_of(manifest: Manifest, remarks: list[Remark]) -> Fields:
    return Fields(manifest, (), manifest.value, remarks)
