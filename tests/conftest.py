"""The real servers that tests may ask for, and a guard that keeps tests away from all others."""

import math
import os

import pytest

QUEUE_SERVERS = {"redis_server", "postgres_server", "prometheus", "rabbitmq", "moto"}
SUBLET_SERVERS = {"kafka", "secure_kafka", "control_plane"}
SECOND_HALF_FROM = "tests/real/test_outage.py"
"""This splits the tests on real servers into two halves that take about as long."""
STACK_SETTINGS = {"SUBLET_STACK_CACHE", "SUBLET_STACK_NODE"}

pytest.register_assert_rewrite("tests.real.story_checks", "tests.controllers.scaler.recount")


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    # Import late, so that a run without servers does not load the installer.
    from loadtest.stack.servers.kafka import kafka

    with kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture(scope="session")
def secure_kafka(tmp_path_factory):
    from loadtest.stack.servers.secure_kafka import secure_kafka

    with secure_kafka(tmp_path_factory.mktemp("secure-kafka")) as broker:
        yield broker


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    from loadtest.stack.kubernetes.control_plane import control_plane

    with control_plane(tmp_path_factory.mktemp("kubernetes")) as plane:
        yield plane


@pytest.fixture(scope="session")
def real_node(tmp_path_factory):
    from loadtest.stack.node.cluster import real_node

    with real_node(tmp_path_factory.mktemp("node")) as node:
        yield node


@pytest.fixture(scope="session", autouse=True)
def no_outside_settings(tmp_path_factory):
    """A developer's own cluster and broker must be out of reach, for fixtures of every scope."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(tmp_path_factory.getbasetemp() / "no-such-kubeconfig"))
        settings = {name for name in os.environ if name.startswith(("SUBLET_", "OTEL_"))} - STACK_SETTINGS
        for name in (*settings, "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def no_progress_line():
    """The line appears by wall time, so what a command writes to standard error would depend on the load."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sublet.cli.progress._QUIET_FOR_S", math.inf)
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests that use a real server or the real node, before `-m` selects by marker.

    A fixture that picks its server with `getfixturevalue` is known by its parameter: the server's name.
    """
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        names = {*item.fixturenames, *(value for value in parameters if isinstance(value, str))}
        if names & (QUEUE_SERVERS | SUBLET_SERVERS):
            item.add_marker(pytest.mark.real)
        if "real_node" in names:
            item.add_marker(pytest.mark.node)
        item.add_marker(pytest.mark.xdist_group(_group_of(item, names)))


def _group_of(item, servers):
    """One process runs all the tests of a group, in order, so that they share their fixtures.

    The tests on real servers mostly wait, so they run as two halves, each with servers of its own. Those
    that need only a source's server are a third group.
    """
    if not item.get_closest_marker("real"):
        return f"{item.path.parent.name}.{item.path.stem}"
    if servers & QUEUE_SERVERS and not servers & SUBLET_SERVERS:
        return "real-queues"
    return "real-1" if item.nodeid < SECOND_HALF_FROM else "real-2"
