"""The eviction of a tenant's own pod whose deadline cannot be written."""

import pytest

from sublet.adapters.cluster.kubernetes.http.connection import StatusError
from sublet.adapters.cluster.kubernetes.write.calls import perform
from sublet.controllers.framework.cluster import Evict
from tests.adapters.cluster.samples import pod


class RejectsPatches:
    def __init__(self, code):
        self._code = code
        self.evictions = 0

    async def get(self, path):
        return pod(resourceVersion="7")

    async def patch(self, path, patch):
        raise StatusError(self._code, {})

    async def request(self, method, path, body):
        self.evictions += path.endswith("/eviction")


@pytest.mark.parametrize(
    ("code", "outcome", "evictions"),
    [(403, "done", 1), (422, "done", 1), (409, "failed", 0), (500, "failed", 0)],
)
async def test_the_pod_goes_all_the_same_unless_the_patch_could_yet_succeed(code, outcome, evictions):
    server = RejectsPatches(code)
    result = await perform(server, Evict("apps", "worker-1", "1", 30, deadline=1_800_000_000))
    assert (result.outcome, server.evictions) == (outcome, evictions)
