import pytest

from tests.servers.gateway.site import site_up


@pytest.fixture
async def site(tmp_path):
    async with site_up(tmp_path) as site:
        yield site
