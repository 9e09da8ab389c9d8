"""Pools, workers and tasks are keyed by `tenant/name`, as Kubernetes objects are by `namespace/name`."""

from sublet.api.policy import key_of


def worker_key(pool: str, pod_name: str) -> str:
    return key_of(tenant_of(pool), pod_name)


def tenant_of(key: str) -> str:
    return key.partition("/")[0]


def pod_set_key(pool: str, fingerprint: int) -> str:
    return f"{pool}#{fingerprint:08x}"


def gang_key(pool: str, namespace: str, name: str) -> str:
    return f"{pool}#{namespace}/{name}"


def is_pod_set(key: str) -> bool:
    return "#" in key


def pool_of(key: str) -> str:
    """The key of the Pool that has a pod set, or a gang of its own pods. The key of a Pool stays as it is."""
    return key.partition("#")[0]


def name_of(key: str) -> str:
    return key.partition("/")[2]
