"""Fixtures on a real control plane, which the tests of the webhook and the failsafe use too."""

import pytest

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection
from tests.adapters.cluster.worlds import on_kubernetes


@pytest.fixture
async def real(control_plane):
    async with on_kubernetes(control_plane) as world:
        yield world


@pytest.fixture
async def connection(control_plane):
    connection = await ApiConnection.open(control_plane.kubeconfig)
    yield connection
    await connection.close()
