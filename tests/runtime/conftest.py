from tests.adapters.bus.conftest import bus, name, partition, partitions, unopened_bus

__all__ = ["bus", "name", "partition", "partitions", "unopened_bus"]
