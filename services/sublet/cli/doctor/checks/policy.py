"""Checks the Grids, Tenants, Pools and Headrooms: their validity, and the conditions that Sublet wrote."""

from collections.abc import Iterator

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.http.paths import POLICY_KINDS
from sublet.adapters.cluster.kubernetes.read.objects import condition, read_resource
from sublet.adapters.cluster.kubernetes.watch.reflector import key_of
from sublet.api.policy import Policy
from sublet.cli.doctor.checks.sources import SOURCE_FIXES
from sublet.cli.doctor.findings import Finding, sentence, some_of
from sublet.cli.doctor.snapshot import ClusterSnapshot, subject_of
from sublet.controllers.framework.messages.observer import object_key
from sublet.controllers.framework.store import MemoryStore
from sublet.controllers.observer.policy.validator import PolicyValidator

_ORDINARY = {
    "Reclaiming",
    "ScalingUp",
    "AwaitingShare",
    "ShareReached",
    "BorrowLimit",
    "MaxReplicas",
    "QueueLimit",
    "Moving",
    "Booting",
}
"""The reasons for which a condition is false while Sublet works as the policy says."""
_CHECKED_ELSEWHERE = {"Paused", "Released", "NoTarget"}
_REPORTED_ELSEWHERE = {"Accepted", "PodsHealthy"}
"""A pod's failure is also in its Pool's `Satisfied` condition."""


def validate_policy(objects: list[Json], time: float) -> tuple[Policy, dict[str, str]]:
    """Return the valid policy, and the error of each invalid object by `object_key`.

    The objects that Sublet has accepted are validated first, so that in a conflict the same one is blamed.
    """
    validator = PolicyValidator(MemoryStore())
    for batch in ([each for each in objects if _acceptance(each).get("status") == "True"], objects):
        validator.observe({_key(each): read_resource(each) for each in batch}, full=True)
        policy, results = validator.validate(time)
    return policy, {key: result.fault for key, result in results.items() if result.fault}


def check_validity(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    objects = snapshot.policy_objects
    _, faults = validate_policy(objects, snapshot.time)
    # Sublet keeps the last good version of a refused object, which others may still rely on.
    may_rely_on_older = any(_acceptance(each).get("status") == "False" for each in objects)
    for each in objects:
        acceptance = _acceptance(each)
        fault = faults.get(_key(each))
        if acceptance.get("status") == "False":
            fault = acceptance["message"]
        elif acceptance and may_rely_on_older:
            continue
        if fault:
            fix = "Correct that field and apply it again. `sublet validate` checks files beforehand."
            yield Finding("error", "Invalid", _subject(each), sentence(fault), fix)


def check_conditions(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    objects = snapshot.policy_objects
    if unseen := [_subject(each) for each in objects if not _acceptance(each)]:
        message = f"It has written no status for the latest version of {some_of(unseen)}."
        fix = "If this lasts, Sublet is down or cannot reach Kafka or Kubernetes. Its log says which."
        yield Finding("warning", "NoStatus", "Sublet", message, fix)
    for each in filter(_acceptance, objects):
        for found in each["status"]["conditions"]:
            is_expected = found["reason"] in _ORDINARY | _CHECKED_ELSEWHERE
            is_expected |= found["type"] == "DemandKnown" and found["reason"] in SOURCE_FIXES
            if found["status"] == "False" and not (is_expected or found["type"] in _REPORTED_ELSEWHERE):
                message = f"{found['type']} is False ({found['reason']}): {sentence(found['message'])}"
                yield Finding("warning", "ConditionFalse", _subject(each), message, _fix_for(found, each))


def check_use(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    """Finds what is valid, but keeps a tenant from having workers."""
    policy = snapshot.policy
    if snapshot.lists.keys() >= set(POLICY_KINDS) and not snapshot.policy_objects:
        message = "The cluster has no Grid, Tenant, Pool or Headroom, so Sublet does nothing."
        fix = "Apply a policy. If Sublet reads its policy from a file, name that with --policy."
        yield Finding("warning", "NoPolicy", "Sublet", message, fix)
    for grid in policy.grids:
        if grid.spec.paused:
            message = "It is paused, so no worker starts and no tenant can reclaim its reservation."
            yield Finding("warning", "Paused", f"Grid {grid.name}", message, "Set spec.paused to false.")
    for pool in policy.pools:
        if pool.spec.paused:
            message = "It is paused, so it gets no new workers."
            yield Finding("warning", "Paused", subject_of(pool), message, "Set spec.paused to false.")
    named = {each.get("spec", {}).get("tenant") for each in snapshot.all("Pool")}
    for tenant, pools in policy.pools_of.items():
        if not pools and tenant not in named and tenant not in policy.children_of:
            message = "It has no Pool, so its tasks get no workers."
            fix = f"Create a Pool whose spec.tenant is {tenant}."
            yield Finding("warning", "NoPool", f"Tenant {tenant}", message, fix)


def _acceptance(item: Json) -> Json:
    """Its `Accepted` condition, if that is about its latest version."""
    accepted = condition(item.get("status", {}), "Accepted")
    return accepted if accepted.get("observedGeneration") == item["metadata"]["generation"] else {}


def _key(item: Json) -> str:
    return object_key(item["kind"], item["metadata"].get("namespace", ""), item["metadata"]["name"])


def _subject(item: Json) -> str:
    return f"{item['kind']} {key_of(item)}"


def _fix_for(found: Json, item: Json) -> str:
    if found["type"] == "DemandKnown" and item.get("spec", {}).get("sourcesReadBy") == "bridge":
        return "Check that `sublet bridge --pools` runs with this Pool and Sublet's Kafka, and read its log."
    metadata = item["metadata"]
    scope = f" -n {metadata['namespace']}" if "namespace" in metadata else ""
    command = f"kubectl describe{scope} {item['kind'].lower()} {metadata['name']}"
    return f"Fix what the message names, and the condition clears by itself. `{command}` has the Events."
