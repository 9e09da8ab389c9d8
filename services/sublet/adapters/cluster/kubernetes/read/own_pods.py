"""Reads what a tenant's own pod asks of Sublet. Users type these annotations, so any value can occur."""

from datetime import datetime
from typing import NamedTuple

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.names import DEADLINE, GANG_SIZE, PREEMPTIBLE, UNTRACKED

LARGEST_GANG = 100_000
_LONGEST_QUOTE = 40

_JOB = "batch/v1", "Job"
_REPLACE_THEIR_PODS = {
    _JOB,
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
    ("v1", "ReplicationController"),
}
_NOTEBOOK_LABELS = ("notebook-name", "notebooks.kubeflow.org/workspace-name")
"""Kubeflow runs a notebook as a StatefulSet, whose new pod would have lost the kernel's memory."""


class Wishes(NamedTuple):
    preemptible: bool
    gang_size: int | None
    mistakes: tuple[str, ...]


def read_wishes(metadata: Json, controller: Json) -> Wishes:
    annotations, mistakes = metadata.get("annotations", {}), []
    if (said := annotations.get(PREEMPTIBLE)) is None:
        # A Job may have released a pod that is being evicted.
        owner = _JOB if UNTRACKED in annotations else (controller.get("apiVersion"), controller.get("kind"))
        preemptible = _is_made_again(metadata.get("labels", {}), owner)
    else:
        preemptible = said.strip().lower() == "true"
        if not preemptible and said.strip().lower() != "false":
            mistakes.append(_mistake(PREEMPTIBLE, said, '"true" or "false"', 'It counts as "false".'))
    gang_size = None
    if (said := annotations.get(GANG_SIZE)) is not None and (gang_size := _read_size(said)) is None:
        mistakes.append(_mistake(GANG_SIZE, said, f"a number from 1 to {LARGEST_GANG}", "It is ignored."))
    return Wishes(preemptible, gang_size, tuple(mistakes))


def read_deadline(annotations: Json) -> float | None:
    if DEADLINE not in annotations:
        return None
    try:
        return datetime.fromisoformat(annotations[DEADLINE]).timestamp()
    except (ValueError, OverflowError):
        return None


def _is_made_again(labels: Json, owner: object) -> bool:
    # A Spark driver replaces its executors, whether or not it is their owner.
    if (role := labels.get("spark-role")) in ("driver", "executor"):
        return bool(role == "executor")
    is_notebook = any(label in labels for label in _NOTEBOOK_LABELS)
    return not is_notebook and owner in _REPLACE_THEIR_PODS


def _read_size(said: str) -> int | None:
    digits = said.strip()
    is_number = digits.isdecimal() and len(digits) <= len(str(LARGEST_GANG))
    return int(digits) if is_number and 1 <= int(digits) <= LARGEST_GANG else None


def _mistake(annotation: str, said: str, expected: str, effect: str) -> str:
    return f'The annotation {annotation} must be {expected}, but is "{said[:_LONGEST_QUOTE]}". {effect}'
