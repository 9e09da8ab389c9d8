"""The chart on the real node, from the image that the repository builds."""

import asyncio
import socket
import threading
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from unittest.mock import patch

from loadtest.stack.kubernetes.admin import RefusalError
from loadtest.stack.kubernetes.helm import CHART, helm
from loadtest.stack.node.cluster import KAFKA_FOR_PODS
from loadtest.stack.rigs.topics import Topics, name_of

NAME = NAMESPACE = "sublet"
HOST = f"{NAME}-gateway.{NAMESPACE}"
VALUES = {"kafka": {"servers": KAFKA_FOR_PODS}}
EVENTS = (
    "task-routed",
    "task-started",
    "task-finished",
    "task-ended",
    "notice",
    "eviction",
    "replica-change",
    "worker-changed",
)


class Release:
    def __init__(self, plane, kafka, undo):
        self.plane = plane
        self.kafka = kafka
        self.is_installed = False
        self.events = defaultdict(list)
        """Every CloudEvent so far of the kinds in EVENTS, by kind."""
        self.gateway = f"https://{HOST}:8470"
        """The gateway's URL. Pods and tests both reach it through kube-proxy."""
        self._undo = undo
        self._is_recording = False

    def upgrade(self, chart=CHART, **values):
        """`helm upgrade --install --wait`, with these values beside Kafka's address."""
        command = ("upgrade", "--install", "--wait", f"--namespace={NAMESPACE}", NAME, chart)
        helm(self.plane.kubeconfig, *command, values=VALUES | values)
        self.is_installed = True
        if not self._is_recording:
            self._undo.enter_context(_recording(Topics(self.kafka.bootstrap, "sublet"), self.events))
            self._is_recording = True

    def uninstall(self):
        self.is_installed = False
        helm(self.plane.kubeconfig, "uninstall", f"--namespace={NAMESPACE}", NAME)

    def kubectl(self, *args):
        return self.plane.kubectl(f"--namespace={NAMESPACE}", *args)

    def published_ca(self):
        return self.kubectl("get", "configmap", f"{NAME}-gateway-ca", r"--output=jsonpath={.data.ca\.crt}")

    def pods(self):
        return self.plane.admin.request("GET", f"/api/v1/namespaces/{NAMESPACE}/pods")["items"]

    def describe(self):
        commands = [
            ("get", "pods,jobs", "--all-namespaces", "--output=wide"),
            ("get", "tenants,pools", "--all-namespaces", "--output=wide"),
            ("events", "--all-namespaces", "--types=Warning"),
            (
                "logs",
                f"--namespace={NAMESPACE}",
                "--selector=app.kubernetes.io/name=sublet",
                "--tail=60",
                "--prefix",
            ),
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
def prepared(plane, kafka):
    """Create Sublet's namespace, with nothing in it yet."""
    resolve = socket.getaddrinfo

    def resolve_gateway(host, *rest, **options):
        """Tests are in the node's network, but do not have its DNS."""
        if host == HOST:
            service = plane.admin.request("GET", f"/api/v1/namespaces/{NAMESPACE}/services/{NAME}-gateway")
            host = service["spec"]["clusterIP"]
        return resolve(host, *rest, **options)

    plane.add_namespace(NAMESPACE)
    plane.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
    with ExitStack() as undo, patch("socket.getaddrinfo", resolve_gateway):
        yield Release(plane, kafka, undo)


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
