"""Keeps a Deployment's strategy from deleting busy workers, and restores the one that it had.

With `Recreate`, or any `maxUnavailable` but 0, the Deployment controller deletes old pods at once. With 0 it
waits for new ones, which lets Sublet retire each old worker when that is idle.
"""

from contextlib import suppress

import orjson

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.http.patches import setting_metadata
from sublet.adapters.cluster.kubernetes.names import ORIGINAL_STRATEGY

_NONE = (0, "0%")
_DEFAULT_SURGE = "25%"


def rolls_safely(deployment: Json) -> bool:
    return _rolling_update(deployment).get("maxUnavailable") in _NONE


def safe_strategy(deployment: Json) -> list[Json]:
    """Return the JSON patch that makes the strategy safe. It is empty if the strategy is safe already."""
    # Kubernetes refuses a strategy that can neither add a pod nor remove one, which a merge can leave.
    surge = _rolling_update(deployment).get("maxSurge", 0)
    if rolls_safely(deployment):
        surging = {"op": "add", "path": "/spec/strategy/rollingUpdate/maxSurge", "value": _DEFAULT_SURGE}
        return [surging] if surge in _NONE else []
    rolling = {"maxUnavailable": 0, "maxSurge": _DEFAULT_SURGE if surge in _NONE else surge}
    own = deployment["spec"]["strategy"] if _rolling_update(deployment) else {"type": "Recreate"}
    original = {ORIGINAL_STRATEGY: orjson.dumps(own).decode()}
    return [
        {"op": "add", "path": "/spec/strategy", "value": {"type": "RollingUpdate", "rollingUpdate": rolling}},
        *setting_metadata(deployment, "annotations", original),
    ]


def original_strategy(deployment: Json) -> Json:
    """Return the merge patch that restores the strategy. It is empty if someone has replaced Sublet's."""
    original = deployment["metadata"].get("annotations", {}).get(ORIGINAL_STRATEGY, "")
    # Anyone who may edit the Deployment can corrupt the annotation, which must not block its release.
    with suppress(orjson.JSONDecodeError, TypeError):
        if rolls_safely(deployment):
            return {"strategy": {"rollingUpdate": None} | orjson.loads(original)}
    return {}


def _rolling_update(deployment: Json) -> Json:
    """A server-side apply of `Recreate` leaves Sublet's `rollingUpdate` beside it, where it has no effect."""
    strategy = deployment["spec"].get("strategy", {})
    return {} if strategy.get("type") == "Recreate" else strategy.get("rollingUpdate") or {}
