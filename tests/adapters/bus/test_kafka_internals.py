"""Sublet relies on a few private parts of aiokafka. These tests fail if a release of it changes them."""

import ast
import asyncio
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest
from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.conn import CloseReason
from aiokafka.structs import BrokerMetadata

from sublet.adapters.bus.kafka import internals


@pytest.fixture(autouse=True)
def connect(monkeypatch):
    """Stands in for aiokafka's function that opens a connection, so that no client reaches a broker."""
    connect = AsyncMock(side_effect=OSError)
    monkeypatch.setattr("aiokafka.client.create_conn", connect)
    monkeypatch.setattr(AIOKafkaClient, "bootstrap", AsyncMock())
    return connect


async def test_the_fetcher_still_has_the_backoff_that_is_raised():
    consumer = AIOKafkaConsumer()
    await consumer.start()
    before = dict(vars(consumer._fetcher))

    internals.fetch_partitions_together(consumer)

    after = dict(vars(consumer._fetcher))
    await internals.abort(consumer)
    assert [(before.get(name), value) for name, value in after.items() if before.get(name) != value] == [
        (0.1, 3600)
    ]


async def test_a_connection_that_breaks_is_reopened_with_the_new_credentials(connect):
    client = AIOKafkaClient(sasl_plain_password="old")
    client.cluster.broker_metadata = lambda node: BrokerMetadata(node, "broker.invalid", 9092, None)
    client.force_metadata_update = Mock()
    rotated = {"ssl_context": object(), "sasl_plain_password": "new"}
    internals.reload_credentials_on_reconnect(client, lambda: rotated)

    await client.ready(1)
    first = connect.call_args.kwargs
    first["on_close"](Mock(), CloseReason.CONNECTION_BROKEN)
    await client.ready(1)

    assert first["sasl_plain_password"] == "old"
    assert connect.call_args.kwargs.items() >= rotated.items()


@pytest.mark.parametrize("kind", [AIOKafkaConsumer, AIOKafkaProducer])
async def test_an_aborted_client_counts_as_closed_and_leaves_no_task(kind):
    before, client = asyncio.all_tasks(), kind()
    await client.start()
    assert (client._closed, asyncio.all_tasks() > before) == (False, True)

    await internals.abort(client)

    assert (client._closed, asyncio.all_tasks()) == (True, before)


def test_no_other_module_touches_a_private_attribute_of_another_object():
    touching = {
        path.name
        for path in Path(internals.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__")
        if ast.unparse(node.value) != "self"
    }

    assert touching == {"internals.py"}
