"""The call that admits a gated pod to a seat, for every kind of workload whose pods are gated."""

from sublet.controllers.framework.cache import Cache, tolerations_for
from sublet.controllers.framework.cluster import Admit
from sublet.controllers.framework.messages.observer import WorkerPod


def admission_of(cache: Cache, worker_pod: WorkerPod, seat_key: str) -> Admit:
    pod, seat = worker_pod.pod, cache.seats[seat_key]
    return Admit(
        namespace=pod.namespace,
        name=pod.name,
        uid=pod.uid,
        seat=seat_key,
        node=seat.pinned_to,
        node_selector=cache.selector_of(seat),
        traceparent=seat.cause.traceparent,
        tolerations=tolerations_for(seat_key, seat),
        nowhere_else=cache.pins(seat_key, seat),
        plain_version=pod.plain_version,
        prefers_node=worker_pod.own is not None and not worker_pod.own.preemptible,
    )
