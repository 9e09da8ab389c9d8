"""A one-node cluster: the stack's control plane and Kafka, with a real kubelet, containerd and kube-proxy."""

import json
import secrets
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from loadtest.stack.kubernetes.control_plane import ControlPlane, control_plane, program
from loadtest.stack.manifests import core_object
from loadtest.stack.node import network
from loadtest.stack.node.images import ARCHIVES, PAUSE
from loadtest.stack.node.isolation import HOSTNAME
from loadtest.stack.node.machine import Machine
from loadtest.stack.node.network import API_SERVICE_IP, DOMAIN, NODE_IP, PODS, SERVICES
from loadtest.stack.process import Server, listens
from loadtest.stack.servers.kafka import SETTINGS, Kafka, kafka
from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.read.failures import ENDED_PHASES
from sublet.adapters.cluster.kubernetes.read.objects import condition

IMAGES = "/images"
"""The directory on the machine that holds the image archives."""
KAFKA_FOR_PODS = f"{NODE_IP}:9092"
MAX_PODS = 20
STATIC_PODS = "/etc/kubernetes/manifests"
HIDDEN = "no-such-namespace"

API_SERVER_OPTIONS = (
    # Every address of the node's network, which has no interface to the outside.
    "--bind-address=0.0.0.0",
    f"--advertise-address={NODE_IP}",
    "--endpoint-reconciler-type=lease",
    f"--service-cluster-ip-range={SERVICES}",
    "--kubelet-preferred-address-types=InternalIP",
)
CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni.bin_dir = "/usr/lib/cni"
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "maxPods": MAX_PODS,
    "staticPodPath": STATIC_PODS,
    "cgroupDriver": "cgroupfs",
    "enforceNodeAllocatable": [],
    # The host's own use of memory and disk must not evict pods or delete images, which cannot be pulled.
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "failSwapOn": False,
    "address": NODE_IP,
    "clusterDNS": [NODE_IP],
    "clusterDomain": DOMAIN,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}
KUBE_PROXY_OPTIONS = (
    "--proxy-mode=iptables",
    f"--cluster-cidr={PODS}",
    "--iptables-localhost-nodeports=false",
    # These zeros leave alone the settings that are machine-wide.
    "--conntrack-max-per-core=0",
    "--conntrack-tcp-timeout-established=0",
    "--conntrack-tcp-timeout-close-wait=0",
    "--oom-score-adj=0",
)


@dataclass(frozen=True)
class RealNode:
    name: str
    plane: ControlPlane
    machine: Machine

    @contextmanager
    def without_pod_slots(self) -> Iterator[None]:
        """Fills the kubelet with static pods that the scheduler cannot see, as their namespace is missing."""

        def hidden() -> int:
            return sum(pod["metadata"]["namespace"] == HIDDEN for pod in self._pods())

        # Wait for an earlier test's terminating pods, because each would free a slot later.
        self.plane.api_server.wait_until(self._has_only_lasting_pods, 60)
        free = MAX_PODS - sum(pod["status"]["phase"] not in ENDED_PHASES for pod in self._pods())
        # A static pod that comes back under its old name is not counted until the old one is cleaned up.
        for name in (secrets.token_hex(4) for _ in range(free)):
            self.machine.path(f"{STATIC_PODS}/{name}.json").write_text(json.dumps(_hidden_pod(name)))
        try:
            self.plane.api_server.wait_until(lambda: hidden() == free, 60)
            yield
        finally:
            for file in self.machine.path(STATIC_PODS).iterdir():
                file.unlink()
            self.plane.api_server.wait_until(lambda: not hidden(), 60)

    def _has_only_lasting_pods(self) -> bool:
        def lasting(kind: str) -> list[Json]:
            objects = (
                each["metadata"] for each in self.plane.admin.request("GET", f"/api/v1/{kind}")["items"]
            )
            return [each for each in objects if "deletionTimestamp" not in each]

        namespaces = {each["name"] for each in lasting("namespaces")}
        uids = {each["uid"] for each in lasting("pods") if each["namespace"] in namespaces}
        active = (pod for pod in self._pods() if pod["status"]["phase"] not in ENDED_PHASES)
        return all(pod["metadata"]["uid"] in uids for pod in active)

    def _pods(self) -> list[Json]:
        """List the pods as the kubelet sees them, which includes the hidden static pods."""
        return self.plane.admin.request("GET", f"/api/v1/nodes/{self.name}/proxy/pods")["items"] or []


@contextmanager
def real_node(directory: Path) -> Iterator[RealNode]:
    """Start the cluster, at most once in each `python -m loadtest.stack.node`. Logs go in the directory."""
    machine = Machine.from_environment()
    network.set_up(machine)

    def daemon(name: str, *options: str, ready: Callable[[], bool]) -> Server:
        return Server(name, machine.inside(name, *options), log=directory / f"{name}.log", ready=ready)

    with ExitStack() as running, ThreadPoolExecutor() as threads:
        socket = Path(f"/proc/{machine.pid}/root/run/containerd/containerd.sock")
        machine.write("/etc/containerd/config.toml", CONTAINERD)
        running.enter_context(daemon("containerd", ready=socket.exists))
        imported = threads.submit(_import_images, machine)
        plane = running.enter_context(
            control_plane(directory, API_SERVER_OPTIONS, addresses=(API_SERVICE_IP,), stand_in_kubelet=False)
        )
        running.enter_context(network.cluster_dns(machine, plane.admin, directory / "dnsmasq.log"))
        kubeconfig = f"--kubeconfig={_join(machine, plane)}"
        imported.result()

        settings = f"--config={machine.write('/etc/kubernetes/kubelet.json', json.dumps(KUBELET))}"
        running.enter_context(
            daemon("kubelet", kubeconfig, settings, f"--node-ip={NODE_IP}", ready=lambda: _is_ready(plane))
        )
        running.enter_context(
            daemon("kube-proxy", kubeconfig, *KUBE_PROXY_OPTIONS, ready=lambda: listens(443, API_SERVICE_IP))
        )
        yield RealNode(HOSTNAME, plane, machine)


def kafka_for_pods(directory: Path) -> AbstractContextManager[Kafka]:
    """The stack's Kafka, which also listens on KAFKA_FOR_PODS. The real node must be up."""
    protocols = "listener.security.protocol.map"
    return kafka(directory, {"PODS": KAFKA_FOR_PODS}, {protocols: f"{SETTINGS[protocols]},PODS:PLAINTEXT"})


def _hidden_pod(name: str) -> Json:
    """A pod that waits for a missing volume, so that it takes a slot and starts no process."""
    container = {"name": "pause", "image": PAUSE, "volumeMounts": [{"name": "missing", "mountPath": "/mnt"}]}
    volume = {"name": "missing", "hostPath": {"path": "/no-such-directory", "type": "Directory"}}
    return core_object("Pod", HIDDEN, f"hidden-{name}", spec={"containers": [container], "volumes": [volume]})


def _import_images(machine: Machine) -> None:
    for archive in ARCHIVES:
        machine.run("ctr", "--namespace=k8s.io", "images", "import", f"{IMAGES}/{archive}")


def _join(machine: Machine, plane: ControlPlane) -> str:
    """Gives the machine its Kubernetes programs and credentials, and returns its kubeconfig."""
    for name in ("kubelet", "kube-proxy"):
        shutil.copyfile(program(name), machine.path(f"/usr/bin/{name}"))
        machine.path(f"/usr/bin/{name}").chmod(0o755)
    machine.run("mkdir", "--parents", STATIC_PODS)
    machine.write("/etc/machine-id", secrets.token_hex(16))
    kubeconfig = json.loads(plane.kubeconfig.read_text())
    authority = machine.write("/etc/kubernetes/ca.crt", plane.admin.certificate.read_text())
    kubeconfig["clusters"][0]["cluster"]["certificate-authority"] = authority
    return machine.write("/etc/kubernetes/kubeconfig", json.dumps(kubeconfig))


def _is_ready(plane: ControlPlane) -> bool:
    node = plane.admin.request("GET", f"/api/v1/nodes/{HOSTNAME}")
    return condition(node["status"], "Ready").get("status") == "True" and not node["spec"].get("taints")
