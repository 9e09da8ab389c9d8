"""A Deployment's strategy, while Sublet has it and after."""

import pytest

from sublet.adapters.cluster.kubernetes.names import ORIGINAL_STRATEGY
from sublet.controllers.framework.cluster import InstallGate, ReleaseDeployment


def rolling(**limits):
    return {"type": "RollingUpdate", "rollingUpdate": limits}


@pytest.mark.parametrize(
    ("own", "surge"),
    [
        (rolling(maxUnavailable="25%", maxSurge="25%"), "25%"),
        (rolling(maxUnavailable=1, maxSurge=0), "25%"),
        (rolling(maxUnavailable=0, maxSurge=3), 3),
        ({"type": "Recreate"}, "25%"),
    ],
    ids=["default", "no surge", "safe", "recreate"],
)
@pytest.mark.parametrize("by_webhook", [False, True], ids=["template", "webhook"])
async def test_no_pod_may_be_unavailable_until_the_deployment_is_handed_back(real, own, surge, by_webhook):
    await real.deployment(0, gated=False)
    real.change_deployment({"strategy": {"rollingUpdate": None} | own})

    assert await real.outcome(InstallGate(real.namespace, "worker", by_webhook)) == "done"
    assert real.settled_deployment()["spec"]["strategy"] == rolling(maxUnavailable=0, maxSurge=surge)

    assert await real.outcome(ReleaseDeployment(real.namespace, "worker")) == "done"
    deployment = real.settled_deployment()
    assert deployment["spec"]["strategy"] == own
    assert "sublet" not in str([deployment["metadata"].get(name) for name in ("labels", "annotations")])


@pytest.mark.parametrize("spoilt", ["{", "[]", '{"type": "Sometimes"}'])
async def test_a_spoilt_record_of_the_strategy_does_not_stop_the_hand_back(real, spoilt):
    await real.deployment(0)
    await real.outcome(InstallGate(real.namespace, "worker"))
    annotations = {"annotations": {ORIGINAL_STRATEGY: spoilt}}
    real.request("PATCH", f"{real.apps}/deployments/worker", {"metadata": annotations})

    assert await real.outcome(ReleaseDeployment(real.namespace, "worker")) == "done"

    await real.until(lambda: not real.deployments["worker"].gated)
