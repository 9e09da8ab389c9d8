"""The queues that a Pool can name as its sources of demand."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from sublet.api.policy.addresses import HTTP_URL, MANAGEMENT_URL, POSTGRES_URL, REDIS_URL, Servers
from sublet.api.policy.base import ObjectName, Spec
from sublet.api.units import Duration

_Text = Annotated[str, Field(min_length=1, max_length=2048)]
_Query = Annotated[str, Field(min_length=1, max_length=10_000)]


def _not_too_often(interval_s: float) -> float:
    if interval_s < 0.1:
        raise ValueError("must be at least 100ms")
    return interval_s


def _each_once(topics: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(topics)) < len(topics):
        raise ValueError("names a topic twice")
    return topics


class _QueueSpec(Spec):
    @model_validator(mode="before")
    @classmethod
    def _nothing_of_the_source(cls, written: object) -> object:
        for name in ("secretRef", "interval"):
            if isinstance(written, dict) and name in written:
                raise ValueError(f"{name} belongs beside this block, and not inside it")
        return written


class KafkaLag(_QueueSpec):
    servers: Servers
    """The brokers, as `HOST:PORT,...`."""
    group: _Text
    """The consumer group of the pool's workers."""
    topics: Annotated[tuple[_Text, ...], Field(min_length=1, max_length=100), AfterValidator(_each_once)]
    """The topics that the group reads."""


class RedisQueue(_QueueSpec):
    url: Annotated[_Text, AfterValidator(REDIS_URL)] | None = None
    """Such as `redis://redis:6379/0`, or `rediss://` for TLS. The default is the Secret's `url`."""
    list: _Text | None = None
    """The key of a list."""
    stream: _Text | None = None
    """In place of `list`, the key of a stream."""
    group: _Text | None = None
    """The stream's consumer group."""

    @model_validator(mode="after")
    def _a_list_or_a_stream(self) -> Self:
        if (self.list is None) == (self.stream is None):
            raise ValueError("needs either list or stream, and not both")
        if self.group is not None and self.stream is None:
            raise ValueError("group is for a stream, and a list has none")
        return self


class RabbitMqQueue(_QueueSpec):
    url: Annotated[_Text, AfterValidator(MANAGEMENT_URL)] | None = None
    """The management API, such as `http://rabbit:15672`. The default is the Secret's `url`."""
    queue: _Text
    """The queue's name."""
    vhost: _Text = "/"
    """The queue's virtual host."""


class SqsQueue(_QueueSpec):
    queue_url: Annotated[_Text, AfterValidator(HTTP_URL)]
    """The queue's URL. Requests go to its host."""
    region: _Text
    """Such as `eu-west-1`."""


class PostgresQuery(_QueueSpec):
    url: Annotated[_Text, AfterValidator(POSTGRES_URL)] | None = None
    """Such as `postgresql://db/app`. The default is the Secret's `url`."""
    query: _Query
    """A query that gives one row: the number of waiting tasks, and optionally that of running ones."""


class PrometheusQuery(_QueueSpec):
    url: Annotated[_Text, AfterValidator(HTTP_URL)]
    """Such as `http://prometheus:9090`."""
    waiting: _Query
    """PromQL for the number of waiting tasks."""
    running: _Query | None = None
    """PromQL for the number of running tasks."""
    org_id: Annotated[str, Field(pattern=r"^[!-~]+$", max_length=1024)] | None = None
    """The tenant to query in Mimir, Cortex or Thanos."""


Queue = KafkaLag | RedisQueue | RabbitMqQueue | SqsQueue | PostgresQuery | PrometheusQuery


class SecretRef(Spec):
    name: ObjectName


class SourceSpec(Spec):
    kafka: KafkaLag | None = None
    """The lag of a Kafka consumer group."""
    redis: RedisQueue | None = None
    """A Redis list, or a stream's consumer group."""
    rabbitmq: RabbitMqQueue | None = None
    """A RabbitMQ queue."""
    sqs: SqsQueue | None = None
    """An Amazon SQS queue."""
    postgres: PostgresQuery | None = None
    """A query to PostgreSQL."""
    prometheus: PrometheusQuery | None = None
    """Queries to Prometheus."""
    secret_ref: SecretRef | None = None
    """A Secret with the credentials. It must be in the Pool's namespace, with the label
    `sublet.dev/source`."""
    interval: Annotated[Duration, AfterValidator(_not_too_often)] | None = None
    """How often the source is read. The default depends on its kind, and the minimum is 100ms."""

    @model_validator(mode="after")
    def _one_queue(self) -> Self:
        if len(self._queues()) != 1:
            raise ValueError("needs exactly one of kafka, redis, rabbitmq, sqs, postgres and prometheus")
        if self.secret_ref is None and getattr(self.queue, "url", "") is None:
            raise ValueError(f"needs {self.kind}.url, or a secretRef whose Secret has the key url")
        return self

    def overlaps(self, other: "SourceSpec") -> bool:
        """Whether both read the same queue, whose tasks would then count twice."""
        mine, theirs = self.queue, other.queue
        if isinstance(mine, KafkaLag) and isinstance(theirs, KafkaLag):
            is_one_group = (mine.servers, mine.group) == (theirs.servers, theirs.group)
            return is_one_group and not set(mine.topics).isdisjoint(theirs.topics)
        # A Secret may name another server, or a user who sees other rows.
        has_own_address = isinstance(mine, SqsQueue) or (
            isinstance(mine, RedisQueue | RabbitMqQueue) and mine.url is not None
        )
        return mine == theirs and (has_own_address or self.secret_ref == other.secret_ref)

    def _queues(self) -> list[tuple[str, Queue]]:
        return [(name, value) for name, value in self if isinstance(value, Queue)]

    @property
    def kind(self) -> str:
        return self._queues()[0][0]

    @property
    def queue(self) -> Queue:
        return self._queues()[0][1]
