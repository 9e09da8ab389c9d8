"""Serves an API group from this process, behind a real APIService."""

import json
import ssl
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.process import LOOPBACK
from sublet.adapters.cluster.kubernetes.http.connection import Json

Answerer = Callable[[str], Json | None]
"""Of a GET, by its path. `None` is a 404."""

_API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"
_PATIENCE_S = 60


@contextmanager
def aggregated_api(
    plane: ControlPlane, root: str, resources: Sequence[Json], answer: Answerer
) -> Iterator[None]:
    """`root` is `/apis/GROUP/VERSION`.

    An APIService that outlived its server would break discovery, and no namespace could be deleted.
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
        plane.create(
            {
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": {"namespace": "default", "name": name},
                "spec": {"type": "ExternalName", "externalName": LOOPBACK},
            }
        )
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
        plane.api_server.wait_until(lambda: bool(plane.admin.request("GET", root)), _PATIENCE_S)
        yield


def _withdraw(plane: ControlPlane, group: str, version: str) -> None:
    def is_gone() -> bool:
        return all(each["name"] != group for each in plane.admin.request("GET", "/apis")["groups"])

    plane.admin.request("DELETE", f"{_API_SERVICES}/{version}.{group}")
    plane.api_server.wait_until(is_gone, _PATIENCE_S)


@contextmanager
def _server(files: Path, answer: Answerer) -> Iterator[int]:
    class Handler(BaseHTTPRequestHandler):
        # Or each answer would wait for a handshake or an acknowledgement, and a benchmark would time that.
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            found = answer(urlsplit(self.path).path)
            body = json.dumps(found or {}).encode()
            self.send_response(HTTPStatus.OK if found else HTTPStatus.NOT_FOUND)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, *_: object) -> None:
            """Its requests are of no interest."""

    certificate, key = files.with_suffix(".crt"), files.with_suffix(".key")
    write_self_signed(certificate, key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        # Each handshake is left to its own thread, so that a silent client holds up no other.
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
