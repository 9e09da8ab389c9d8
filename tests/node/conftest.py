"""Fixtures for tests on a real kubelet. Run them with `make test-node`, or `make test-node ARGS='-k NAME'`.

A test that uses any of these is marked `node`. It runs in the node's network, where it can reach the address
of any pod or Service, and nothing else.

`real_node`  The cluster, with one node of 8 cores. `real_node.plane` is the stack's usual `ControlPlane`.
             The node has `images.SUBLET` (with `sublet`, `python` and `sh`), `images.RELEASED` and
             `images.PAUSE`. Any other image fails to be pulled.
`release`    The chart, installed once with its defaults, and Kafka. See `Release`.
`team`       A new namespace and Grid, with helpers that add tenants, pools and tasks. See `Team`.
             All of it is removed after the test. If the test fails, the pods and Sublet's logs are printed.

    def test_a_task_runs(team):
        team.grid(cpu=2)
        team.tenant("alice", cpu=1)
        team.deployment_pool("alice", tenant="alice")
        team.submit("alice", "greet", "echo hello")
        assert team.wait("alice", "greet").result == "hello\\n"
"""

from pathlib import Path

import pytest

from loadtest.stack.node import cluster
from tests.node.release import prepared
from tests.node.team import new_team

FIRST, LAST = "test_upgrade.py", "test_outage.py"
"""FIRST upgrades from the last release and LAST uninstalls, so one installation serves all tests."""


def pytest_collection_modifyitems(items):
    places = [place for place, item in enumerate(items) if item.path.parent == Path(__file__).parent]
    ordered = sorted((items[p] for p in places), key=lambda item: {FIRST: -1, LAST: 1}.get(item.path.name, 0))
    for place, item in zip(places, ordered, strict=True):
        items[place] = item


@pytest.fixture(scope="session")
def uninstalled(real_node, tmp_path_factory):
    """The Helm release, which is installed only if an earlier test has installed it."""
    directory = tmp_path_factory.mktemp("kafka")
    with cluster.kafka_for_pods(directory) as kafka, prepared(real_node.plane, kafka) as release:
        yield release


@pytest.fixture
def release(uninstalled):
    if not uninstalled.is_installed:
        uninstalled.upgrade()
    return uninstalled


@pytest.fixture
def team(real_node, release, tmp_path):
    with new_team(real_node.machine, release, tmp_path) as team:
        yield team


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when != "teardown" and "uninstalled" in item.funcargs:
        report.sections.append(("The cluster", item.funcargs["uninstalled"].describe()))
    return report
