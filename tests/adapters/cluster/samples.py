"""A pod as the API server gives it, and the call that admits it."""

from sublet.controllers.framework.cluster import Admit

ADMIT = Admit("apps", "worker-1", "1", "seat-1", "node-1")


def pod(status=None, spec=None, **metadata):
    metadata = {"namespace": "apps", "name": "worker-1", "uid": "1", **metadata}
    return {"metadata": metadata, "spec": {"containers": [], **(spec or {})}, "status": status or {}}
