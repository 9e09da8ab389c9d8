from tests.servers.gateway.conftest import site

__all__ = ["site"]
