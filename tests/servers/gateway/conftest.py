import pytest

from tests.servers.gateway.system import running_system


@pytest.fixture
async def system(tmp_path):
    async with running_system(tmp_path) as system:
        yield system
