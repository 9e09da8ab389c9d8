"""The bus on Apache Kafka."""

from sublet.adapters.bus.kafka.bus import KafkaBus
from sublet.adapters.bus.kafka.settings import KafkaSettings

__all__ = ["KafkaBus", "KafkaSettings"]
