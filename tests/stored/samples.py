"""Builds sample values of any stored type from its annotations, for `golden.py` to record."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import EnumType
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import AwareDatetime, BaseModel, JsonValue
from pydantic_core import PydanticUndefined

from sublet.api.envelope import Cause
from sublet.api.events import TaskSubmitted
from sublet.api.policy import PoolSpec, PoolWindow, TolerationSpec, Window
from sublet.api.policy.balance import Balance
from sublet.api.policy.headroom import HeadroomWindow
from sublet.api.policy.selectors import LabelRequirement
from sublet.api.policy.sources import PostgresQuery, RabbitMqQueue, RedisQueue, SourceSpec
from sublet.controllers.ledger.queue.rows import TaskSpec

REQUIRED = object()
SCALARS = {
    int: 7,
    float: 70.5,
    AwareDatetime: datetime(2026, 1, 31, 8, tzinfo=UTC),
    Any: {"any": [1, None]},
    JsonValue: {"any": [1, None]},
}
TEXTS = {
    "cron": "0 8 * * *",
    "from_": "2027-03-01T00:00:00Z",
    "until": "2027-03-08T00:00:00Z",
    "time_zone": "Europe/Paris",
    "submitters": "team/portal",
    "servers": "broker:9092",
    "url": "http://server",
    "queue_url": "http://server/queue",
    ("redis", "url"): "redis://server",
    ("postgres", "url"): "postgresql://server",
}
"""By field name, or by that and its parent's, where a validator refuses the field's name as a sample."""
QUEUES = ("kafka", "redis", "rabbitmq", "sqs", "postgres", "prometheus")
NOT_FOR_JOBS = {"min_replicas", "worker", "sources", "tasks_per_worker", "fallback_replicas", "schedule"}
WINDOWS = (Window, PoolWindow, HeadroomWindow)
RECURRING, DATED = {"cron", "duration"}, {"from_", "until"}
LEFT_OUT = {
    **dict.fromkeys(WINDOWS, (DATED, RECURRING)),
    PoolSpec: [
        {"template_ref", "selector"},
        {"target_ref", "selector", *NOT_FOR_JOBS},
        {"target_ref", "template_ref", "kinds", "drains_on_sigterm", *NOT_FOR_JOBS},
    ],
    SourceSpec: [set(QUEUES) - {kept} for kept in QUEUES],
    RedisQueue: [{"list"}, {"stream", "group"}],
    LabelRequirement: [set(), set(), {"values"}, {"values"}],
    TolerationSpec: [{"operator"}, {"value"}],
}
"""For a class whose fields exclude each other, the sets of fields that its samples leave out in turn."""
NEEDED = {
    PoolSpec: {"target_ref", "template_ref", "selector"},
    LabelRequirement: {"values"},
    TolerationSpec: {"key"},
    Balance: {"high_thresholds"},
    **dict.fromkeys(WINDOWS, RECURRING | DATED),
    PoolWindow: {"min_replicas"} | RECURRING | DATED,
    SourceSpec: set(QUEUES),
    RedisQueue: {"url", "list", "stream"},
    RabbitMqQueue: {"url"},
    PostgresQuery: {"url"},
}
"""Fields that have a default, but without which a validator refuses the object."""


def full_samples(annotation):
    """Every field differs from its default. Together they hold every literal and every member of a union."""
    return list(_Sampler().samples(annotation))


def sparse_samples(annotation):
    """For each depth of nesting, samples in which the objects at that depth keep all their defaults."""
    full = _Sampler()
    list(full.samples(annotation))
    return [sample for depth in range(full.deepest + 1) for sample in _Sampler(depth).samples(annotation)]


def _fields(kind):
    """Each field's name, annotation and default."""
    if issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            default = field.get_default(call_default_factory=True)
            if not field.exclude:
                yield name, field.annotation, REQUIRED if default is PydanticUndefined else default
    elif dataclasses.is_dataclass(kind):
        hints = get_type_hints(kind)
        for field in dataclasses.fields(kind):
            has_factory = field.default_factory is not dataclasses.MISSING
            default = field.default_factory() if has_factory else field.default
            if field.init:
                yield field.name, hints[field.name], REQUIRED if default is dataclasses.MISSING else default
    else:
        for name, hint in get_type_hints(kind).items():
            yield name, hint, kind._field_defaults.get(name, REQUIRED)


@dataclasses.dataclass
class StoredSpec:
    event: TaskSubmitted
    cause: Cause
    number: int


class _Sampler:
    def __init__(self, defaults_at=None):
        self._defaults_at = defaults_at
        self._turns = Counter()
        self._choices = {}
        self.deepest = 0

    def samples(self, annotation):
        yield self._value(annotation, ("row",), 0)
        while any(self._turns[path] < count for path, count in self._choices.items()):
            yield self._value(annotation, ("row",), 0)

    def _choose(self, options, path):
        """Each in turn."""
        self._choices[path] = len(options)
        self._turns[path] += 1
        number = (self._turns[path] - 1) % len(options)
        return number, options[number]

    def _value(self, annotation, path, depth, default=REQUIRED):
        origin, arguments = get_origin(annotation), get_args(annotation)
        if annotation is JsonValue or (origin is None and annotation in SCALARS):
            return SCALARS[annotation]
        if origin is Annotated:
            return self._value(arguments[0], path, depth, default)
        if origin is Literal:
            return self._choose([each for each in arguments if each != default] or arguments, path)[1]
        if isinstance(annotation, EnumType):
            return self._choose(list(annotation), path)[1]
        if origin in (Union, UnionType):
            number, member = self._choose([each for each in arguments if each is not NoneType], path)
            return self._value(member, (*path, number), depth, default)
        if origin is not None:
            return self._collection(origin, arguments, path, depth)
        if annotation is bool:
            return default is not True
        if annotation is str:
            names = tuple(step for step in path if isinstance(step, str))
            return TEXTS.get(names[-2:]) or TEXTS.get(names[-1], names[-1].replace("_", "-"))
        return self._object(annotation, path, depth)

    def _collection(self, origin, arguments, path, depth):
        if issubclass(origin, Mapping):
            key = "cpu" if arguments[0] is str else self._value(arguments[0], (*path, "cpu"), depth)
            deleted = {"deleted": None} if NoneType in get_args(arguments[1]) else {}
            return {key: self._value(arguments[1], (*path, 0), depth), **deleted}
        items = [self._value(each, (*path, n), depth) for n, each in enumerate(arguments) if each is not ...]
        return origin(items) if origin in (tuple, set, frozenset) else items

    def _object(self, kind, path, depth):
        if kind is TaskSpec:
            stored = self._object(StoredSpec, path, depth)
            return kind.of(stored.event, stored.cause, stored.number)
        self.deepest = max(self.deepest, depth)
        fields = list(_fields(kind))
        if kind in LEFT_OUT:
            left_out = self._choose(LEFT_OUT[kind], (*path, -1))[1]
            fields = [field for field in fields if field[0] not in left_out]
        is_sparse = self._defaults_at is not None and depth >= self._defaults_at
        values = {
            name: self._value(annotation, (*path, name), depth + 1, default)
            for name, annotation, default in fields
            if default is REQUIRED or not is_sparse or name in NEEDED.get(kind, ())
        }
        if issubclass(kind, BaseModel):
            return kind.model_validate(values, by_name=True)
        return kind(**values)
