"""The chart on the control plane, and a fresh team for each test."""

import pytest

from loadtest.stack.rigs.chart import helm_release
from tests.cli.doctor.cluster.team import NODES, Team


@pytest.fixture(scope="package")
def plane(control_plane):
    with helm_release(control_plane, {"kafka": {"servers": "broker.invalid:9092"}}):
        control_plane.add_node("doctor-0", {"cpu": "8", "memory": "32Gi", "pods": "110"}, NODES)
        yield control_plane
        control_plane.remove_node("doctor-0")


@pytest.fixture
def team(plane):
    team = Team(plane)
    plane.add_namespace(team.namespace)
    yield team
    for kind in ("grids", "tenants", "headrooms", f"namespaces/{team.namespace}/pools"):
        plane.admin.request("DELETE", f"/apis/sublet.dev/v1alpha1/{kind}")
    plane.remove_namespace(team.namespace)
