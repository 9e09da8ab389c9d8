"""A cluster that is only read."""

import logging

from sublet.adapters.cluster.dry_run import DryRunCluster
from sublet.adapters.cluster.embedded import EmbeddedCluster
from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.controllers.framework.cluster import Deployment, InstallGate, Scale


async def test_a_call_that_is_repeated_is_logged_once_and_never_made(caplog):
    caplog.set_level(logging.INFO)
    simulated, deployment = SimulatedCluster(1), Deployment("apps", "worker", 0, {}, gated=False)
    simulated.put_deployment(deployment, 0)
    cluster = DryRunCluster(EmbeddedCluster(simulated))

    for call in (InstallGate("apps", "worker"), *(Scale("apps", "worker", n, 0) for n in (3, 3, 5, 5))):
        assert (await cluster.call(call)).outcome == "skipped"

    assert simulated.deployments == {"apps/worker": deployment}
    assert caplog.messages[1:] == [
        "Would scale Deployment apps/worker from 0 to 3.",
        "Would scale Deployment apps/worker from 0 to 5.",
    ]
