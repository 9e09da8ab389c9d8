"""URL paths of the API server's resources."""

from urllib.parse import quote

from sublet.api.policy import API_VERSION

NODES_PATH = "/api/v1/nodes"
DEPLOYMENTS_PATH = "/apis/apps/v1/deployments"
METRICS_PATH = "/apis/metrics.k8s.io/v1beta1"


def node_path(name: str) -> str:
    return f"{NODES_PATH}/{_segment(name)}"


def pods_path(namespace: str) -> str:
    return f"/api/v1/namespaces/{_segment(namespace)}/pods"


def pod_path(namespace: str, name: str) -> str:
    return f"{pods_path(namespace)}/{_segment(name)}"


def deployments_path(namespace: str) -> str:
    return f"/apis/apps/v1/namespaces/{_segment(namespace)}/deployments"


def deployment_path(namespace: str, name: str) -> str:
    return f"{deployments_path(namespace)}/{_segment(name)}"


def replica_sets_path(namespace: str) -> str:
    return f"/apis/apps/v1/namespaces/{_segment(namespace)}/replicasets"


def template_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{_segment(namespace)}/podtemplates/{_segment(name)}"


def jobs_path(namespace: str) -> str:
    return f"/apis/batch/v1/namespaces/{_segment(namespace)}/jobs"


def job_path(namespace: str, name: str) -> str:
    return f"{jobs_path(namespace)}/{_segment(name)}"


def leases_path(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{_segment(namespace)}/leases"


def events_path(namespace: str) -> str:
    return f"/api/v1/namespaces/{_segment(namespace)}/events"


def resources_path(kind: str, namespace: str = "") -> str:
    """The collection of one of Sublet's custom kinds, in one namespace or else in all of them."""
    scope = f"/namespaces/{_segment(namespace)}" if namespace else ""
    return f"/apis/{API_VERSION}{scope}/{kind.lower()}s"


def resource_path(kind: str, namespace: str, name: str) -> str:
    return f"{resources_path(kind, namespace)}/{_segment(name)}"


def _segment(name: str) -> str:
    return quote(name, safe="")
