"""Reads and writes Kubernetes objects of any kind, as the YAML or JSON that `kubectl` takes and prints."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from sublet.adapters.files.errors import Problems
from sublet.adapters.files.formats.yaml_documents import YamlDocument, read_documents


class _KubectlDumper(yaml.SafeDumper):
    """Also quotes the text that kubectl, unlike PyYAML, takes for a boolean or a number, such as n or 1e3."""


_KubectlDumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"([yYnN]|[-+.0-9][-+._0-9a-fA-FoOxX]*)$"),
    list("yYnN-+.0123456789"),
)


def format_manifests(manifests: Iterable[object]) -> str:
    return yaml.dump_all(manifests, Dumper=_KubectlDumper, sort_keys=False, allow_unicode=True, width=1000)


def read_manifests(*paths: Path) -> list[YamlDocument]:
    """The files' documents, each of which is a mapping. No error shows a value, which may be a secret."""
    with Problems() as problems:
        documents = list(manifests_in(paths, problems))
        for document in documents:
            if not isinstance(document.value, dict):
                problems.add(*document.problem((), "Expected an object with apiVersion and kind."))
    return documents


def manifests_in(paths: Iterable[Path], problems: Problems) -> Iterator[YamlDocument]:
    """The documents of the files that can be read, with each `List` replaced by its items."""
    for path in paths:
        with problems.collected():
            yield from _expand_lists(read_documents(path))


def _expand_lists(documents: Iterable[YamlDocument]) -> Iterator[YamlDocument]:
    for document in documents:
        match document.value:
            case {"kind": str(kind), "items": list(items)} if kind.endswith("List"):
                yield from _expand_lists(document.part("items", index) for index in range(len(items)))
            case _:
                yield document
