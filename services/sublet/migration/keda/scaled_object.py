"""Turns one ScaledObject into a Pool. Where the two differ, the Pool errs toward more workers."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from sublet.api.policy import API_VERSION, Pool
from sublet.api.units import format_duration
from sublet.api.validation import dotted, field_errors
from sublet.migration.keda.cron import windows_of
from sublet.migration.keda.secrets import Pieces, SecretPlan, plan_secret
from sublet.migration.keda.settings import Surroundings, TriggerSettings
from sublet.migration.keda.triggers import CONVERTERS
from sublet.migration.manifest import Fields, Manifest, Manifests, NotConvertibleError, Remark, fields_of

_HPA_INTERVAL_S = 15
_PAUSED = "autoscaling.keda.sh/paused"
_SET_BY_THE_CLUSTER = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
    "finalizers",
)
_SET_BY_TOOLS = ("kubectl.kubernetes.io/last-applied-configuration", "scaledobject.keda.sh/name")


@dataclass
class _Triggers:
    sources: list[tuple[dict[str, Any], dict[str, Pieces]]] = field(default_factory=list)
    """Each source, with the keys of its Secret."""
    targets: list[int] = field(default_factory=list)
    windows: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class ImportedPool:
    origin: Manifest
    document: dict[str, Any]
    secrets: list[SecretPlan]
    remarks: list[Remark]
    used: set[Manifest]
    """The other objects from which it took something."""


def pool_of(manifest: Manifest, manifests: Manifests, name: str, tenant: str) -> ImportedPool:
    """Raises `NotConvertibleError` unless the Pool would see all the demand that KEDA sees."""
    root = fields_of(manifest, [])
    root.skip("apiVersion", "kind", "status")
    metadata, spec = root.part("metadata"), root.part("spec")
    metadata.object_name("name")
    namespace = metadata.object_name("namespace", manifest.namespace)
    target = spec.part("scaleTargetRef")
    deployment = _deployment(target)
    surroundings = Surroundings(manifests, namespace, deployment, target.text("envSourceContainerName"))
    _advanced(spec.part("advanced"))
    triggers = _triggers(spec, surroundings)

    pool: dict[str, Any] = {"tenant": tenant, "targetRef": {"name": deployment}}
    pool |= _bounds(spec, metadata.part("annotations"), triggers.windows)
    pool["idleAfter"] = format_duration(spec.count("cooldownPeriod", 300))
    spec.remark_if_set("initialCooldownPeriod", "Sublet has only idleAfter. Raise that if you need longer.")
    interval = _interval(spec)
    secrets = []
    for number, (source, keys) in enumerate(triggers.sources, 1):
        if keys:
            secrets.append(plan_secret(namespace, f"{name}-source-{number}", keys))
            source["secretRef"] = {"name": secrets[-1].name}
        pool.setdefault("sources", []).append(source | interval)
    if triggers.targets:
        pool["tasksPerWorker"] = min(triggers.targets)
    pool |= _fallback(spec.part("fallback"), pool["maxReplicas"])
    _remark_on_metadata(metadata)

    names = {"name": name, "namespace": namespace}
    document = {"apiVersion": API_VERSION, "kind": "Pool", "metadata": names, "spec": pool}
    _check(root, document)
    root.remark_on_the_rest()
    return ImportedPool(manifest, document, secrets, root.remarks, surroundings.used)


def _deployment(target: Fields) -> str:
    kind = target.text("apiVersion", "apps/v1"), target.text("kind", "Deployment")
    if kind != ("apps/v1", "Deployment"):
        advice = "Sublet scales only Deployments, not StatefulSets or custom resources. Keep KEDA for this."
        raise target.refusal("kind", advice)
    return target.object_name("name")


def _advanced(advanced: Fields) -> None:
    if advanced.has("scalingModifiers"):
        advice = "Sublet only adds its sources up. Write the formula as one query, and import again."
        raise advanced.refusal("scalingModifiers", advice)
    if advanced.flag("restoreToOriginalReplicaCount"):
        advice = "Unset this before you delete the ScaledObject, or KEDA resets the Deployment's replicas."
        advanced.remark("restoreToOriginalReplicaCount", advice)
    hpa = advanced.part("horizontalPodAutoscalerConfig")
    hpa.remark_if_set("name", "Sublet uses no HPA. Change any dashboard or alert that names it.")
    advice = "Sublet scales in one step, and keeps an idle worker for idleAfter. Raise that to shrink later."
    hpa.remark_if_set("behavior", advice)


def _triggers(spec: Fields, surroundings: Surroundings) -> _Triggers:
    found = _Triggers()
    obstacles: list[Remark] = []
    if not spec.has("triggers"):
        raise spec.missing("triggers")
    for trigger in spec.parts("triggers"):
        try:
            _add_trigger(trigger, surroundings, found)
        except NotConvertibleError as error:
            obstacles += error.remarks
    if obstacles:
        raise NotConvertibleError(*obstacles)
    if len(found.sources) > 1:
        advice = "KEDA follows the largest trigger, while Sublet adds them up. Check tasksPerWorker."
        spec.remark("triggers", advice)
    if len(set(found.targets)) > 1:
        targets = ", ".join(map(str, found.targets))
        advice = (
            f"The targets differ ({targets}). A Pool has one, so tasksPerWorker is the smallest. Check it."
        )
        spec.remark("triggers", advice)
    if not found.sources:
        advice = (
            "With no source, nothing tells Sublet that the pods it takes over are idle, so it keeps them. "
            "Restart the Deployment once after the move."
        )
        spec.remark("triggers", advice)
    return found


def _add_trigger(trigger: Fields, surroundings: Surroundings, found: _Triggers) -> None:
    if (kind := trigger.required("type")) not in (*CONVERTERS, "cron"):
        advice = (
            f"Sublet has no source for {dotted((kind,))}. Keep KEDA, or use a prometheus trigger instead."
        )
        raise trigger.refusal("type", advice)
    if trigger.text("metricType", "AverageValue") != "AverageValue":
        advice = "Sublet divides the demand by a target, as AverageValue does. Use that, or keep KEDA."
        raise trigger.refusal("metricType", advice)
    trigger.remark_if_set("name", "A source has no name. Change any dashboard or alert that uses it.")
    if trigger.flag("useCachedMetrics"):
        trigger.remark("useCachedMetrics", "Sublet reads once in each interval. Set that on the source.")
    settings = TriggerSettings(trigger, surroundings)
    settings.metadata.remark_if_set("metricName", "Sublet publishes no such metric. There is nothing to do.")
    if kind == "cron":
        found.windows += windows_of(settings.metadata)
    else:
        source, target = CONVERTERS[kind](settings)
        found.targets.append(target)
        if (source, settings.secret_keys) in found.sources:
            trigger.remark(None, "An earlier trigger reads the same queue, so this one adds no source.")
        else:
            found.sources.append((source, settings.secret_keys))
    settings.finish()


def _bounds(spec: Fields, annotations: Fields, windows: list[dict[str, Any]]) -> dict[str, Any]:
    least, most = spec.count("minReplicaCount", 0), spec.count("maxReplicaCount", 100)
    if least > most:
        raise spec.refusal("minReplicaCount", "This is above maxReplicaCount.")
    advice = "Sublet has one minimum, which is minReplicaCount. Set minReplicas to 0 to let the pool empty."
    spec.remark_if_set("idleReplicaCount", advice)
    if annotations.flag(forced := "autoscaling.keda.sh/force-activation"):
        least = max(least, min(1, most))
        annotations.remark(forced, "This became a minReplicas of at least 1. Lower it when you are done.")
    is_paused = annotations.flag(_PAUSED)
    for one_way in (f"{_PAUSED}-scale-in", f"{_PAUSED}-scale-out"):
        if annotations.flag(one_way):
            is_paused = True
            annotations.remark(one_way, "Sublet pauses both directions. Remove the Pool's paused to resume.")
    if annotations.has(pinned := f"{_PAUSED}-replicas"):
        advice = "This became both minReplicas and maxReplicas. To resume, import again without it."
        annotations.remark(pinned, advice)
        least = most = annotations.count(pinned)
        is_paused = False
    # Sublet takes the first open window, and KEDA the highest. Neither may go beyond the pool's bounds.
    schedule = [
        window | {"minReplicas": max(least, min(window["minReplicas"], most))}
        for window in sorted(windows, key=lambda window: -window["minReplicas"])
    ]
    _remark_on_names(annotations)
    optional = {"schedule": schedule, "paused": is_paused}
    return {"minReplicas": least, "maxReplicas": most} | {key: each for key, each in optional.items() if each}


def _interval(spec: Fields) -> dict[str, str]:
    if not spec.has("pollingInterval"):
        return {}
    seconds = max(1, min(spec.count("pollingInterval"), _HPA_INTERVAL_S))
    advice = (
        f"Each source is read every {seconds} s, which is as often as KEDA or its HPA did. "
        "Remove the sources' interval to react sooner."
    )
    spec.remark("pollingInterval", advice)
    return {"interval": format_duration(seconds)}


def _fallback(fallback: Fields, most: int) -> dict[str, int]:
    if not list(fallback):
        return {}
    fallback.skip("failureThreshold", "replicas")
    advice = "Sublet counts no failures, and never shrinks a pool that it cannot read."
    if fallback.text("behavior", "static") in ("static", "currentReplicasIfHigher"):
        fallback.remark(None, f"{advice} Check that fallbackReplicas suits you as a floor.")
        return {"fallbackReplicas": min(fallback.count("replicas"), most)}
    fallback.remark(None, f"{advice} The pool keeps its size, unless you set fallbackReplicas.")
    return {}


def _remark_on_metadata(metadata: Fields) -> None:
    metadata.skip(*_SET_BY_THE_CLUSTER)
    advice = "An operator owns this object, and may create it again. Turn that off before you delete it."
    metadata.remark_if_set("ownerReferences", advice)
    _remark_on_names(metadata.part("labels"))


def _remark_on_names(labels: Fields) -> None:
    labels.skip(*_SET_BY_TOOLS)
    if names := labels.unread():
        listed = ", ".join(dotted((name,)) for name in names)
        labels.remark(None, f"These are not copied: {listed}. Add those that your tools need to the Pool.")
    labels.skip(*names)


def _check(root: Fields, document: dict[str, Any]) -> None:
    try:
        Pool.model_validate(document)
    except ValidationError as error:
        reasons = " ".join(message for _, message in field_errors(error, Pool, document))
        raise root.refusal(None, f"Its Pool would be refused: {reasons}") from None
