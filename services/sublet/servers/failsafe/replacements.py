"""Records each pool's number of workers in a label on its Deployment, and lifts gates until that many run."""

from sublet.adapters.cluster.kubernetes.deployments.replica_sets import pods_of, replica_sets_of, ungate_pod
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.http.paths import DEPLOYMENTS_PATH, deployment_path
from sublet.adapters.cluster.kubernetes.names import INSTALLATION, RELEASED, WORKERS
from sublet.adapters.cluster.kubernetes.read.objects import has_gate, recorded_workers
from sublet.controllers.framework.cluster import Deployment


async def record_workers(
    connection: ApiConnection, installation: str, deployment: Deployment, count: int
) -> None:
    labels = {WORKERS: str(count), INSTALLATION: installation}
    await connection.patch(
        deployment_path(deployment.namespace, deployment.name), {"metadata": {"labels": labels}}
    )


async def deployments_of(connection: ApiConnection, installation: str) -> list[Json]:
    selector = f"{INSTALLATION}={installation},!{RELEASED}"
    return list((await connection.get(DEPLOYMENTS_PATH, labelSelector=selector))["items"])


async def replace_lost_workers(connection: ApiConnection, deployment: Json) -> list[str]:
    """Lift the gates of as many pods as the Deployment lacks, and return their names."""
    count = recorded_workers(deployment) or 0
    if deployment["status"].get("readyReplicas", 0) >= count:
        return []
    # The oldest template goes first, since it is known to work, and an outage is no time for a rollout.
    replica_sets = [
        each for each in await replica_sets_of(connection, deployment) if each["spec"]["replicas"]
    ]
    chosen = replacements_among(await pods_of(connection, replica_sets[::-1]), count)
    # Another failsafe may have been quicker, or the pod may be gone. The next round counts again.
    return [pod["metadata"]["name"] for pod in chosen if await ungate_pod(connection, pod, {})]


def replacements_among(pods: list[Json], count: int) -> list[Json]:
    """The choice is deterministic, so several failsafes together start no more pods than one would."""
    staying = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    gated = [pod for pod in staying if has_gate(pod["spec"])]
    return gated[: max(0, count - (len(staying) - len(gated)))]
