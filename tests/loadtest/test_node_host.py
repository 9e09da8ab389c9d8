"""On a host that cannot run the real node, `make test-node` fails and says why."""

import pytest

from loadtest.stack.node import cgroups
from loadtest.stack.node.machine import Machine, NodeError, check_host


def test_every_obstacle_is_named_at_once(monkeypatch, tmp_path):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(cgroups, "hierarchies", dict)

    with pytest.raises(NodeError) as refusal:
        check_host()

    for obstacle in ("It needs root", "apt-get, from Debian's package apt", "It needs cgroup v1"):
        assert obstacle in str(refusal.value)


def test_a_node_test_under_plain_pytest_names_the_make_target(monkeypatch):
    monkeypatch.delenv("SUBLET_STACK_NODE", raising=False)

    with pytest.raises(NodeError, match="make test-node"):
        Machine.from_environment()
