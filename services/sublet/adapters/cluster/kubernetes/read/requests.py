"""Computes a pod's resource requests as kube-scheduler does."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.api.units import parse_quantity
from sublet.controllers.framework.resources import ONE, UNLIMITED, Resources, thousandths


def pod_requests(spec: Json, status: Json | None = None) -> Resources:
    """Takes the spec of a pod or of a template. A container's limit stands in for a missing request."""
    containers = _sum_of_containers(spec, _asked)
    if status and (granted := _granted(status)):
        # During a resize a pod holds the larger of its old and new sizes, unless the new one can never fit.
        held = _sum_of_containers(spec, lambda each: granted.get(each["name"]) or _asked(each))
        containers = held if _resize_is_infeasible(status) else containers | held
    whole = spec.get("resources") or {}
    total = read_amounts(whole.get("limits")) | dict(containers) | read_amounts(whole.get("requests"))
    return dict(Counter(total) + Counter(read_amounts(spec.get("overhead"))), pods=ONE)


def _asked(container: Json) -> Counter[str]:
    own = container.get("resources") or {}
    return Counter(read_amounts(own.get("limits")) | read_amounts(own.get("requests")))


def _granted(status: Json) -> dict[str, Counter[str]]:
    """Return, by container, the resources that the kubelet has allocated or applied."""
    return {
        each["name"]: Counter(read_amounts(applied)) | Counter(read_amounts(each.get("allocatedResources")))
        for each in (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
        if (applied := (each.get("resources") or {}).get("requests")) or each.get("allocatedResources")
    }


def _resize_is_infeasible(status: Json) -> bool:
    """Before Kubernetes 1.33, the field `resize` reported this, and not a condition."""
    return status.get("resize") == "Infeasible" or any(
        each["type"] == "PodResizePending" and each.get("reason") == "Infeasible"
        for each in status.get("conditions") or ()
    )


def _sum_of_containers(spec: Json, of: Callable[[Json], Counter[str]]) -> Counter[str]:
    sidecars: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            sidecars += of(container)
        else:
            starting |= sidecars + of(container)
    return sum(map(of, spec["containers"]), sidecars) | starting


def read_amounts(quantities: Mapping[str, str] | None) -> Resources:
    return {name: _amount(quantity) for name, quantity in (quantities or {}).items()}


@lru_cache(4096)
def _amount(quantity: str) -> int:
    try:
        return thousandths({"": parse_quantity(quantity)})[""]
    except ValueError:
        # Kubernetes has checked the format, so the value is too large. That must not stop the watch.
        return UNLIMITED
