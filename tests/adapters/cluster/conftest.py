import json
from contextlib import AsyncExitStack

import pytest

from loadtest.stack.faulty_cluster import FaultyCluster
from loadtest.stack.faulty_cluster.embedded import ExtendedEmbeddedCluster
from loadtest.stack.servers.http import http_stand_in
from sublet.adapters.cluster.kubernetes import KubernetesCluster
from sublet.adapters.cluster.simulated.placeholders import NAMESPACE
from tests.adapters.cluster.fixtures import connection, real  # noqa: F401
from tests.adapters.cluster.worlds import EmbeddedWorld, on_kubernetes


@pytest.fixture(params=["embedded", "control_plane"], ids=["embedded", "kubernetes"])
def plane(request):
    return None if request.param == "embedded" else request.getfixturevalue(request.param)


@pytest.fixture
async def world(plane):
    """Each side of the port in turn."""
    embedded = EmbeddedWorld(ExtendedEmbeddedCluster(FaultyCluster(pod_start_s=0.001)), NAMESPACE)
    async with on_kubernetes(plane) if plane else embedded.watched() as world:
        yield world


@pytest.fixture
def kubeconfig(tmp_path):
    def write(server, authority=None, **user):
        trust = {"certificate-authority": str(authority)} if authority else {}
        content = {
            "clusters": [
                {"name": "it", "cluster": {"server": server, **trust} if server else {"sever": "a typo"}}
            ],
            "users": [{"name": "it", "user": user}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(content))
        return tmp_path / "kubeconfig"

    return write


@pytest.fixture
async def served_by(kubeconfig):
    async with AsyncExitStack() as stack:

        async def serve(handler, **user):
            url = await stack.enter_async_context(http_stand_in(handler))
            path = kubeconfig(url, **user)
            return await stack.enter_async_context(KubernetesCluster(path))

        yield serve
