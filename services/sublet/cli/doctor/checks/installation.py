"""Checks Sublet's own Deployments and pods."""

from collections.abc import Iterator

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.read.objects import condition
from sublet.adapters.display.text import counted
from sublet.cli.doctor.checks.references import missing_references
from sublet.cli.doctor.findings import Finding, sentence, some_of
from sublet.cli.doctor.snapshot import ALL_SERVICES, ClusterSnapshot, Component
from sublet.controllers.framework.constraints import selects

_SUBLET = "Sublet"


def check_installation(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    if "Deployment" not in snapshot.lists:
        return
    if not (components := snapshot.components):
        message = "None of the cluster's Deployments runs Sublet, so its permissions were not checked."
        fix = "Install the chart, unless `sublet run` runs outside the cluster."
        yield Finding("warning", "NotInstalled", _SUBLET, message, fix)
        return
    active = [each for each in components if not each.is_dry_run]
    if not active:
        message = "It is installed as a dry run, so it starts and removes no worker."
        yield Finding("warning", "DryRun", _SUBLET, message, "Set the chart's dryRun to false when ready.")
    actuators = [f"{each.namespace}/{each.name}" for each in active if "actuator" in each.services]
    if len(actuators) > 1:
        message = f"It is installed more than once, by the Deployments {some_of(actuators)}."
        fix = "Uninstall all but one. Grids and Tenants are cluster-wide, so each acts on all of them."
        yield Finding("error", "SeveralInstallations", _SUBLET, message, fix)
    # Headroom and balance need no gateway, and a dry run needs no webhook.
    uses_kafka = all(each.uses_kafka for each in components)
    has_queue = any(tenant.spec.queue == "sublet" for tenant in snapshot.policy.tenants)
    optional = {*(() if uses_kafka or has_queue else ["gateway"]), *(() if active else ["webhook"])}
    if absent := ALL_SERVICES.difference(optional, *(each.services for each in components)):
        message = f"No Deployment runs these services: {', '.join(sorted(absent))}."
        fix = "Run `helm upgrade` to restore them."
        if "gateway" in absent and not uses_kafka:
            fix = "Set the chart's bus to kafka, or for a trial its gateway.inProcess."
        yield Finding("error", "ServiceMissing", _SUBLET, message, fix)
    for gateway in (each for each in active if "gateway" in each.services):
        yield from _exposure(gateway)
    if snapshot.policy.tenants and not all(each.uses_kafka for each in active):
        message = "It has tenants but no Kafka, so it reads no events, and forgets all tasks at a restart."
        yield Finding("warning", "NoKafka", _SUBLET, message, "Set the chart's bus and kafka.servers.")
    if lone := [each.name for each in active if uses_kafka and each.deployment["spec"]["replicas"] == 1]:
        message = f"There is only one replica of {some_of(lone)}, and reclaims stop while it is down."
        yield Finding("warning", "NoStandby", _SUBLET, message, "Set the chart's replicas to 2 or more.")
    for component in components:
        yield from missing_references(component.subject, component.namespace, component.pod_spec, snapshot)
        yield from _readiness(component, snapshot)


def _exposure(gateway: Component) -> Iterator[Finding]:
    if "actuator" in gateway.services:
        message = "Its gateway serves HTTP with the actuator's rights to change pods, Deployments and nodes."
        fix = "Run `helm upgrade` with bus: kafka, which gives the gateway an account of its own."
        yield Finding("warning", "GatewaySharesAccount", gateway.subject, message, fix)
    if gateway.setting("SUBLET_ALLOW_PLAIN_HTTP") or not gateway.setting("SUBLET_TLS_CERT"):
        message = "Its gateway takes plain HTTP, over which a caller's token travels in the clear."
        fix = "Give every caller an https:// URL, and run `helm upgrade` without gateway.allowPlainHttp."
        yield Finding("warning", "PlainHttp", gateway.subject, message, fix)


def _readiness(component: Component, snapshot: ClusterSnapshot) -> Iterator[Finding]:
    spec = component.deployment["spec"]
    status = component.deployment.get("status", {})
    wanted = spec["replicas"]
    ready = status.get("readyReplicas", 0)
    if not wanted:
        fix = f"Run `kubectl scale -n {component.namespace} deployment {component.name} --replicas=2`."
        yield Finding("error", "ScaledToZero", component.subject, "It is scaled to zero.", fix)
        return
    pods = [
        pod
        for pod in snapshot.own_pods
        if pod["metadata"]["namespace"] == component.namespace
        and selects(spec["selector"].get("matchLabels", {}), pod["metadata"]["labels"])
    ]
    # A rollout that is stuck leaves all the old pods Ready, so a new pod's trouble counts by itself.
    pod_cause = next(filter(None, map(_why_not_running, pods)), None)
    cause = condition(status, "ReplicaFailure").get("message") or pod_cause
    if ready < wanted or cause:
        message = f"It wants {counted(wanted, 'pod')}, and has {ready} Ready."
        fix = (
            f"Read `kubectl logs -n {component.namespace} deployment/{component.name}` and its pods' Events, "
            "and correct the chart's values."
        )
        message += f" Kubernetes says: {sentence(cause)}" if cause else ""
        yield Finding("warning" if ready else "error", "NotReady", component.subject, message, fix)


def _why_not_running(pod: Json) -> str | None:
    """Why a pod does not run, in the words of the scheduler, the kubelet or the pod's last log line."""
    status = pod.get("status", {})
    if (scheduled := condition(status, "PodScheduled")).get("status") == "False":
        return scheduled.get("message")
    for container in status.get("containerStatuses", ()):
        if (waiting := container["state"].get("waiting", {})).get("message"):
            ended = container.get("lastState", {}).get("terminated", {})
            last_line = ended.get("message", "").strip().rpartition("\n")[2] or ended.get("reason")
            return f"{waiting.get('reason')}: {last_line or waiting['message']}"
    return None
