"""Blocking requests to the stack's API server as its administrator, without the start-up cost of kubectl."""

import http.client
import json
import ssl
from contextlib import closing
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from loadtest.stack.process import LOOPBACK
from sublet.adapters.cluster.kubernetes.http.connection import Json


class RefusalError(OSError):
    """The API server, kubectl or Helm refused. As an `OSError`, it means "not yet" to `Server.wait_until`."""


@dataclass(frozen=True)
class Admin:
    port: int
    certificate: Path
    token: str

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        """Send a request. A PATCH is a merge patch, and a plain-text response is returned as `{}`."""
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        trust = ssl.create_default_context(cafile=self.certificate)
        with closing(http.client.HTTPSConnection(LOOPBACK, self.port, timeout=30, context=trust)) as server:
            server.request(method, path, None if body is None else json.dumps(body), headers)
            response = server.getresponse()
            text = response.read().decode()
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise RefusalError(f"{method} {path} got {response.status}: {text}")
        return dict(json.loads(text)) if text.startswith("{") else {}

    def write_kubeconfig(self, path: Path, token: str) -> Path:
        cluster = {
            "server": f"https://{LOOPBACK}:{self.port}",
            "certificate-authority": str(self.certificate),
        }
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "stack", "cluster": cluster}],
            "users": [{"name": "stack", "user": {"token": token}}],
            "contexts": [{"name": "stack", "context": {"cluster": "stack", "user": "stack"}}],
            "current-context": "stack",
        }
        path.touch(0o600)
        path.write_text(json.dumps(kubeconfig, indent=2))
        return path
