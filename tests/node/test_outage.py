"""What becomes of a team's workers in a rollout, in an outage, and when Sublet is uninstalled."""

import time

from sublet.adapters.cluster.kubernetes.names import PLACEHOLDER, WORKERS
from tests.node.test_lending import STUBBORN

REPLACED_WITHIN_S = 120


def lose_a_worker(team, what_is_away):
    """Delete a worker. It must be replaced in time, and the pool must never have more than two."""

    def is_replaced():
        running = team.running("alice")
        assert len(running) <= 2
        return len(running) == 2

    began = time.monotonic()
    team.kubectl("delete", "pod", min(team.running("alice")), "--wait=false")
    team.until(is_replaced, REPLACED_WITHIN_S)
    print(f"Without {what_is_away}, a lost worker ran again after {time.monotonic() - began:.0f} s.")


def restart_busy_workers(team):
    for task in (tasks := ("first", "second")):
        team.submit("alice", task, STUBBORN)
    team.until(lambda: len(list(team.shared.glob("*.started"))) == 2)
    busy = team.running("alice")

    team.kubectl("rollout", "restart", "deployment/alice")

    team.until(lambda: team.events("worker-changed", "alice", state="leaving"))
    assert team.running("alice") == busy
    (team.shared / "finish").touch()
    assert [team.attempts("alice", task) for task in tasks] == [["succeeded"]] * 2
    team.until(lambda: len(team.running("alice") - busy) == 2)
    team.kubectl("rollout", "status", "deployment/alice", "--timeout=100s")
    team.until(lambda: WORKERS in team.deployment("alice")["metadata"]["labels"])


def test_workers_outlast_a_rollout_kafka_sublet_and_its_uninstallation(team):
    """One test, since each part would otherwise wait for the same set-up."""
    release = team.release
    team.grid(cpu=2)
    team.tenant("alice", cpu=2)
    team.deployment_pool("alice", "alice", minReplicas=2)
    spare = {"nodeSelector": {"no-such": "node"}, "nodes": 1, "requests": {"cpu": 1}}
    team.apply("sublet.dev/v1alpha1", "Headroom", team.named("spare"), spec=spare)
    team.until(lambda: len(team.running("alice")) == 2 and team.is_gated_by_webhook("alice"))

    restart_busy_workers(team)

    release.kafka.server.kill()
    try:
        # This asks for one more than the pool has, which it must not get.
        team.kubectl("scale", "deployment/alice", "--replicas=3")
        lose_a_worker(team, "Kafka")
        assert team.until_condition("alice", "Available", "False")["reason"] == "Outage"
        assert [bool(pod["spec"].get("schedulingGates")) for pod in team.pods("alice")].count(True) == 1
    finally:
        release.kafka.server.start()
    team.until_condition("alice", "Available", "True")
    team.until(lambda: team.deployment("alice")["spec"]["replicas"] == len(team.pods("alice")) == 2)

    ours = "--selector=app.kubernetes.io/name=sublet"
    release.kubectl("scale", "deployments", ours, "--replicas=0")
    team.until(lambda: not release.kubectl("get", "pods", ours, "--output=name"))
    lose_a_worker(team, "Sublet")
    assert team.deployment("alice")["spec"]["replicas"] == 2

    release.kubectl("scale", "deployments", ours, "--replicas=1")
    release.kubectl("wait", "deployments", ours, "--for=jsonpath={.status.readyReplicas}=1", "--timeout=100s")
    assert release.kubectl("get", "deployments", f"--selector={PLACEHOLDER}", "--output=name")
    workers = team.running("alice")
    # The tenant's workers fill its reservation, so a bare pod waits.
    team.selector_pool("batch", "alice")
    team.bare_pod("waiting", "exec sleep 1000")
    assert team.gated("waiting")

    release.uninstall()

    team.until(lambda: team.running("waiting"))
    assert "sublet.dev" not in team.kubectl("get", "namespace", team.namespace, "--output=yaml")
    deployment = team.deployment("alice")
    assert (deployment["metadata"]["labels"], team.running("alice")) == ({"team": team.namespace}, workers)
    assert deployment["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == "25%"
    team.kubectl("rollout", "restart", "deployment/alice")
    team.kubectl("rollout", "status", "deployment/alice", "--timeout=100s")
    assert len(team.running("alice") - workers) == 2
    assert release.kubectl("get", "deployments,jobs,roles,leases", "--output=name") == ""
    assert "sublet" not in team.kubectl("get", "clusterroles,validatingadmissionpolicies", "--output=name")
