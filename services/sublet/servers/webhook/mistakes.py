"""The warnings that kubectl shows for a pod or a workload whose labels or annotations will not work."""

from collections.abc import Iterator
from difflib import get_close_matches

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.names import GANG_SIZE, PREEMPTIBLE
from sublet.adapters.cluster.kubernetes.read.own_pods import read_wishes
from sublet.controllers.framework.cluster.objects import GANG
from sublet.servers.webhook.indexed_jobs import asks_for_gang

_PREFIX = "sublet.dev/"
_READ_FROM = {PREEMPTIBLE: "annotation", GANG_SIZE: "annotation", GANG: "label"}


def mistakes_in(item: Json) -> list[str]:
    """Takes a pod, a CronJob, or any workload that has `spec.template`."""
    workload = item["spec"].get("jobTemplate", item)
    pod = workload["spec"].get("template", item).get("metadata", {})
    labels, annotations = pod.get("labels", {}), pod.get("annotations", {})
    found = [
        *read_wishes(pod, {}).mistakes,
        *_misnamed(labels, "label"),
        *_misnamed(annotations, "annotation"),
    ]
    is_indexed = workload["spec"].get("completionMode") == "Indexed"
    asks = "template" in workload["spec"] and asks_for_gang(workload.get("metadata", {}))
    if not is_indexed and (asks or GANG in labels) and not (GANG in labels and GANG_SIZE in annotations):
        found.append(f"Unless a Job is Indexed, a gang's pods need both the label {GANG} and {GANG_SIZE}.")
    elif GANG_SIZE in annotations and not (asks or GANG in labels):
        found.append(f"The annotation {GANG_SIZE} does nothing without the label {GANG}.")
    return found


def _misnamed(present: Json, part: str) -> Iterator[str]:
    known = [name.removeprefix(_PREFIX) for name in _READ_FROM]
    for name in filter(lambda name: name.startswith(_PREFIX), present):
        for close in get_close_matches(name.removeprefix(_PREFIX), known, n=1, cutoff=0.8):
            if (meant := _PREFIX + close) != name or _READ_FROM[meant] != part:
                yield f"Sublet ignores the {part} {name}. Did you mean the {_READ_FROM[meant]} {meant}?"
