"""Checks each Pool with a selector: that its pods are gated, by Sublet alone, and that they can count."""

from collections.abc import Iterator

from sublet.adapters.cluster.kubernetes.names import GATE, RELEASED, SYSTEM_NAMESPACES
from sublet.adapters.cluster.kubernetes.namespaces.marks import read_mark
from sublet.adapters.display.text import counted
from sublet.api.policy import Pool
from sublet.api.policy.shadowing import shadowed_pools
from sublet.cli.doctor.findings import Finding, some_of
from sublet.cli.doctor.snapshot import OWN_LABEL, ClusterSnapshot, subject_of


def check_own_pods(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    for pool, message in shadowed_pools(snapshot.policy):
        yield Finding("warning", "SelectsNothing", subject_of(pool), message, "Correct the selectors.")
    for pools in snapshot.policy.selector_pools_in.values():
        for pool in pools:
            yield from _gating(pool, snapshot)
            yield from _kueue(pool, snapshot)
            yield from _pods(pool, snapshot)


def _gating(pool: Pool, snapshot: ClusterSnapshot) -> Iterator[Finding]:
    if "Namespace" not in snapshot.lists:
        return
    subject, name = subject_of(pool), pool.metadata.namespace
    namespace = next((each for each in snapshot.all("Namespace") if each["metadata"]["name"] == name), None)
    if namespace is None or name in SYSTEM_NAMESPACES:
        message = f"{name} is a system namespace." if namespace else f"There is no namespace {name}."
        fix = "Set the Pool's metadata.namespace to the namespace of its pods."
        yield Finding("error", "NamespaceUnusable", subject, message, fix)
        return
    mark = read_mark(namespace)
    if mark.released:
        message = f"The namespace {name} has been released, so its new pods start without waiting for room."
        fix = f"Delete the Pool, or gate them again with `kubectl label namespace {name} {RELEASED}-`."
        yield Finding("warning", "Released", subject, message, fix)
    elif not (mark.gates and pool.name in (each.name for each in mark.selection.pools)):
        # A policy file may be one that is not in force yet.
        if not snapshot.policy_is_file:
            message = f"Sublet has not marked the namespace {name}, so its new pods do not get the gate."
            fix = "Sublet sees to that while it runs and reaches Kafka. If this lasts, its log says why."
            yield Finding("warning", "GateMissing", subject, message, fix)
    elif pool.key in snapshot.ungated_trials:
        message = f"A new pod of it does not get the gate {GATE}, and would start without waiting for room."
        fix = (
            "Run Sublet's webhook, let the API server through to its port 8472, and list the namespace in "
            "the chart's rbac.workerNamespaces if that is set. Or put the gate in each pod template."
        )
        yield Finding("warning", "PodsNotGated", subject, message, fix)


def _kueue(pool: Pool, snapshot: ClusterSnapshot) -> Iterator[Finding]:
    namespace = pool.metadata.namespace
    if queues := [each["metadata"]["name"] for each in snapshot.all("LocalQueue", namespace)]:
        which = "every Job there" if "default" in queues else "the Jobs that name them"
        message = (
            f"Kueue has LocalQueues in {namespace} ({some_of(queues)}), and so manages {which}. Their pods "
            "wait for two quotas that know nothing of each other, and either system can evict them."
        )
        fix = "Delete the LocalQueues once their Jobs have ended, or keep Kueue's pods out of the selector."
        yield Finding("warning", "KueueManagesNamespace", subject_of(pool), message, fix)


def _pods(pool: Pool, snapshot: ClusterSnapshot) -> Iterator[Finding]:
    subject, pods = subject_of(pool), snapshot.selected.get(pool.key, [])
    is_home = any(each.namespace == pool.metadata.namespace for each in snapshot.components)
    if is_home and any(pod.profile and OWN_LABEL in pod.profile.labels.items() for pod in pods):
        message = "It selects Sublet's own pods, which a reclaim could then evict."
        fix = "Move the Pool and its pods to another namespace, or narrow its selector."
        yield Finding("error", "SelectsSublet", subject, message, fix)
    if free := [pod.name for pod in pods if not any(n for key, n in pod.requests.items() if key != "pods")]:
        message = (
            f"It has {counted(len(free), 'pod')} with no requests ({some_of(free)}), "
            "which no reservation or capacity limits."
        )
        fix = "Set resources.requests in their templates, or give the namespace a LimitRange with defaults."
        yield Finding("warning", "NoRequests", subject, message, fix)
