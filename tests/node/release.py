"""The chart on the real node, from the image that the repository builds."""

import asyncio
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress

from loadtest.stack.admin import RefusalError
from loadtest.stack.helm import CHART, helm
from loadtest.stack.node.cluster import KAFKA_FOR_PODS
from loadtest.support.topics import Topics, name_of

NAME = NAMESPACE = "sublet"
VALUES = {"kafka": {"servers": KAFKA_FOR_PODS}}
EVENTS = (
    "task-routed",
    "task-started",
    "task-finished",
    "task-ended",
    "notice",
    "eviction",
    "replica-change",
)


class Release:
    gateway_for_pods = f"http://{NAME}-gateway.{NAMESPACE}:8470"

    def __init__(self, plane, kafka):
        self.plane = plane
        self.kafka = kafka
        self.events = defaultdict(list)
        """Every CloudEvent so far of the kinds in EVENTS, by kind."""

    @property
    def gateway(self):
        """By the Service's address, so through kube-proxy."""
        service = self.plane.admin.request("GET", f"/api/v1/namespaces/{NAMESPACE}/services/{NAME}-gateway")
        return f"http://{service['spec']['clusterIP']}:8470"

    def upgrade(self, **values):
        """`helm upgrade --install --wait`, with these values beside Kafka's address."""
        command = ("upgrade", "--install", "--wait", f"--namespace={NAMESPACE}", NAME, CHART)
        helm(self.plane.kubeconfig, *command, values=VALUES | values)

    def pods(self):
        return self.plane.admin.request("GET", f"/api/v1/namespaces/{NAMESPACE}/pods")["items"]

    def describe(self):
        commands = [
            ("get", "pods,jobs", "--all-namespaces", "--output=wide"),
            ("get", "tenants,pools", "--all-namespaces", "--output=wide"),
            ("events", "--all-namespaces", "--types=Warning"),
            ("logs", f"--namespace={NAMESPACE}", "--selector=app.kubernetes.io/name=sublet", "--tail=60"),
            *(
                ("logs", f"--namespace={NAMESPACE}", pod["metadata"]["name"], "--previous", "--tail=20")
                for pod in self.pods()
                if any(each["restartCount"] for each in pod["status"].get("containerStatuses", ()))
            ),
        ]
        parts = []
        for command in commands:
            try:
                parts.append(self.plane.kubectl(*command))
            except RefusalError as error:
                parts.append(str(error))
        return "\n".join(parts)


@contextmanager
def released(plane, kafka):
    release = Release(plane, kafka)
    plane.add_namespace(NAMESPACE)
    plane.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
    try:
        release.upgrade()
    except RefusalError as error:
        error.add_note(release.describe())
        raise
    with _recording(Topics(kafka.bootstrap, "sublet"), release.events):
        yield release


@contextmanager
def _recording(topics, events):
    async def record():
        with suppress(asyncio.CancelledError):
            async for event in topics.read(EVENTS):
                events[name_of(event)].append(event)

    loop = asyncio.new_event_loop()
    task = loop.create_task(record())
    thread = threading.Thread(target=loop.run_until_complete, args=[task], daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()
