"""The lag of a Kafka consumer group, read without joining the group.

Start at `source`, which takes a reading. `lag` turns offsets and members into counts, and `markers` tells
records from transaction markers. `cluster` finds the brokers to ask, and `broker` asks one of them, with a
`gatherer` for each kind of request. `link` keeps a connection, `login` reads the Secret, and `protocol` has
the requests that aiokafka lacks.
"""

from sublet.adapters.sources.kafka.source import KafkaSource

__all__ = ["KafkaSource"]
