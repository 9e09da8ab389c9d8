"""Authenticates a service account's token with a TokenReview."""

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.controllers.framework.cluster import Identity

AUDIENCE = "sublet"
REVIEW_TIMEOUT_S = 5

_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"


async def identify(connection: ApiConnection, token: str) -> Identity | None:
    # The API server rejects an empty token as a bad request, instead of reporting it as unauthenticated.
    if not token:
        return None
    # The API server's own audience differs between clusters, and is selected by naming no audience.
    for audiences in ([AUDIENCE], []):
        spec = {"token": token, "audiences": audiences}
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": spec}
        answer = await connection.request("POST", _REVIEWS, review, timeout_s=REVIEW_TIMEOUT_S)
        if answer.get("status", {}).get("authenticated"):
            return _service_account(answer["status"]["user"])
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
