"""What both sides of the cluster port do about quotas, budgets, volumes, topology rules and probes."""

import pytest

from loadtest.stack import manifests
from loadtest.stack.faulty_cluster import OVER_STORAGE_LIMIT
from sublet.adapters.cluster.kubernetes.read.constraints import REQUIRED
from sublet.adapters.cluster.kubernetes.read.objects import read_budget, read_deployment, read_pod
from sublet.adapters.cluster.kubernetes.read.requests import read_amounts
from sublet.controllers.framework.cluster import (
    BlockingBudget,
    CreateProbe,
    DeleteJob,
    Evict,
    RetryPods,
    Scale,
    VolumeClaim,
)
from sublet.controllers.framework.constraints import HOSTNAME, ZONE, Requirement
from tests.adapters.cluster.worlds import EmbeddedWorld

WORKERS = {"matchLabels": {"app": "worker"}}
MOUNTS_DATA = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


def spread(**more):
    constraint = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "topologyKey": ZONE}
    return {"topologySpreadConstraints": [constraint | {"labelSelector": WORKERS} | more]}


def affinity(kind, key=HOSTNAME):
    return {"affinity": {kind: {REQUIRED: [{"topologyKey": key, "labelSelector": WORKERS}]}}}


async def deployment(world, replicas, name="worker", **spec):
    """Like `World.deployment`, with the labels and dependencies that the simulated cluster is given apart."""
    if not isinstance(world, EmbeddedWorld):
        return await world.deployment(replicas, name, **spec)
    manifest = manifests.deployment(world.namespace, name, replicas, nodeSelector=world.selector, **spec)
    template = manifest["spec"]["template"]
    profile = read_pod(
        template | {"metadata": template["metadata"] | manifest["metadata"] | {"uid": ""}}
    ).profile
    with world.cluster.changing() as now:
        world.cluster.simulated.put_deployment(
            read_deployment(manifest), now, labels=profile.labels, dependencies=profile.dependencies
        )
    return await world.exactly(replicas, deployment=name)


def set_quota(world, cpu, *, exists=False):
    if isinstance(world, EmbeddedWorld):
        world.cluster.simulated.put_quota(world.namespace, read_amounts({"cpu": cpu}))
        return
    path = f"/api/v1/namespaces/{world.namespace}/resourcequotas/quota"
    spec = {"hard": {"requests.cpu": cpu}}
    if exists:
        world.request("PATCH", path, {"spec": spec})
    else:
        metadata = {"namespace": world.namespace, "name": "quota"}
        world.plane.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec})
    world.poll(lambda: world.request("GET", path)["status"].get("hard") == spec["hard"])


def lengthen_backoff(world):
    """Each refusal doubles the controller's backoff, to far beyond a test's patience."""
    for count in range(40):
        if isinstance(world, EmbeddedWorld):
            with world.cluster.changing() as now:
                world.cluster.simulated.put_deployment(world.deployments["worker"], now)
        else:
            [name] = world.replica_sets()
            patch = {"metadata": {"annotations": {"count": str(count)}}}
            world.request("PATCH", f"{world.apps}/replicasets/{name}", patch)


def add_claim(world, zone):
    """Bound to a volume in that zone, or with `None` to no volume."""
    if isinstance(world, EmbeddedWorld):
        claim = VolumeClaim(True, ((Requirement(ZONE, "In", (zone,)),),)) if zone else VolumeClaim()
        with world.cluster.changing() as now:
            world.cluster.simulated.put_claim(f"{world.namespace}/data", claim, now)
        return
    size, metadata = {"storage": "1Gi"}, {"namespace": world.namespace, "name": "data"}
    shared = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    if zone:
        terms = [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]
        spec = shared | {"capacity": size, "claimRef": metadata, "local": {"path": "/data"}}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        volume = {"metadata": {"name": world.namespace}, "spec": spec}
        world.plane.create({"apiVersion": "v1", "kind": "PersistentVolume"} | volume)
    claim = {"metadata": metadata, "spec": shared | {"resources": {"requests": size}}}
    world.plane.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim"} | claim)


async def settled(world, pod):
    """The pod's node, or the scheduler's words."""
    seen = await world.until(lambda: (now := world.pods[pod.name]) and (now.node or now.failure) and now)
    return seen.node or seen.failure.message


async def start(world, pod, node=None, **fields):
    assert await world.admit(pod, node, **fields) == "done"
    return await settled(world, pod)


async def test_a_quota_is_quoted_and_a_retry_creates_the_pods_once_it_is_raised(world):
    set_quota(world, "2")
    await world.deployment(2)
    await world.outcome(Scale(world.namespace, "worker", 3, 2))

    failure = await world.until(lambda: world.deployments["worker"].failure)

    assert failure.reason == "FailedCreate"
    assert failure.message.endswith(
        "is forbidden: exceeded quota: quota, "
        "requested: requests.cpu=1, used: requests.cpu=2, limited: requests.cpu=2"
    )
    lengthen_backoff(world)
    set_quota(world, "3", exists=True)
    assert await world.outcome(RetryPods(world.namespace, "worker")) == "done"
    await world.exactly(3, gated=True)
    await world.until(lambda: world.deployments["worker"].failure is None)
    assert await world.outcome(RetryPods(world.namespace, "nobody")) == "gone"


async def test_a_warning_says_why_a_job_has_no_pod(world):
    set_quota(world, "0")
    await world.template()
    await world.create_job()

    warning = await world.until(lambda: next(iter(world.warnings.values()), None))

    assert (warning.kind, warning.name, warning.failure.reason) == ("Job", "job", "FailedCreate")
    assert "exceeded quota: quota" in warning.failure.message


async def test_a_probe_has_one_gated_pod_of_its_templates_revision(world):
    await world.node()
    template = await world.template()
    probe = CreateProbe(world.namespace, "probe", "big")

    assert [await world.outcome(probe) for _ in range(2)] == ["done", "done"]

    [pod] = await world.exactly(1, gated=True)
    assert (pod.job, pod.template, pod.seat, pod.protects_node) == ("probe", "big", None, False)
    assert (pod.requests, pod.profile.constraints) == (template.requests, template.constraints)
    assert pod.revision == template.revision is not None
    assert await world.outcome(DeleteJob(world.namespace, "probe")) == "done"
    await world.until(lambda: not world.pods)


async def test_a_budget_that_allows_nothing_is_seen_and_can_be_overridden(world):
    await world.node()
    [pod] = await deployment(world, 1, ignores_sigterm=True)
    await start(world, pod)
    await world.exactly(1, ready=True)
    if isinstance(world, EmbeddedWorld):
        with world.cluster.changing():
            world.cluster.simulated.linger = lambda pod: 3600
            world.cluster.simulated.put_budget(
                read_budget(manifests.disruption_budget(world.namespace, "budget", "worker"))
            )
    else:
        world.protect_workers()
    budget = await world.until(lambda: world.budgets.get("budget"))
    assert budget == BlockingBudget(world.namespace, "budget", (Requirement("app", "In", ("worker",)),))
    assert await world.evict(pod) == "refused"

    overriding = Evict(pod.namespace, pod.name, pod.uid, 600, of_deployment=True, overrides_budget=True)
    assert await world.outcome(overriding) == "done"

    assert await world.until(lambda: world.pods[pod.name].killed_at)


async def test_a_worker_that_passes_its_storage_limit_frees_its_room_and_stays_until_it_is_evicted(world):
    node = await world.node(cpu=1)
    [pod] = await world.deployment(1)
    await world.admit(pod, node)
    await world.exactly(1, ready=True)
    if isinstance(world, EmbeddedWorld):
        with world.cluster.changing() as now:
            world.cluster.simulated.pass_storage_limit(f"{pod.namespace}/{pod.name}", now)
    else:
        status = {"phase": "Failed", "reason": "Evicted", "message": OVER_STORAGE_LIMIT.message}
        world.request("PATCH", f"{world.path_of(pod)}/status", {"status": status})

    [failed] = await world.exactly(1, passed_storage_limit=True, ended="failed", ready=False)
    [replacement] = await world.exactly(1, gated=True)

    assert failed.failure == OVER_STORAGE_LIMIT
    assert failed.killed_at is not None
    assert await start(world, replacement, node) == node
    assert await world.outcome(Evict(pod.namespace, pod.name, pod.uid, 0, of_deployment=True)) == "done"
    await world.until(lambda: pod.name not in world.pods)


async def test_a_pod_waits_for_its_claim_and_then_goes_where_the_volume_is(world):
    elsewhere = await world.node(labels={ZONE: "a"})
    beside = await world.node(labels={ZONE: "b"})
    first, second = await deployment(world, 2, **MOUNTS_DATA)
    assert first.profile.dependencies.claims == ("data",)
    assert (await start(world, first, elsewhere)).endswith('persistentvolumeclaim "data" not found.')

    add_claim(world, "b")

    claim = await world.until(lambda: (claim := world.claims.get("data")) and claim.bound and claim)
    assert claim.affinity == ((Requirement(ZONE, "In", ("b",)),),)
    assert await world.exactly(1, name=first.name, node=beside, failure=None)
    refusal = await start(world, second, elsewhere, nowhere_else=True)
    assert "1 node(s) didn't match PersistentVolume's node affinity" in refusal


async def test_a_claim_that_no_volume_fits_keeps_its_pod_waiting(world):
    await world.node()
    add_claim(world, None)
    assert await world.until(lambda: world.claims.get("data")) == VolumeClaim()
    [pod] = await deployment(world, 1, **MOUNTS_DATA)
    assert (await start(world, pod)).endswith("pod has unbound immediate PersistentVolumeClaims.")


async def test_a_spread_keeps_a_pod_out_of_free_room_until_the_other_zone_has_some(world):
    await world.node(labels={ZONE: "a"})
    await world.node(cpu=1, labels={ZONE: "b"})
    *fitting, last = await deployment(world, 4, **spread())
    for pod in fitting:
        assert await start(world, pod) in world.nodes

    refusal = await start(world, last)

    assert "1 Insufficient cpu" in refusal
    assert "1 node(s) didn't match pod topology spread constraints" in refusal
    more = await world.node(labels={ZONE: "b"})
    assert await world.exactly(1, name=last.name, node=more)


@pytest.mark.parametrize(("policy", "is_bound"), [("Honor", True), ("Ignore", False)])
async def test_a_pin_hides_the_other_zones_from_a_spread_that_honors_node_affinity(world, policy, is_bound):
    crowded = await world.node(labels={ZONE: "a"})
    await world.node(labels={ZONE: "b"})
    first, second = await deployment(world, 2, **spread(nodeAffinityPolicy=policy))
    await start(world, first, crowded, nowhere_else=True)
    assert (await start(world, second, crowded, nowhere_else=True) == crowded) == is_bound


async def test_anti_affinity_keeps_a_pod_off_a_node_until_the_other_has_gone(world):
    node = await world.node()
    first, second = await deployment(world, 2, **affinity("podAntiAffinity"))
    await start(world, first)
    assert "1 node(s) didn't match pod anti-affinity rules" in await start(world, second)
    await world.evict(first)
    assert await world.exactly(1, name=second.name, node=node)


async def test_a_running_pods_anti_affinity_keeps_others_off(world):
    node = await world.node()
    [loner] = await deployment(world, 1, "loner", **affinity("podAntiAffinity"))
    [worker] = await deployment(world, 1)
    await start(world, loner)
    assert "1 node(s) didn't satisfy existing pods anti-affinity rules" in await start(world, worker, node)


async def test_affinity_makes_a_pod_wait_for_its_companion(world):
    await world.node()
    node = await world.node()
    [follower] = await deployment(world, 1, "follower", **affinity("podAffinity"))
    [worker] = await deployment(world, 1)
    assert "2 node(s) didn't match pod affinity rules" in await start(world, follower)
    await start(world, worker, node)
    assert await world.exactly(1, name=follower.name, node=node)


async def test_a_host_port_is_for_one_pod_on_a_node(world):
    node = await world.node()
    container = {"name": "worker", "image": "worker", "ports": [{"containerPort": 80, "hostPort": 8080}]}
    first, second = await deployment(world, 2, containers=[container])
    assert first.profile.dependencies.host_ports == ("TCP/8080",)
    await start(world, first, node)
    assert "1 node(s) didn't have free ports for the requested pod ports" in await start(world, second, node)
