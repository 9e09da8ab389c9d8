"""Loads Sublet's credentials from a kubeconfig or a service account, and reloads them when they expire."""

import asyncio
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import yaml
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject
from kubernetes_asyncio.config import ConfigException, load_incluster_config
from kubernetes_asyncio.config.kube_config import KubeConfigLoader

from sublet.api import utf8
from sublet.controllers.framework.cluster import ClusterError

LOGIN_TIMEOUT_S = 20
"""A kubeconfig may name an exec plugin that fetches the token."""
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
TOKEN_LIFE_S = 60
"""How often to reload a token that has no stated expiry. The kubelet rotates its tokens well in advance."""
_SHORTEST_LIFE_S = 1
"""Without this minimum, an exec plugin whose clock is behind would run for every request."""


@dataclass(frozen=True)
class Credentials:
    """Credentials are equal if they present the same token and the same client certificate."""

    configuration: Configuration = field(compare=False, repr=False)
    token: str | None = field(repr=False)
    """The value of the Authorization header."""
    certificate: bytes | None = field(default=None, repr=False)
    expires_at: float | None = field(default=None, compare=False)
    """The expiry that an exec plugin has reported."""
    context: str | None = field(default=None, compare=False)


async def load_credentials(kubeconfig: Path | None, context: str | None = None) -> Credentials:
    """Pass `context` so that a later `kubectl config use-context` cannot bring in another cluster's token."""
    configuration = Configuration()
    # A proxy meant for the internet seldom reaches an API server. A kubeconfig's `proxy-url` still counts.
    configuration.trust_env = False
    if kubeconfig is None:
        try:
            load_incluster_config(configuration, try_refresh_token=False)
        except (ConfigException, OSError) as error:
            raise ClusterError(f"Outside a pod, Sublet needs a kubeconfig: {error}") from error
        return Credentials(configuration, configuration.api_key.get("BearerToken"))

    try:
        loader = KubeConfigLoader(_read(kubeconfig), context, config_base_path=str(kubeconfig.parent))
        async with asyncio.timeout(LOGIN_TIMEOUT_S):
            await loader.load_and_set(configuration)
        if not hasattr(loader, "host"):
            # The library would go on with localhost.
            raise ValueError("its cluster has no server")
        expiry = getattr(loader, "exec_plugin_expiry", None)
        return Credentials(
            configuration,
            configuration.api_key.get("BearerToken"),
            await asyncio.to_thread(Path(file).read_bytes) if (file := configuration.cert_file) else None,
            expiry.timestamp() if expiry else None,
            (loader.current_context or {}).get("name"),
        )
    except Exception as error:  # The loader checks little, and fails on a wrong shape in any way at all.
        raise ClusterError(f"Cannot use the kubeconfig {kubeconfig}: {_reason(error)}") from error


def own_namespace(kubeconfig: Path | None) -> str | None:
    """Return the pod's namespace, or that of the current context of a kubeconfig known to be valid."""
    if kubeconfig is None:
        return utf8.decode(_NAMESPACE_FILE.read_bytes()).strip() if _NAMESPACE_FILE.exists() else None
    current = KubeConfigLoader(_read(kubeconfig)).current_context
    namespace = current and current["context"].get("namespace")
    return str(namespace) if namespace else None


def _read(kubeconfig: Path) -> object:
    content = yaml.safe_load(utf8.decode(kubeconfig.read_bytes()))
    if not isinstance(content, dict):
        raise ValueError("it is not a YAML mapping")
    return content


def _reason(error: Exception) -> str:
    match error:
        case yaml.MarkedYAMLError(problem_mark=mark) if mark:
            # The parser's message quotes the line, which may hold a token.
            return f"line {mark.line + 1} is not valid YAML"
        case TimeoutError():
            return f"no token came within {LOGIN_TIMEOUT_S} s"
        case OSError(strerror=str(text)):
            return f"{text}: {error.filename}"
    return " ".join(str(error).split()) or "its current context, cluster or user is empty"


class Session(NamedTuple):
    client: RESTClientObject
    credentials: Credentials


class Login:
    def __init__(self, kubeconfig: Path | None, credentials: Credentials) -> None:
        self._kubeconfig = kubeconfig
        self._clients = [self._client_for(credentials)]
        self._loading: asyncio.Task[ClusterError | None] | None = None
        self._begin(credentials)

    async def close(self) -> None:
        if self._loading:
            self._loading.cancel()
            await asyncio.wait([self._loading])
        for client in self._clients:
            await client.close()

    async def session(self) -> Session:
        if time.time() >= self._renew_at:
            # If this fails, the old token may still work. Otherwise `renewed` raises the cause.
            await self._load()
        return self._session

    async def renewed(self, rejected: Session) -> Session | None:
        """Return the session to retry with after a 401, or `None` if the credentials have not changed."""
        if self._session.credentials == rejected.credentials and (error := await self._load()):
            raise error
        return None if self._session.credentials == rejected.credentials else self._session

    async def _load(self) -> ClusterError | None:
        """Requests that need new credentials at the same time share one run of the plugin."""
        if self._loading is None or self._loading.done():
            self._loading = asyncio.create_task(self._load_once())
        return await asyncio.shield(self._loading)

    async def _load_once(self) -> ClusterError | None:
        before = self._session.credentials
        try:
            credentials = await load_credentials(self._kubeconfig, before.context)
            if credentials.certificate != before.certificate:
                # The previous client stays open for the requests that it still has in flight.
                self._clients.append(self._client_for(credentials))
        except ClusterError as error:
            self._renew_at = time.time() + TOKEN_LIFE_S
            return error
        self._begin(credentials)
        while len(self._clients) > 2:
            await self._clients.pop(0).close()
        return None

    def _begin(self, credentials: Credentials) -> None:
        self._session = Session(self._clients[-1], credentials)
        now = time.time()
        if credentials.expires_at is not None:
            self._renew_at = max(credentials.expires_at, now + _SHORTEST_LIFE_S)
        else:
            self._renew_at = now + TOKEN_LIFE_S if credentials.token else float("inf")

    def _client_for(self, credentials: Credentials) -> RESTClientObject:
        try:
            return RESTClientObject(credentials.configuration)
        except OSError as error:
            source = f"the kubeconfig {self._kubeconfig}" if self._kubeconfig else "the service account"
            raise ClusterError(f"Cannot use the certificates of {source}: {error}") from error
