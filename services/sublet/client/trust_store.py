"""Finds the CA that verifies the gateway's certificate: in a file, in the system, or in a ConfigMap.

The gateway behind the Service NAME publishes its CA in the ConfigMap NAME-ca, which every pod may read. That
read is verified with the API server's CA, which the kubelet mounts in each pod.
"""

import asyncio
import os
import re
import ssl
import time
from contextlib import suppress
from http import HTTPStatus
from os import PathLike
from pathlib import Path
from urllib.parse import urlsplit

from sublet.client.errors import SubletError, UnavailableError

POD_CREDENTIALS = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_SERVICE = re.compile(r"(?P<name>[-a-z0-9]+-gateway)(\.(?P<namespace>[-a-z0-9]+)(\.svc(\..*)?)?)?")
_READ_AGAIN_AFTER_S = 2
_RESPONSE_TIMEOUT_S = 10


class TrustStore:
    def __init__(self, url: str, ca_file: str | PathLike[str] | None) -> None:
        self._ca_file = ca_file
        self._service = _SERVICE.fullmatch(urlsplit(url).hostname or "")
        self._next_read_at = 0.0
        self._lock: asyncio.Lock | None = None
        self._failure: SubletError | None = None
        self.context: ssl.SSLContext | bool = _context_of_file(ca_file) if ca_file else True

    @property
    def is_published(self) -> bool:
        """Whether the CA comes from the cluster."""
        return bool(self._service and not self._ca_file and "KUBERNETES_SERVICE_HOST" in os.environ)

    async def reload(self) -> None:
        """Read the CA again after a failed verification. Concurrent callers share one read."""
        self._lock = self._lock or asyncio.Lock()
        async with self._lock:
            if time.monotonic() >= self._next_read_at:
                self._failure = None
                try:
                    if self._ca_file:
                        self.context = _context_of_file(self._ca_file)
                    elif self.is_published:
                        self.context = await self._read_published()
                except SubletError as error:
                    self._failure = error
                self._next_read_at = time.monotonic() + _READ_AGAIN_AFTER_S
            if self._failure:
                raise self._failure.with_traceback(None)

    def forget_event_loop(self) -> None:
        self._lock = None

    async def _read_published(self) -> ssl.SSLContext:
        import aiohttp

        assert self._service is not None
        name = f"{self._service['name']}-ca"
        try:
            token = (POD_CREDENTIALS / "token").read_text().strip()
            namespace = self._service["namespace"] or (POD_CREDENTIALS / "namespace").read_text().strip()
            cluster_ca = ssl.create_default_context(cafile=POD_CREDENTIALS / "ca.crt")
        except OSError:
            raise SubletError(
                "This pod has no credentials for the Kubernetes API, so it cannot read the gateway's CA. "
                f"Mount the ConfigMap {name}, and set SUBLET_CA_FILE to its ca.crt. "
                "The chart's value gateway.caNamespaces puts a copy in this namespace."
            ) from None
        host = os.environ["KUBERNETES_SERVICE_HOST"]
        port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        failed = f"Cannot read the gateway's CA from the ConfigMap {namespace}/{name}"
        try:
            async with (
                aiohttp.ClientSession() as session,
                session.get(
                    f"{server}/api/v1/namespaces/{namespace}/configmaps/{name}",
                    headers={"Authorization": f"Bearer {token}"},
                    ssl=cluster_ca,
                    timeout=aiohttp.ClientTimeout(total=_RESPONSE_TIMEOUT_S),
                    allow_redirects=False,
                ) as response,
            ):
                if response.status != HTTPStatus.OK:
                    raise UnavailableError(f"{failed}: Kubernetes answered {response.status}.")
                authorities = (await response.json()).get("data", {}).get("ca.crt")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UnavailableError(f"{failed}: {str(error) or 'Timed out'}.") from None
        with suppress(ssl.SSLError, TypeError):
            if authorities:
                return ssl.create_default_context(cadata=authorities)
        raise UnavailableError(f"{failed}: it has no certificate in ca.crt.")


def _context_of_file(ca_file: str | PathLike[str]) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise SubletError(f"{ca_file}: {error.strerror}.") from None
