from tests.adapters.cluster.fixtures import connection, real  # noqa: F401
