import pytest

from sublet.adapters.cluster.kubernetes import KubernetesCluster
from sublet.controllers.framework.cluster import ClusterError


async def test_missing_crds_are_named_in_one_line(control_plane):
    async with KubernetesCluster(control_plane.kubeconfig, watch_policy=True) as cluster:
        with pytest.raises(ClusterError, match=r"^The cluster lacks Sublet's CRDs: .* --policy\.$"):
            async with cluster.watch() as deltas:
                await anext(deltas)
