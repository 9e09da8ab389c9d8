from tests.servers.gateway.conftest import system

__all__ = ["system"]
