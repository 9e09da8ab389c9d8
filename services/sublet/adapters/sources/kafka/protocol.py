"""The versions of Kafka's requests that aiokafka lacks, and the meaning of their error codes to a source."""

from typing import Any

from aiokafka import errors
from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.types import (
    Array,
    Boolean,
    Bytes,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    String,
)

from sublet.adapters.sources import SourceError

_TEXT, _COMPACT_TEXT = String("utf-8"), CompactString("utf-8")


def refusal(error_code: int, what: str) -> SourceError:
    """`what` names a topic or a group."""
    match error := errors.for_code(error_code):
        case errors.TopicAuthorizationFailedError | errors.GroupAuthorizationFailedError:
            return SourceError("AccessDenied", f"Kafka has no ACL that allows Describe on {what}")
        case errors.UnknownTopicOrPartitionError | errors.InvalidTopicError:
            return SourceError("NotFound", f"Kafka does not have {what}")
    return SourceError("Incomplete", f"Kafka gave no answer for {what}: {error.__name__}")


def _structs(*fields: tuple[str, Any]) -> Any:
    return CompactArray(*fields, tagged_fields=())


class _OffsetFetchResponseV8(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 9, 8
    _PARTITIONS = _structs(
        ("partition", Int32),
        ("offset", Int64),
        ("leader_epoch", Int32),
        ("metadata", _COMPACT_TEXT),
        ("error_code", Int16),
    )
    _TOPICS = _structs(("topic", _COMPACT_TEXT), ("partitions", _PARTITIONS))
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("groups", _structs(("group", _COMPACT_TEXT), ("topics", _TOPICS), ("error_code", Int16))),
        tagged_fields=(),
    )


class OffsetFetchRequestV8(RequestStruct):  # type: ignore[misc]
    """This is the first version that takes many groups. It came with Kafka 3.0."""

    API_KEY, API_VERSION = 9, 8
    RESPONSE_TYPE = _OffsetFetchResponseV8
    _TOPICS = _structs(("topic", _COMPACT_TEXT), ("partitions", CompactArray(Int32)))
    SCHEMA = Schema(
        ("groups", _structs(("group", _COMPACT_TEXT), ("topics", _TOPICS))),
        ("require_stable", Boolean),
        tagged_fields=(),
    )


class _DescribeGroupsResponseV4(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 15, 4
    _MEMBERS = Array(
        *((name, _TEXT) for name in ("member_id", "instance_id", "client_id", "client_host")),
        ("metadata", Bytes),
        ("assignment", Bytes),
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "groups",
            Array(
                ("error_code", Int16),
                *((name, _TEXT) for name in ("group", "state", "protocol_type", "assignor")),
                ("members", _MEMBERS),
                ("authorized_operations", Int32),
            ),
        ),
    )


class DescribeGroupsRequestV4(RequestStruct):  # type: ignore[misc]
    """This is the first version that gives a static member's instance ID. It came with Kafka 2.4."""

    API_KEY, API_VERSION = 15, 4
    RESPONSE_TYPE = _DescribeGroupsResponseV4
    SCHEMA = Schema(("groups", Array(_TEXT)), ("include_authorized_operations", Boolean))


class _ConsumerGroupDescribeResponseV0(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 69, 0
    _TOPICS = _structs(
        ("id_high", Int64), ("id_low", Int64), ("topic", _COMPACT_TEXT), ("partitions", CompactArray(Int32))
    )
    _MEMBERS = _structs(
        *((name, _COMPACT_TEXT) for name in ("member_id", "instance_id", "rack_id")),
        ("member_epoch", Int32),
        *((name, _COMPACT_TEXT) for name in ("client_id", "client_host")),
        ("subscribed_topics", CompactArray(_COMPACT_TEXT)),
        ("subscribed_regex", _COMPACT_TEXT),
        ("assignment", Schema(("topics", _TOPICS), tagged_fields=())),
        ("target_assignment", Schema(("topics", _TOPICS), tagged_fields=())),
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "groups",
            _structs(
                ("error_code", Int16),
                *((name, _COMPACT_TEXT) for name in ("error_message", "group", "state")),
                ("group_epoch", Int32),
                ("assignment_epoch", Int32),
                ("assignor", _COMPACT_TEXT),
                ("members", _MEMBERS),
                ("authorized_operations", Int32),
            ),
        ),
        tagged_fields=(),
    )


class ConsumerGroupDescribeRequestV0(RequestStruct):  # type: ignore[misc]
    """Describes groups on the consumer protocol of KIP-848, which DescribeGroups calls dead."""

    API_KEY, API_VERSION = 69, 0
    RESPONSE_TYPE = _ConsumerGroupDescribeResponseV0
    SCHEMA = Schema(
        ("groups", CompactArray(_COMPACT_TEXT)), ("include_authorized_operations", Boolean), tagged_fields=()
    )
