"""`helm upgrade`, from the last release and from this one, under load."""

import http.client
import json
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count
from urllib.parse import urlsplit

from loadtest.stack.kubernetes.helm import CHART
from loadtest.stack.node import images
from tests.command import sublet
from tests.node.release import HOST
from tests.node.team import TOKEN, new_team
from tests.node.test_lending import STUBBORN

PAUSE_S = 0.1
CALLERS = {"kept-1": True, "kept-2": True, "new-1": False, "new-2": False}
"""Whether each keeps its connection open between requests."""


@contextmanager
def submitting(team, tenant, reconnects_for_s=0):
    """Yields the answer so far to each task: `accepted`, or what went wrong. No refusal is repeated."""
    answers, stopped = {}, threading.Event()
    address = urlsplit(team.gateway).netloc
    headers = {"Authorization": f"Bearer {team.token}", "Content-Type": "application/json"}

    def connect():
        if team.ca_file is None:
            return http.client.HTTPConnection(address, timeout=60)
        return http.client.HTTPSConnection(
            address, timeout=60, context=ssl.create_default_context(cafile=team.ca_file)
        )

    def submit(connection, task, give_up_at=None):
        body = json.dumps({"tenant": team.named(tenant), "task": task, "payload": "true"})
        try:
            connection.request("POST", "/v1/tasks", body, headers)
            response = connection.getresponse()
            text = response.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            if time.monotonic() >= (give_up_at := give_up_at or time.monotonic() + reconnects_for_s):
                return repr(error)
            print(f"Sending {task} again after {error!r}.")
            time.sleep(PAUSE_S)
            return submit(connection, task, give_up_at)
        return "accepted" if response.status < 300 else f"{response.status}: {text}"

    def call(caller, keeps_open):
        with closing(connect()) as connection:
            for number in count():
                answers[f"{caller}-{number}"] = submit(connection, f"{caller}-{number}")
                if not keeps_open:
                    connection.close()
                if stopped.wait(PAUSE_S):
                    return

    with ThreadPoolExecutor(len(CALLERS)) as threads:
        callers = [threads.submit(call, *each) for each in CALLERS.items()]
        try:
            yield answers
        finally:
            stopped.set()
    for caller in callers:
        caller.result()


def upgrade_under_load(team, reconnects_for_s=0, **values):
    def sublet_pods():
        return {pod["metadata"]["uid"] for pod in team.release.pods()}

    team.submit("alice", "first", "true")
    team.wait("alice", "first")
    old = sublet_pods()

    with submitting(team, "alice", reconnects_for_s) as answers:
        team.until(lambda: len(answers) >= 20)
        team.release.upgrade(**values)
        team.until(lambda: not old & sublet_pods())
        during = len(answers)
        team.until(lambda: len(answers) >= during + 20)

    print(f"{len(answers)} requests were sent.")
    assert {task: answer for task, answer in answers.items() if answer != "accepted"} == {}
    team.until(lambda: len(team.events("task-ended", "alice")) > len(answers))
    outcomes = {each["task"]: each["outcome"] for each in team.events("task-ended", "alice")}
    assert outcomes == dict.fromkeys(["first", *answers], "succeeded")


def run_a_task_with_only_a_projected_token(team):
    """Follow docs/concepts/security.md.

    This is part of an upgrade test, because an upgrade must name the namespace.
    """
    team.tenant("bob", cpu=1)
    team.deployment_pool("bob", "bob")
    sources = [*TOKEN["projected"]["sources"], {"configMap": {"name": "sublet-gateway-ca"}}]
    pod = {
        "automountServiceAccountToken": False,
        "containers": [
            {"name": "worker", "env": [{"name": "SUBLET_CA_FILE", "value": "/var/run/sublet/ca.crt"}]}
        ],
        "volumes": [{"name": TOKEN["name"], "projected": {"sources": sources}}],
    }
    team.kubectl("patch", "deployment/bob", f"--patch={json.dumps({'spec': {'template': {'spec': pod}}})}")
    team.submit("bob", "look", "ls /var/run/sublet; test ! -e /var/run/secrets")
    ended = team.wait("bob", "look")
    assert (ended.outcome, ended.result) == ("succeeded", "ca.crt\ntoken\n")


def test_the_changelogs_steps_from_the_last_release_lose_nothing_and_restart_no_worker(
    real_node, uninstalled, tmp_path
):
    def workers():
        pods = (pod for pool in ("alice", "borrower") for pod in team.pods(pool))
        return {
            pod["metadata"]["name"]: [(each["containerID"], each["restartCount"]) for each in statuses]
            for pod in pods
            if (statuses := pod["status"].get("containerStatuses"))
        }

    release = uninstalled
    assert not release.is_installed
    images.unpack_release(tmp_path)
    release.upgrade(tmp_path / "k8s/chart", image={"tag": images.RELEASED.partition(":")[2]})
    as_released = {"gateway": f"http://{HOST}:8470", "image": images.RELEASED}
    with new_team(real_node.machine, release, tmp_path, **as_released) as team:
        team.grid(cpu=3, grace="1h")
        for name in (pools := ("alice", "borrower", "owner")):
            team.tenant(name, cpu=1)
        team.deployment_pool("alice", "alice", minReplicas=1, maxReplicas=1, worker={"concurrency": 4})
        team.deployment_pool("borrower", "borrower")
        team.deployment_pool("owner", "owner", gated=True)
        for task in (tasks := [f"long-{number}" for number in range(4)]):
            team.submit("borrower", task, STUBBORN)
        team.until(lambda: len(list(team.shared.glob("*.started"))) == 2 and team.running("alice"))
        team.submit("owner", "urgent", "echo served")
        team.until(lambda: list(team.shared.glob("*.noticed")))
        before, replica_sets = workers(), team.kubectl("get", "replicasets", "--output=name")

        team.kubectl("apply", "--server-side", "--force-conflicts", f"--filename={CHART / 'crds'}")
        # The released gateway does not drain, so it breaks the connections that it has when it stops.
        upgrade_under_load(team, reconnects_for_s=3, gateway={"allowPlainHttp": True})
        team.until(lambda: all(map(team.is_gated_by_webhook, pools)))
        flags = f"--kubeconfig={team.plane.kubeconfig}", f"--kafka={release.kafka.bootstrap}"
        assert "(PlainHttp)" in sublet("doctor", *flags, "--wait=30s").stdout

        assert len(before) == 3
        assert (workers(), team.kubectl("get", "replicasets", "--output=name")) == (before, replica_sets)
        assert [notice["state"] for notice in team.events("notice", "borrower")] == ["served"]
        (team.shared / "finish").touch()
        assert team.wait("owner", "urgent").result == "served\n"
        assert [team.attempts("borrower", task) for task in tasks] == [["succeeded"]] * 4
        assert team.events("eviction", "borrower") == []


def test_an_upgrade_under_load_refuses_no_request_and_loses_no_task(team):
    """After the test above, this is also the step that turns plain HTTP off."""
    team.grid(cpu=3)
    team.tenant("alice", cpu=2)
    team.deployment_pool("alice", tenant="alice", worker={"concurrency": 4})

    upgrade_under_load(
        team, podAnnotations={"upgraded-for": team.namespace}, gateway={"caNamespaces": [team.namespace]}
    )

    with closing(http.client.HTTPConnection(HOST, 8470, timeout=60)) as plain:
        plain.request("GET", "/healthz")
        assert b"takes only TLS" in plain.getresponse().read()
    run_a_task_with_only_a_projected_token(team)
