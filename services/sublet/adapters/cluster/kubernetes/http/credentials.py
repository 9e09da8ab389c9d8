"""Loads the API server's address and Sublet's credentials from a kubeconfig or the pod's service account."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException, load_incluster_config
from kubernetes_asyncio.config.kube_config import KubeConfigLoader

from sublet.api import utf8
from sublet.controllers.framework.cluster import ClusterError

LOGIN_TIMEOUT_S = 20
"""A kubeconfig may name an exec plugin that fetches the token."""
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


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
