"""Checks that the volume claims, Secrets and ConfigMaps which a pod's spec names can be used."""

from collections import defaultdict
from collections.abc import Iterator

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.api.validation import closest, did_you_mean
from sublet.cli.doctor.findings import Finding
from sublet.cli.doctor.snapshot import ClusterSnapshot, Reference

CLAIM = "PersistentVolumeClaim"

_KIND_UNDER = {
    "secret": "Secret",
    "secretRef": "Secret",
    "secretKeyRef": "Secret",
    "configMap": "ConfigMap",
    "configMapRef": "ConfigMap",
    "configMapKeyRef": "ConfigMap",
    "persistentVolumeClaim": CLAIM,
}
"""The fields of a volume, a projected source, an `envFrom` or a `valueFrom` that name another object."""


def required_by(namespace: str, spec: Json) -> dict[Reference, set[str]]:
    """The objects without which the pod cannot start, each with the keys that it needs of them."""
    containers = [*spec["containers"], *spec.get("initContainers", ())]
    volumes = spec.get("volumes", [])
    sources = [
        *volumes,
        *(source for volume in volumes for source in volume.get("projected", {}).get("sources") or ()),
        *(source for container in containers for source in container.get("envFrom", ())),
        *(each.get("valueFrom", {}) for container in containers for each in container.get("env", ())),
    ]
    required: dict[Reference, set[str]] = defaultdict(set)
    for source in sources:
        for field, kind in _KIND_UNDER.items():
            if (named := source.get(field)) and not named.get("optional"):
                name = named.get("name") or named.get("secretName") or named.get("claimName", "")
                keys = {each["key"] for each in (named, *named.get("items", ())) if "key" in each}
                required[Reference(kind, namespace, name)] |= keys
    return required


def pull_secrets_of(namespace: str, spec: Json) -> list[Reference]:
    names = (each.get("name") for each in spec.get("imagePullSecrets", ()))
    return [Reference("Secret", namespace, name) for name in names if name]


def missing_references(
    subject: str, namespace: str, spec: Json, snapshot: ClusterSnapshot
) -> Iterator[Finding]:
    for reference, keys in required_by(namespace, spec).items():
        if reference not in snapshot.referenced:
            continue
        what = f"{reference.kind} {namespace}/{reference.name}"
        if (found := snapshot.referenced[reference]) is None:
            message = f"Its pods cannot start, because there is no {what}."
            fix = "Create it in that namespace, or correct the name in the pod template."
            yield Finding("error", "ReferenceMissing", subject, message, fix)
        elif reference.kind == CLAIM:
            if fault := _claim_fault(found, snapshot):
                fix = f"`kubectl describe -n {namespace} pvc {reference.name}` says what it waits for."
                message = f"Its pods cannot start: {what} {fault}."
                yield Finding("error", "ClaimUnusable", subject, message, fix)
        else:
            for key in sorted(keys.difference(found["keys"])):
                guess = did_you_mean(closest(key, found["keys"]))
                message = f'Its pods cannot start, because {what} has no key "{key}".{guess}'
                fix = "Add the key, or correct its name in the pod template."
                yield Finding("error", "KeyMissing", subject, message, fix)
    for reference in pull_secrets_of(namespace, spec):
        if snapshot.referenced.get(reference, {}) is None:
            message = f"There is no Secret {namespace}/{reference.name}, so a private image cannot be pulled."
            fix = "Create it in that namespace, or correct imagePullSecrets."
            yield Finding("warning", "PullSecretMissing", subject, message, fix)


def _claim_fault(claim: Json, snapshot: ClusterSnapshot) -> str | None:
    phase = claim.get("status", {}).get("phase")
    if "deletionTimestamp" in claim["metadata"]:
        return "is being deleted"
    if phase == "Lost":
        return "has lost its volume"
    if phase == "Bound" or "StorageClass" not in snapshot.lists:
        return None
    classes = {each["metadata"]["name"]: each for each in snapshot.all("StorageClass")}
    if (name := claim["spec"].get("storageClassName")) and name not in classes:
        return f"is not bound, and there is no StorageClass {name}"
    return None if name and classes[name]["volumeBindingMode"] == "WaitForFirstConsumer" else "is not bound"
