"""The webhook, the failsafe and `sublet release` with a tenant's own pods, on a real control plane."""

import asyncio
import json
import subprocess
import time
from types import SimpleNamespace

import pytest

from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.kubernetes.control_plane import program
from loadtest.stack.rigs.webhook import running_webhook
from loadtest.stack.waiting import until
from sublet.adapters.cluster.kubernetes import names
from sublet.adapters.cluster.kubernetes.heartbeats import EXPIRES_AFTER_S, Heartbeat, renew
from sublet.adapters.cluster.kubernetes.read.objects import has_gate
from sublet.api.policy import Policy
from sublet.controllers.framework.cluster.objects import GANG
from sublet.servers.failsafe.namespaces import SWEEP_EVERY_S
from sublet.servers.failsafe.service import LET_GO_AFTER_S, OUTAGE_AFTER_S, Failsafe
from tests.command import sublet

HOME = "own-pods-home"
BATCH = {"selector": {"matchLabels": {"app": "batch"}}}
EVERY_POD = {"selector": {}}


@pytest.fixture(scope="module")
def webhook(control_plane, tmp_path_factory):
    control_plane.add_namespace(HOME)
    with running_webhook(control_plane, tmp_path_factory.mktemp("webhook"), HOME) as running:
        yield running
    control_plane.remove_namespace(HOME)


class Team:
    """A namespace, and a failsafe whose clock and whose actuator's policy the test sets."""

    def __init__(self, real, connection):
        self.real, self.namespace, self.time = real, real.namespace, time.time()
        self.path = f"/api/v1/namespaces/{self.namespace}"
        self.failsafe = Failsafe(connection, HOME, self.namespace, False, clock=lambda: self.time)

    async def decide(self, **pools):
        documents = [
            document("Pool", name, self.namespace, tenant="t", **spec) for name, spec in pools.items()
        ]
        policy = Policy(grids=[document("Grid", "g")], tenants=[document("Tenant", "t")], pools=documents)
        self.failsafe.link.actuator = SimpleNamespace(decided_at=self.time, policy=policy, unrecorded=list)
        await self.round()

    async def round(self):
        it = self.failsafe
        for work in (it.beat, it.guard, it.namespaces.mark, it.namespaces.let_go):
            await work()

    async def pass_time(self, seconds, *, deciding=True):
        self.time += seconds
        if deciding:
            self.failsafe.link.actuator.decided_at = self.time
        await self.round()

    def manifest(self, name, app="batch", metadata=None, **options):
        pod = manifests.pod(self.namespace, name, nodeSelector={"no-such": "node"}, **options)
        pod["metadata"] |= {"labels": {"app": app}, **(metadata or {})}
        return pod

    def would_gate(self, app="batch", **options):
        pod = self.manifest("trial", app, **options)
        return has_gate(self.real.request("POST", f"{self.path}/pods?dryRun=All", pod)["spec"])

    async def until_it_gates(self, app="batch", *, gates=True):
        await until(lambda: self.would_gate(app) == gates)

    def add(self, name, app="batch", **options):
        self.real.plane.create(self.manifest(name, app, **options))

    def job(self, metadata=None, template=None, **spec):
        made = manifests.template("batch", restartPolicy="Never")
        for part, values in (template or {}).items():
            made["metadata"][part] |= values
        metadata = {"namespace": self.namespace, "name": "job", **(metadata or {})}
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata,
            "spec": {"template": made, **spec},
        }

    def pods(self):
        return self.real.request("GET", f"{self.path}/pods")["items"]

    def gated(self):
        return {pod["metadata"]["name"] for pod in self.pods() if has_gate(pod["spec"])}

    def marks(self):
        metadata = self.real.request("GET", self.path)["metadata"]
        found = metadata["labels"] | metadata.get("annotations", {})
        return {key: value for key, value in found.items() if key.startswith("sublet.dev/")}

    def warnings_for(self, manifest):
        plane = self.real.plane
        cache = plane.kubeconfig.with_name("kubectl-cache")
        options = f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={cache}", "--dry-run=server"
        command = [program("kubectl"), "create", "--validate=false", "--filename=-", *options]
        return subprocess.run(
            command, input=json.dumps(manifest), capture_output=True, text=True, check=True
        ).stderr

    async def release(self, *arguments, status=0):
        options = f"--kubeconfig={self.real.plane.kubeconfig}", f"--namespace={HOME}"
        return (await asyncio.to_thread(sublet, "release", *options, *arguments, status=status)).output


@pytest.fixture
async def team(real, webhook, connection):
    await (team := Team(real, connection)).decide(batch=BATCH)
    await team.until_it_gates()
    return team


def owned_by(kind, name, **metadata):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1", "controller": True}
    return {"metadata": {"ownerReferences": [owner], **metadata}}


def of_deployment(name):
    return owned_by("ReplicaSet", f"{name}-abc", labels={"pod-template-hash": "abc"})


async def test_only_the_selected_pods_of_that_namespace_are_gated_and_none_gets_a_finalizer(team):
    team.add("selected")
    team.add("other", app="web")
    elsewhere = team.manifest("elsewhere", metadata={"namespace": HOME})

    assert team.gated() == {"selected"}
    assert not any("finalizers" in pod["metadata"] for pod in team.pods())
    assert not has_gate(
        team.real.request("POST", f"/api/v1/namespaces/{HOME}/pods?dryRun=All", elsewhere)["spec"]
    )


async def test_an_empty_selector_leaves_out_the_pods_of_nodes_of_sublet_and_of_other_pools(team):
    await team.decide(all=EVERY_POD, workers={"targetRef": {"name": "worker"}})
    await team.until_it_gates("web")

    assert team.would_gate(**of_deployment("web"))
    assert team.would_gate(**owned_by("Job", "theirs"))
    assert team.would_gate(gated=True)
    assert not team.would_gate(nodeName="node")
    assert not team.would_gate(**of_deployment("worker"))
    assert not team.would_gate(**owned_by("DaemonSet", "logs"))
    assert not team.would_gate(**owned_by("Job", "task", annotations={names.TEMPLATE: "big"}))


async def test_nothing_is_gated_unless_this_installations_failsafe_is_alive(team, connection):
    await renew(connection, HOME, Heartbeat("stranger", "another", time.time(), 0))
    team.time = time.time() - EXPIRES_AFTER_S
    await team.failsafe.beat()

    await team.until_it_gates(gates=False)


async def test_a_garbled_mark_gates_nothing_until_it_is_mended(team):
    team.real.request("PATCH", team.path, {"metadata": {"annotations": {names.SELECTION: '{"pools": 3'}}})
    await team.until_it_gates(gates=False)

    await team.round()

    await team.until_it_gates()


@pytest.mark.parametrize(
    ("asking", "size"),
    [
        ({"metadata": {"labels": {GANG: "true"}}}, "2"),
        ({"metadata": {"annotations": {GANG: "yes"}}}, "2"),
        ({"template": {"labels": {GANG: "train"}}}, "2"),
        ({"metadata": {"labels": {GANG: "false"}}}, None),
        ({}, None),
    ],
)
async def test_an_indexed_job_that_asks_becomes_a_gang_of_its_own(team, asking, size):
    job = team.real.plane.create(team.job(**asking, completionMode="Indexed", parallelism=3, completions=2))

    await until(lambda: len(team.gated()) == 2)

    pods = [pod["metadata"] for pod in team.pods()]
    found = {(pod["labels"].get(GANG), pod["annotations"].get(names.GANG_SIZE)) for pod in pods}
    assert found == {(size and f"job-{job['metadata']['uid'][:8]}", size)}


async def test_kubectl_warns_of_a_mistyped_annotation_on_a_pod_a_job_and_a_cron_job(team):
    mistyped = {"annotations": {names.PREEMPTIBLE: "flase"}}
    job = team.job(template=mistyped)
    schedule = {"schedule": "* * * * *", "jobTemplate": {"spec": job["spec"]}}

    for manifest in (
        team.manifest("pod", metadata=mistyped),
        job,
        job | {"kind": "CronJob", "spec": schedule},
    ):
        assert 'must be "true" or "false", but is "flase"' in team.warnings_for(manifest)
    assert "Unless a Job is Indexed" in team.warnings_for(team.job({"labels": {GANG: "true"}}))
    assert team.warnings_for(team.job(template={"annotations": {names.PREEMPTIBLE: "false"}})) == ""


async def test_when_a_pool_goes_its_pods_are_let_go_unless_it_is_soon_back(team):
    team.add("waiting")
    await team.decide()
    await team.until_it_gates(gates=False)
    await team.pass_time(SWEEP_EVERY_S - 1)
    await team.decide(batch=BATCH)
    await team.pass_time(SWEEP_EVERY_S)
    assert team.gated() == {"waiting"}

    await team.decide()
    await team.pass_time(SWEEP_EVERY_S)

    assert (team.gated(), team.marks()) == (set(), {})


async def test_a_pod_whose_eviction_was_cut_short_gets_its_label_back_and_keeps_no_annotation(team):
    left = {names.SEAT: "t/batch/1", names.DEADLINE: "2027-01-01T00:00:00Z", names.UNTRACKED: '{"job": "x"}'}
    team.add("victim", metadata={"annotations": left})

    await team.decide()
    await team.pass_time(SWEEP_EVERY_S)

    [metadata] = (pod["metadata"] for pod in team.pods())
    assert (metadata.get("annotations"), metadata["labels"]["job"]) == (None, "x")


async def test_a_pod_that_no_longer_matches_is_let_go_and_keeps_its_other_gate(team):
    team.add("waiting")
    team.add("stray", schedulingGates=[{"name": "example.com/other"}])
    team.real.request("PATCH", f"{team.path}/pods/stray", {"metadata": {"labels": {"app": "web"}}})

    await team.pass_time(SWEEP_EVERY_S)

    gates = {pod["metadata"]["name"]: pod["spec"]["schedulingGates"] for pod in team.pods()}
    assert gates == {"stray": [{"name": "example.com/other"}], "waiting": [{"name": names.GATE}]}


async def test_a_long_outage_lets_pods_go_and_a_short_one_keeps_the_queue(team):
    team.add("waiting")
    await team.pass_time(OUTAGE_AFTER_S + 1, deciding=False)
    await team.pass_time(LET_GO_AFTER_S - 1, deciding=False)
    assert team.gated() == {"waiting"}

    await team.pass_time(1, deciding=False)

    assert team.gated() == set()
    await team.until_it_gates(gates=False)
    await team.pass_time(1)
    await team.until_it_gates()


async def test_an_outage_lets_no_pod_of_a_paused_pool_or_of_a_deployments_pool_go(team):
    await team.decide(
        batch=BATCH | {"paused": True}, all=EVERY_POD, workers={"targetRef": {"name": "worker"}}
    )
    await team.until_it_gates("web")
    [worker] = await team.real.deployment(1)
    team.add("paused")
    team.add("other", app="web")

    await team.pass_time(OUTAGE_AFTER_S + 1, deciding=False)
    await team.pass_time(LET_GO_AFTER_S, deciding=False)

    assert team.gated() == {"paused", worker.name}
    assert team.would_gate()


async def test_after_the_last_clean_stop_new_pods_start_and_gated_ones_outlast_a_long_absence(
    team, connection
):
    team.add("waiting")

    await team.failsafe.leave()

    assert team.marks()[names.GATED_BY] == "none"
    await team.until_it_gates(gates=False)
    team.time += 3600
    team.failsafe = Team(team.real, connection).failsafe
    team.failsafe.clock = lambda: team.time
    await team.round()
    assert (team.gated(), await team.failsafe.is_needed()) == ({"waiting"}, True)


async def test_a_released_namespace_gates_nothing_until_its_label_is_removed(team):
    team.add("waiting")

    assert "let go: 1." in await team.release(f"--pods-in={team.namespace}")

    await team.round()
    assert (team.gated(), team.would_gate()) == (set(), False)
    team.real.plane.kubectl("label", "namespace", team.namespace, f"{names.RELEASED}-")
    await team.round()
    await team.until_it_gates()
    assert "No Pool with a selector" in await team.release("--pods-in=default", status=1)
