"""The bus on Apache Kafka, through aiokafka.

`bus` produces, `reader` and `fetcher` consume, `group` joins groups, and `admin` and `metadata` keep topics.
`clients` starts the clients, with `settings`, `oauth` and `bootstrap`, and `errors` explains their failures.
Only `internals` touches aiokafka's private parts.
"""

from sublet.adapters.bus.kafka.bus import KafkaBus
from sublet.adapters.bus.kafka.settings import KafkaSettings

__all__ = ["KafkaBus", "KafkaSettings"]
