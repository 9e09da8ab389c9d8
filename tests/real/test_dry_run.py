"""`--dry-run` beside a running application."""

import json

from aiokafka import AIOKafkaConsumer, TopicPartition

from loadtest.stack import manifests
from loadtest.stack.rigs.installation import Layout, installed
from loadtest.stack.rigs.topics import Topics, cloud_event
from loadtest.stack.servers.sublet import sublet_server

RBAC = "rbac.authorization.k8s.io"


class AlreadyRunning(Layout):
    def workloads(self, namespace):
        yield manifests.deployment(namespace, "growing", 1, gated=False)
        yield manifests.deployment(namespace, "starved", 0, gated=False)


def reader_of(plane, name):
    """A kubeconfig that may only read."""
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    plane.admin.request(
        "POST", f"/apis/{RBAC}/v1/clusterroles", {"metadata": {"name": name}, "rules": [rule]}
    )
    binding = {
        "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": name, "name": "default"}],
    }
    plane.admin.request("POST", f"/apis/{RBAC}/v1/clusterrolebindings", binding)
    return plane.kubeconfig_for(name, "default")


def objects(plane, namespace):
    apps = f"/apis/apps/v1/namespaces/{namespace}"
    paths = (f"{apps}/deployments", f"{apps}/replicasets", f"/api/v1/namespaces/{namespace}/pods")
    return [each for path in paths for each in plane.admin.request("GET", path)["items"]]


def versions(plane, namespace):
    return {
        each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in objects(plane, namespace)
    }


async def ends(topics):
    """Return the end offset of every partition of the installation's topics."""
    async with AIOKafkaConsumer(bootstrap_servers=topics.servers) as consumer, topics.producer() as producer:
        names = [name for name in await consumer.topics() if name.startswith(topics.prefix)]
        partitions = [TopicPartition(name, n) for name in names for n in await producer.partitions_for(name)]
        return await consumer.end_offsets(partitions)


async def test_a_dry_run_says_what_it_would_do_and_writes_nothing(kafka, control_plane, tmp_path):
    layout = AlreadyRunning({"growing": 3, "starved": 2}, grace_s=1, processes=[])
    with installed(kafka, control_plane, layout, tmp_path) as installation:
        name, topics = installation.name, Topics(kafka.bootstrap, installation.name)
        async with topics.producer() as producer:
            for number, tenant in enumerate(["growing"] * 3 + ["starved"] * 2):
                event = cloud_event("task-submitted", tenant, {"task": f"task-{number}", "tenant": tenant})
                await producer.send_and_wait(topics.topic("task-submitted"), json.dumps(event).encode())
        control_plane.api_server.wait_until(
            lambda: (
                sum(each["status"].get("availableReplicas", 0) for each in objects(control_plane, name)) == 2
            )
        )
        before = versions(control_plane, name), await ends(topics)

        reader = f"--kubeconfig={reader_of(control_plane, name)}"
        sublet = sublet_server("run", "--dry-run", *installation.flags, reader, log=tmp_path / "dry-run.log")
        sentences = [
            f"Would gate the new pods of Deployment {name}/growing and set its maxUnavailable to 0",
            f"Would scale Deployment {name}/growing from 1 to 3.",
            f"Would scale Deployment {name}/starved from 0 to 2.",
        ]
        with sublet:
            sublet.wait_until(lambda: all(each in sublet.log.read_text() for each in sentences))

        assert (versions(control_plane, name), await ends(topics)) == before
        assert "forbidden" not in sublet.log.read_text()
