"""What only a real API server and real processes can show of Jobs, node protection and tokens."""

import sys
from pathlib import Path

import pytest

from sublet.adapters.cluster.kubernetes.write.node_protection import KEEP_NODE
from sublet.controllers.framework.cluster import ClusterError, Identity, ProtectNode

HOG = "import time; held = b'x' * 200_000_000; time.sleep(600)"
SMALL = {"cpu": "1", "memory": "100Mi"}


def python(script):
    return [sys.executable, "-c", script]


def in_a_child(script):
    return python(f"import subprocess; subprocess.run({python(script)!r})")


def is_alive(pid):
    return Path("/proc", pid).exists()


def directory_of(real, pod):
    return real.plane.kubeconfig.with_name("pods") / pod.namespace / pod.name


async def test_node_protection_leaves_the_templates_own_annotations_alone(real):
    [pod] = await real.workers(1)
    own = {"karpenter.sh/do-not-disrupt": "false"}
    before = real.request("PATCH", real.path_of(pod), {"metadata": {"annotations": own}})["metadata"]

    async def annotations(protects_node):
        await real.outcome(ProtectNode(pod.namespace, pod.name, pod.uid, protects_node))
        return real.request("GET", real.path_of(pod))["metadata"]["annotations"]

    await annotations(True)
    assert (await annotations(True)).items() >= (KEEP_NODE | own).items()
    assert await annotations(False) == before["annotations"]


async def test_only_a_service_accounts_token_for_sublet_or_the_api_server_counts(real):
    identify = real.cluster.identify
    assert await identify(real.token(audiences=["sublet"])) == Identity(real.namespace, "default")
    assert await identify(real.token(audiences=["another"])) is None
    assert await identify(real.plane.admin.token) is None


async def test_a_token_is_not_called_wrong_while_the_api_server_is_away(real):
    token = real.token()
    real.plane.api_server.freeze()
    try:
        with pytest.raises(ClusterError, match="no answer"):
            await real.cluster.identify(token)
    finally:
        real.plane.api_server.thaw()


async def test_a_job_gets_its_variables_to_the_letter_and_a_token_of_its_own(real):
    payload = "$(HOSTNAME) $(TASK) $$ $ é\n"
    script = "import os; open('seen', 'w').write('|'.join(map(os.getenv, ['PAYLOAD', 'OWN', 'HOSTNAME'])))"
    await real.template(command=python(script), environment={"PAYLOAD": "stale", "OWN": "for $(TASK)"})
    await real.create_job(node=await real.node(), environment=(("TASK", "t1"), ("PAYLOAD", payload)))

    [pod] = await real.exactly(1, ended="succeeded")

    assert (directory_of(real, pod) / "seen").read_text() == f"{payload}|for t1|{pod.name}"
    token = (directory_of(real, pod) / "token").read_text()
    assert await real.cluster.identify(token) == Identity(real.namespace, "default", pod.name, pod.uid)


@pytest.mark.parametrize(
    ("command", "outcome"),
    [(python("exit(3)"), "failed"), (["no-such-program"], "failed"), (in_a_child(HOG), "oom")],
)
async def test_a_jobs_process_decides_its_outcome(real, command, outcome):
    await real.template(command=command, requests=SMALL)
    await real.create_job(node=await real.node(memory="1Gi"))
    assert await real.exactly(1, ended=outcome)


async def test_a_worker_is_started_again_after_it_is_killed_for_memory(real):
    once = f"import os, time\nif os.path.exists('ran'): time.sleep(600)\nos.mkdir('ran')\n{HOG}"
    node = await real.node(memory="1Gi")
    [pod] = await real.deployment(1, command=python(once), requests=SMALL)
    await real.admit(pod, node)

    await real.until(lambda: real.pods[pod.name].oom_at and real.pods[pod.name].ready)

    assert real.request("GET", real.path_of(pod))["status"]["containerStatuses"][0]["restartCount"] == 1


async def test_an_evicted_job_is_warned_and_then_killed_with_all_its_processes(real):
    script = (
        "trap 'touch warned' TERM; setsid sleep 600 & echo $! > new; mv new child; while :; do wait; done"
    )
    pod = await real.running_job(command=["sh", "-c", script.replace("$", "$$")])
    real.poll((directory_of(real, pod) / "child").exists)
    child = (directory_of(real, pod) / "child").read_text().strip()
    assert is_alive(child)

    await real.evict(pod, grace_s=2)
    await real.until(lambda: not real.pods)

    assert (directory_of(real, pod) / "warned").exists()
    assert not is_alive(child)
    assert {each.ended for each in real.history} == {None}
