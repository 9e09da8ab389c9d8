"""URL paths of the API server's resources."""

from collections.abc import Callable
from urllib.parse import quote

from sublet.api.policy import API_VERSION

POLICY_KINDS = ("Grid", "Tenant", "Pool", "Headroom")

NAMESPACES_PATH = "/api/v1/namespaces"
NODES_PATH = "/api/v1/nodes"
DEPLOYMENTS_PATH = "/apis/apps/v1/deployments"
METRICS_PATH = "/apis/metrics.k8s.io/v1beta1"


def _collection(api: str, resource: str) -> Callable[[str], str]:
    """Return a function from a namespace to the path of its objects."""
    return lambda namespace: f"{api}/namespaces/{_segment(namespace)}/{resource}"


def _item(collection: Callable[[str], str]) -> Callable[[str, str], str]:
    """Return a function from a namespace and a name to the path of that object."""
    return lambda namespace, name: f"{collection(namespace)}/{_segment(name)}"


pods_path = _collection("/api/v1", "pods")
events_path = _collection("/api/v1", "events")
deployments_path = _collection("/apis/apps/v1", "deployments")
replica_sets_path = _collection("/apis/apps/v1", "replicasets")
jobs_path = _collection("/apis/batch/v1", "jobs")
leases_path = _collection("/apis/coordination.k8s.io/v1", "leases")

pod_path = _item(pods_path)
deployment_path = _item(deployments_path)
job_path = _item(jobs_path)
secret_path = _item(_collection("/api/v1", "secrets"))
template_path = _item(_collection("/api/v1", "podtemplates"))


def namespace_path(name: str) -> str:
    return f"{NAMESPACES_PATH}/{_segment(name)}"


def node_path(name: str) -> str:
    return f"{NODES_PATH}/{_segment(name)}"


def resources_path(kind: str, namespace: str = "") -> str:
    """The collection of one of Sublet's custom kinds, in one namespace or else in all of them."""
    scope = f"/namespaces/{_segment(namespace)}" if namespace else ""
    return f"/apis/{API_VERSION}{scope}/{kind.lower()}s"


def resource_path(kind: str, namespace: str, name: str) -> str:
    return f"{resources_path(kind, namespace)}/{_segment(name)}"


def _segment(name: str) -> str:
    return quote(name, safe="")
