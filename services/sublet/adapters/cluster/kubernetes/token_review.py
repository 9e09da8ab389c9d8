"""Asks the API server whose token this is."""

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.controllers.framework.cluster import Identity

AUDIENCE = "sublet"
REVIEW_TIMEOUT_S = 5

_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"


async def identify(connection: ApiConnection, token: str) -> Identity | None:
    # The API server takes an empty token for a fault in the request, and not in the token.
    if not token:
        return None
    # Its own audience differs from cluster to cluster, and can be asked for only by naming none.
    for audiences in ([AUDIENCE], []):
        review = {
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenReview",
            "spec": {"token": token, "audiences": audiences},
        }
        status = (await connection.request("POST", _REVIEWS, review, timeout_s=REVIEW_TIMEOUT_S)).get(
            "status", {}
        )
        if status.get("authenticated"):
            return _service_account(status["user"])
    return None


def _service_account(user: Json) -> Identity | None:
    extra = user.get("extra", {})
    match user["username"].split(":"):
        case ["system", "serviceaccount", namespace, name]:
            pod, uid = (
                extra.get(f"authentication.kubernetes.io/pod-{key}", [None])[0] for key in ("name", "uid")
            )
            return Identity(namespace, name, pod, uid)
    return None
