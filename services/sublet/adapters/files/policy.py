"""Reads policy files: the YAML that `kubectl apply` takes and `kubectl get` prints."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import get_args

from sublet.adapters.files.errors import BadInputError, Problem, Problems
from sublet.adapters.files.formats.yaml_documents import YamlDocument
from sublet.adapters.files.manifests import manifests_in
from sublet.api.policy import API_VERSION, Conflict, Object, Policy
from sublet.api.policy.conflicts import conflicts_in
from sublet.api.units import quoted
from sublet.api.validation import closest, did_you_mean, dotted

_MODEL_IN: dict[str, type[Object]] = {
    info.alias or field: get_args(info.annotation)[0]
    for field, info in Policy.model_fields.items()
    if field != "open_windows"
}
_MODEL_OF_KIND = {model.__name__: model for model in _MODEL_IN.values()}
_GROUP = API_VERSION.partition("/")[0]


def read_policy(*paths: Path, check: Callable[[Policy], Iterable[Conflict]] | None = None) -> Policy:
    """The policy that the files make up together.

    `check` adds a command's own requirements. It is called only if the policy is otherwise valid.
    """
    return read_objects(
        *paths, check=lambda policy: list(conflicts_in(policy)) or (check(policy) if check else ())
    )


def read_objects(*paths: Path, check: Callable[[Policy], Iterable[Conflict]]) -> Policy:
    """The objects in the files, which need not make up a whole policy. Only `check` compares them."""
    found: list[tuple[Object, YamlDocument]] = []
    with Problems() as problems:
        for document in manifests_in(paths, problems):
            with problems.collected():
                if model := _model_for(document):
                    found.append((document.read_as(model, f"{_title(document)}: "), document))
    if not found:
        message = f"There is no {API_VERSION} object here. A policy has a Grid, Tenants and Pools."
        raise BadInputError(*(Problem(path, None, message) for path in paths))

    policy = Policy.model_validate(
        {field: [each for each, _ in found if type(each) is model] for field, model in _MODEL_IN.items()}
    )
    # Duplicates are equal, so only identity tells which one a conflict means.
    document_of = {id(each): document for each, document in found}
    with Problems() as problems:
        for culprit, field, message, *_ in check(policy):
            document = document_of[id(culprit)]
            place = f"{dotted(field)}: " if field else ""
            problems.add(*document.problem(field, f"{_title(document)}: {place}{message.rstrip('.')}."))
    return policy


def _model_for(document: YamlDocument) -> type[Object] | None:
    """None for another project's object. One of Sublet's with a typo is an error, and is not skipped."""
    if not isinstance(document.value, dict):
        message = f"Expected an object with apiVersion and kind, not {quoted(document.value)}."
        raise BadInputError(document.problem((), message))
    for field in ("apiVersion", "kind"):
        if not isinstance(document.value.get(field), str):
            if written := closest(field, document.value.keys() - {field}):
                message = f"{dotted((written,))} is not a field.{did_you_mean(field)}"
                raise BadInputError(document.problem((written,), message))
            raise BadInputError(document.problem((field,), f"{field} is missing."))
    version = document.value["apiVersion"]
    kind = document.value["kind"]
    if version == API_VERSION:
        if kind in _MODEL_OF_KIND:
            return _MODEL_OF_KIND[kind]
        hint = did_you_mean(closest(kind, _MODEL_OF_KIND))
        message = f"kind {quoted(kind)} is not one of {', '.join(_MODEL_OF_KIND)}.{hint}"
        raise BadInputError(document.problem(("kind",), message))
    if _is_meant_for_sublet(version, kind):
        message = f'{_title(document)}: apiVersion should be "{API_VERSION}", not {quoted(version)}.'
        raise BadInputError(document.problem(("apiVersion",), message))
    return None


def _is_meant_for_sublet(version: str, kind: str) -> bool:
    group = version.partition("/")[0].lower()
    if group.startswith("sublet") or closest(group, [_GROUP], likeness=0.8):
        return True
    # Other projects have Tenants and Pools too, but always in a group that is a domain name.
    return "." not in group and closest(kind, _MODEL_OF_KIND, likeness=0.8) is not None


def _title(document: YamlDocument) -> str:
    match document.value:
        case {"kind": kind, "metadata": {"name": str(name)}} if name:
            return f"{quoted(kind)[1:-1]} {quoted(name)[1:-1]}"
    return quoted(document.value["kind"])[1:-1]
