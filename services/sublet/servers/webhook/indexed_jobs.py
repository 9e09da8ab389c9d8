"""Makes a gang of the pods of an Indexed Job that asks for one."""

import asyncio
import logging

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.http.patches import setting_metadata
from sublet.adapters.cluster.kubernetes.http.paths import job_path
from sublet.adapters.cluster.kubernetes.names import GANG_SIZE
from sublet.adapters.cluster.kubernetes.read.objects import controller_of
from sublet.controllers.framework.cluster import ClusterError
from sublet.controllers.framework.cluster.objects import GANG

log = logging.getLogger("sublet.webhook")

_INDEX = "batch.kubernetes.io/job-completion-index"
_JOB_KEPT_S = 1
"""A Job's pods come in a burst, which shares one read of it."""
_READ_TIMEOUT_S = 2
"""The API server waits 3 s for the webhook."""


def asks_for_gang(job_metadata: Json) -> bool:
    said = (job_metadata.get("annotations", {}) | job_metadata.get("labels", {})).get(GANG, "false")
    return bool(said.strip().lower() != "false")


def gang_patch(pod: Json, job: Json) -> list[Json]:
    labels, annotations = (pod["metadata"].get(part, {}) for part in ("labels", "annotations"))
    if GANG not in labels and not asks_for_gang(job["metadata"]):
        return []
    name = "{name:.54}-{uid:.8}".format_map(job["metadata"])
    size = annotations.get(GANG_SIZE) or str(min(job["spec"]["parallelism"], job["spec"]["completions"]))
    return [
        *setting_metadata(pod, "labels", {GANG: name}),
        *setting_metadata(pod, "annotations", {GANG_SIZE: size}),
    ]


class IndexedJobs:
    def __init__(self, connection: ApiConnection) -> None:
        self._connection = connection
        self._reads: dict[str, asyncio.Task[Json | None]] = {}

    async def patch_for(self, namespace: str, pod: Json) -> list[Json]:
        """The patch is empty for a pod whose template already names both its gang and the size."""
        metadata = pod["metadata"]
        owner, annotations = controller_of(metadata), metadata.get("annotations", {})
        is_indexed = owner.get("kind") == "Job" and _INDEX in annotations
        if not is_indexed or (GANG in metadata.get("labels", {}) and GANG_SIZE in annotations):
            return []
        if (read := self._reads.get(uid := owner["uid"])) is None:
            read = self._reads[uid] = asyncio.create_task(self._read(namespace, owner["name"]))
            asyncio.get_running_loop().call_later(_JOB_KEPT_S, self._reads.pop, uid)
        job = await asyncio.shield(read)
        return gang_patch(pod, job) if job and job["metadata"]["uid"] == uid else []

    async def _read(self, namespace: str, name: str) -> Json | None:
        try:
            return await self._connection.get(job_path(namespace, name), _READ_TIMEOUT_S)
        except ClusterError as error:
            log.warning("Pods of Job %s/%s get no gang, since it cannot be read: %s", namespace, name, error)
            return None
