"""The bus on Apache Kafka, through aiokafka.

`bus` produces, `reader` consumes, `group` joins consumer groups, and `admin` manages topics with the requests
of `metadata` and `durability`. `clients` starts the clients, with `settings`, `oauth` and `bootstrap`.
`errors` and `diagnosis` explain failures. Only `internals` touches aiokafka's private parts.
"""

from sublet.adapters.bus.kafka.bus import KafkaBus
from sublet.adapters.bus.kafka.settings import KafkaSettings

__all__ = ["KafkaBus", "KafkaSettings"]
