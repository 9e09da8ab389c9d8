"""Starts etcd, the API server, the scheduler and the controller manager. Nodes exist only as objects."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from loadtest.stack import REPOSITORY, manifests
from loadtest.stack.certificate import write_self_signed
from loadtest.stack.install import conda_prefix
from loadtest.stack.kubernetes.admin import Admin, RefusalError
from loadtest.stack.process import LOOPBACK, Server, free_port, listens
from sublet.adapters.cluster.kubernetes.http.connection import Json

PACKAGES = ("kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16")

API_SERVER_OPTIONS = (
    f"--bind-address={LOOPBACK}",
    f"--advertise-address={LOOPBACK}",
    "--endpoint-reconciler-type=none",
    "--authorization-mode=RBAC",
    "--service-cluster-ip-range=127.99.0.0/24",
    "--service-account-issuer=https://stack.invalid",
    # This version of etcd is too old for streaming lists.
    "--feature-gates=WatchList=false",
    # A new node is then usable as soon as it is made.
    "--disable-admission-plugins=TaintNodesByCondition",
)
# At the default rate, a thousand pods take most of a minute.
CONTROLLER_OPTIONS = (
    "--leader-elect=false",
    "--secure-port=0",
    "--kube-api-qps=1000",
    "--kube-api-burst=2000",
)


@dataclass(frozen=True)
class ControlPlane:
    kubeconfig: Path
    api_server: Server
    admin: Admin

    def kubectl(self, *args: str, stdin: str | None = None) -> str:
        cache = self.kubeconfig.with_name("kubectl-cache")
        command = [program("kubectl"), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={cache}", *args]
        environment = {**os.environ, "KUBERC": "off"}
        result = subprocess.run(
            command, input=stdin or "", capture_output=True, text=True, timeout=120, env=environment
        )
        if result.returncode:
            raise RefusalError(f"kubectl {' '.join(args)}: {result.stderr.strip()}")
        return result.stdout

    def create(self, manifest: Json) -> Json:
        """Create an object of any kind whose plural just adds an s."""
        version, namespace = manifest["apiVersion"], manifest["metadata"].get("namespace")
        group = f"/apis/{version}" if "/" in version else f"/api/{version}"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return self.admin.request("POST", f"{group}{scope}/{manifest['kind'].lower()}s", manifest)

    def add_namespace(self, name: str) -> None:
        """Create a namespace, and wait for its default service account, without which pods are refused."""
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        self.api_server.wait_until(lambda: _takes_pods(self.admin, name))

    def remove_namespace(self, name: str) -> None:
        """Delete a namespace's Deployments, Jobs and pods at once. Kubernetes deletes the rest later."""
        self.admin.request("DELETE", f"/api/v1/namespaces/{name}")
        self.admin.request("DELETE", f"/apis/apps/v1/namespaces/{name}/deployments")
        self.admin.request(
            "DELETE", f"/apis/batch/v1/namespaces/{name}/jobs", {"propagationPolicy": "Background"}
        )
        self.admin.request("DELETE", f"/api/v1/namespaces/{name}/pods", {"gracePeriodSeconds": 0})

    def add_node(
        self,
        name: str,
        allocatable: Mapping[str, str] = manifests.ALLOCATABLE,
        labels: Mapping[str, str] | None = None,
        taints: Sequence[Mapping[str, str]] | None = None,
    ) -> None:
        self.create(manifests.node(name, allocatable, labels or {}, taints or ()))

    def remove_node(self, name: str) -> None:
        """Delete a node and its pods, which Kubernetes would otherwise leave for a minute."""
        self.admin.request("DELETE", f"/api/v1/nodes/{name}")
        for pod in self.admin.request("GET", f"/api/v1/pods?fieldSelector=spec.nodeName={name}")["items"]:
            namespace, only = pod["metadata"]["namespace"], f"metadata.name={pod['metadata']['name']}"
            # Delete by collection, so that a pod that has gone in the meantime causes no 404.
            path = f"/api/v1/namespaces/{namespace}/pods?fieldSelector={only}"
            self.admin.request("DELETE", path, {"gracePeriodSeconds": 0})

    def kill_node(self, name: str) -> None:
        """Make a node NotReady. Its pods then neither start nor finish terminating."""
        self._annotate_node(name, {manifests.DEAD: "true"})

    def revive_node(self, name: str) -> None:
        self._annotate_node(name, {manifests.DEAD: None})

    def hide_pods(self, name: str, count: int) -> None:
        """Use up pod slots that the scheduler thinks are free, so that the kubelet rejects pods."""
        self._annotate_node(name, {manifests.HIDDEN_PODS: str(count)})

    @contextmanager
    def placeholder_class(self) -> Iterator[None]:
        path, made = "/apis/scheduling.k8s.io/v1/priorityclasses", manifests.placeholder_class()
        self.admin.request("POST", path, made)
        try:
            yield
        finally:
            self.admin.request("DELETE", f"{path}/{made['metadata']['name']}")

    def token_for(self, namespace: str, service_account: str, **spec: object) -> str:
        """The keywords are fields of the TokenRequest's spec."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        return str(self.admin.request("POST", path, {"spec": spec})["status"]["token"])

    def kubeconfig_for(self, namespace: str, service_account: str) -> Path:
        """A kubeconfig with no more rights than the service account has."""
        file = self.kubeconfig.with_name(f"{namespace}.{service_account}.kubeconfig")
        return self.admin.write_kubeconfig(file, self.token_for(namespace, service_account))

    def _annotate_node(self, name: str, annotations: Json) -> None:
        self.admin.request("PATCH", f"/api/v1/nodes/{name}", {"metadata": {"annotations": annotations}})


@contextmanager
def control_plane(
    directory: Path,
    api_server_options: Sequence[str] = (),
    controller_options: Sequence[str] = (),
    *,
    addresses: Sequence[str] = (),
    stand_in_kubelet: bool = True,
) -> Iterator[ControlPlane]:
    """A new cluster with no nodes, which keeps its data, its logs and its kubeconfig in this directory.

    The API server's certificate names these addresses as well as loopback.
    """
    directory = directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    admin = Admin(free_port(), directory / "server.crt", secrets.token_hex(16))
    key = directory / "server.key"
    write_self_signed(admin.certificate, key, addresses)
    kubeconfig = admin.write_kubeconfig(directory / "kubeconfig", admin.token)
    etcd_port = free_port()

    with ExitStack() as servers:
        servers.enter_context(_etcd(directory, etcd_port))
        api_server = servers.enter_context(_api_server(directory, admin, key, etcd_port, api_server_options))
        if stand_in_kubelet:
            servers.enter_context(_kubelet(directory, kubeconfig))
        servers.enter_context(_scheduler(directory, kubeconfig))
        servers.enter_context(_controllers(directory, kubeconfig, admin, key, controller_options))
        yield ControlPlane(kubeconfig, api_server, admin)


def _etcd(directory: Path, port: int) -> Server:
    clients, peers = f"http://{LOOPBACK}:{port}", f"http://{LOOPBACK}:{free_port()}"
    command = [
        program("etcd"),
        f"--data-dir={directory / 'etcd'}",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
        "--unsafe-no-fsync",
    ]
    return Server("etcd", command, log=directory / "etcd.log", ready=lambda: listens(port))


def _api_server(directory: Path, admin: Admin, key: Path, etcd_port: int, options: Sequence[str]) -> Server:
    tokens = directory / "tokens.csv"
    tokens.touch(0o600)
    tokens.write_text(f"{admin.token},admin,admin,system:masters\n")
    command = [
        program("kube-apiserver"),
        *API_SERVER_OPTIONS,
        *options,
        f"--secure-port={admin.port}",
        f"--etcd-servers=http://{LOOPBACK}:{etcd_port}",
        f"--tls-cert-file={admin.certificate}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={tokens}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    log = directory / "api-server.log"
    return Server("kube-apiserver", command, log=log, ready=lambda: admin.request("GET", "/readyz") == {})


def controller_manager(kubeconfig: Path, *options: str) -> list[str]:
    return [
        program("kube-controller-manager"),
        *CONTROLLER_OPTIONS,
        *options,
        f"--kubeconfig={kubeconfig}",
        # The default is a directory under /usr, which the controller manager would try to create.
        f"--flex-volume-plugin-dir={kubeconfig.with_name('volume-plugins')}",
    ]


def _controllers(
    directory: Path, kubeconfig: Path, admin: Admin, key: Path, options: Sequence[str]
) -> Server:
    command = controller_manager(
        kubeconfig,
        *options,
        f"--service-account-private-key-file={key}",
        f"--root-ca-file={admin.certificate}",
    )
    log = directory / "controllers.log"
    return Server("kube-controller-manager", command, log=log, ready=lambda: _takes_pods(admin, "default"))


def _scheduler(directory: Path, kubeconfig: Path) -> Server:
    command = [program("kube-scheduler"), *CONTROLLER_OPTIONS, f"--kubeconfig={kubeconfig}"]
    # There is no readiness check: the scheduler serves nothing, and catches up with earlier objects.
    return Server("kube-scheduler", command, log=directory / "scheduler.log")


def _kubelet(directory: Path, kubeconfig: Path) -> Server:
    return Server(
        "The stand-in kubelet",
        [sys.executable, "-m", "loadtest.stack.kubelet", kubeconfig],
        log=directory / "kubelet.log",
        environment={"PYTHONPATH": str(REPOSITORY)},
    )


def _takes_pods(admin: Admin, namespace: str) -> bool:
    return bool(admin.request("GET", f"/api/v1/namespaces/{namespace}/serviceaccounts/default"))


def program(name: str) -> str:
    return str(conda_prefix("kubernetes", PACKAGES) / "bin" / name)
