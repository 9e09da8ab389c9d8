"""Sublet as a platform team installs it: `helm install`, and then `kubectl apply` for the policy.

The stack's nodes run no images. So each of the chart's Deployments gets a local process, with the arguments
and variables of its container, and no rights but those of its service account.
"""

import base64
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.kubernetes.helm import CHART, helm
from loadtest.stack.process import LOOPBACK, Server, free_port
from loadtest.stack.rigs.installation import SERVICES, Installation, Layout, installed
from loadtest.stack.rigs.topics import Json
from loadtest.stack.servers.kafka import Kafka
from loadtest.stack.servers.sublet import sublet_server

RELEASE = NAMESPACE = "sublet"

_NODE = "sublet-system"
_SECRETS = "/etc/sublet"
_ADDRESSES = ("SUBLET_HEALTH", "SUBLET_LISTEN")


@contextmanager
def installed_by_chart(
    kafka: Kafka, plane: ControlPlane, layout: Layout, directory: Path, /, **values: object
) -> Iterator[Installation]:
    """Install the chart with these values. Policy objects are cluster-wide, so only one can exist at once."""
    with ExitStack() as undo:
        bare = undo.enter_context(installed(kafka, plane, replace(layout, processes=()), directory))
        own = {
            "kafka": {"servers": kafka.bootstrap, "topicPrefix": bare.name},
            "rbac": {"workerNamespaces": [bare.name]},
        }
        undo.enter_context(helm_release(plane, own | values))
        plane.kubectl("apply", f"--filename={directory / 'policy.yaml'}")

        processes: dict[str, Server] = {}
        deployments = plane.admin.request("GET", f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments")
        for deployment in deployments["items"]:
            pod = deployment["spec"]["template"]["spec"]
            # The API server reaches a webhook through its Service, which this stack lacks.
            if pod["containers"][0]["args"] == ["run", "webhook"]:
                continue
            process = process_of(plane, pod, directory)
            undo.callback(process.kill)
            processes |= dict.fromkeys(pod["containers"][0]["args"][1:] or SERVICES, process)
        yield Installation(bare.name, processes, bare.flags)


@contextmanager
def helm_release(plane: ControlPlane, values: Mapping[str, object]) -> Iterator[None]:
    """Install the chart under the `restricted` Pod Security Standard, and wait until its pods are ready."""
    place = {"stack.sublet.dev/node": _NODE}
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace = f"apiVersion: v1\nkind: Namespace\nmetadata: {{name: {NAMESPACE}, labels: {labels}}}"
    with ExitStack() as undo:
        plane.add_node(_NODE, labels=place)
        undo.callback(plane.remove_node, _NODE)
        # The namespace is never deleted, because that takes Kubernetes many seconds.
        plane.kubectl("apply", "--filename=-", stdin=namespace)
        # Helm leaves CRDs behind, and their objects with them.
        undo.callback(plane.kubectl, "delete", "--ignore-not-found", f"--filename={CHART / 'crds'}")
        release = (f"--namespace={NAMESPACE}", RELEASE)
        # Skip the uninstall hook, because the stand-in kubelet would never end its Job.
        undo.callback(helm, plane.kubeconfig, "uninstall", "--ignore-not-found", "--no-hooks", *release)
        helm(plane.kubeconfig, "install", "--wait", *release, CHART, values={**values, "nodeSelector": place})
        yield


def process_of(plane: ControlPlane, pod: Json, directory: Path) -> Server:
    (container,), account = pod["containers"], pod["serviceAccountName"]
    environment = {each["name"]: each["value"] for each in container["env"]}
    # Each process needs its own ports, because unlike pods they share one network.
    environment |= {name: f"{LOOPBACK}:{free_port()}" for name in _ADDRESSES if name in environment}
    secrets = _mount_secrets(plane, pod, directory / f"{account}.secrets")
    environment = {name: value.replace(_SECRETS, str(secrets)) for name, value in environment.items()}
    if pod["automountServiceAccountToken"]:
        environment["SUBLET_KUBECONFIG"] = str(plane.kubeconfig_for(NAMESPACE, account))
    return sublet_server(*container["args"], log=directory / f"{account}.log", environment=environment)


def _mount_secrets(plane: ControlPlane, pod: Json, root: Path) -> Path:
    for volume in pod.get("volumes", ()):
        path = f"/api/v1/namespaces/{NAMESPACE}/secrets/{volume['secret']['secretName']}"
        data = plane.admin.request("GET", path)["data"]
        (folder := root / volume["name"]).mkdir(parents=True, exist_ok=True)
        for item in volume["secret"]["items"]:
            (folder / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
    return root
