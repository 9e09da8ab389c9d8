"""Serves an API group from this process, behind a real APIService."""

import json
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.manifests import core_object
from loadtest.stack.process import LOOPBACK
from loadtest.stack.servers.http import threaded_http_stand_in
from sublet.adapters.cluster.kubernetes.http.connection import Json

Answerer = Callable[[str], Json | None]
"""Returns the response to a GET of this path, or `None` for a 404."""

_API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"


@contextmanager
def aggregated_api(
    plane: ControlPlane, root: str, resources: Sequence[Json], answer: Answerer
) -> Iterator[None]:
    """Register an APIService for `root`, which is `/apis/GROUP/VERSION`, for the length of the block.

    An APIService that outlived its server would break discovery, and no namespace could then be deleted.
    """
    group, version = root.split("/")[2:]
    name = group.replace(".", "-")
    listing = {
        "kind": "APIResourceList",
        "apiVersion": "v1",
        "groupVersion": f"{group}/{version}",
        "resources": resources,
    }
    with ExitStack() as undo:
        port = undo.enter_context(
            _server(plane.kubeconfig.with_name(name), lambda path: listing if path == root else answer(path))
        )
        external = {"type": "ExternalName", "externalName": LOOPBACK}
        plane.create(core_object("Service", "default", name, spec=external))
        undo.callback(plane.admin.request, "DELETE", f"/api/v1/namespaces/default/services/{name}")
        spec = {
            "group": group,
            "version": version,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "service": {"namespace": "default", "name": name, "port": port},
            "insecureSkipTLSVerify": True,
        }
        plane.admin.request("POST", _API_SERVICES, {"metadata": {"name": f"{version}.{group}"}, "spec": spec})
        undo.callback(_withdraw, plane, group, version)
        plane.api_server.wait_until(lambda: plane.admin.request("GET", root))
        yield


def _withdraw(plane: ControlPlane, group: str, version: str) -> None:
    def is_gone() -> bool:
        return all(each["name"] != group for each in plane.admin.request("GET", "/apis")["groups"])

    plane.admin.request("DELETE", f"{_API_SERVICES}/{version}.{group}")
    plane.api_server.wait_until(is_gone)


def _server(files: Path, answer: Answerer) -> AbstractContextManager[int]:
    def respond(path: str, _body: bytes) -> bytes | None:
        return json.dumps(found).encode() if (found := answer(path)) else None

    certificate, key = files.with_suffix(".crt"), files.with_suffix(".key")
    write_self_signed(certificate, key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return threaded_http_stand_in(respond, tls=tls)
