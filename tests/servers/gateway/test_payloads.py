"""What a task is given and gives back arrives unchanged, and reaches no one but its tenant."""

import asyncio
import json
import logging

import pytest

from loadtest.stack.waiting import until
from sublet.api.events import EVENTS, DeadLetter, TaskSubmitted
from sublet.client import Worker
from sublet.controllers.framework.bus import Outgoing, Partition
from tests.client.chores import chore
from tests.command import sublet

NUMBERS = "[123456789012345678901234567890,0.1000000000000000000001,1.10,1E400,1e-400]"
TASK = f'{{"tenant": "a", "task": "t", "payload": {NUMBERS}}}'


async def post(system, path, body, token="portal"):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    async with system.session.post(system.url + path, data=body, headers=headers) as response:
        return await response.text()


async def command(system, *words):
    options = (f"--{name.replace('_', '-')}={value}" for name, value in system.access().items())
    return (await asyncio.to_thread(sublet, *words, "--tenant=a", *options)).stdout


async def produce(system, value):
    await system.context.bus.send([Outgoing(system.context.topics.of_event(TaskSubmitted), value.encode())])


async def submit_a_file(system):
    (file := system.folder / "tasks.jsonl").write_text(TASK)
    await command(system, "submit", "--file", file)


async def published(system, *events):
    return await records_in(system, [system.context.topics.of_event(event) for event in events])


async def records_in(system, topics):
    bus, values = system.context.bus, []
    for name, topic in (await bus.describe(topics)).items():
        for partition, offsets in (
            await bus.bounds([Partition(name, n) for n in range(topic.partitions)])
        ).items():
            async with bus.read({partition: offsets.start}) as reader:
                values += [record.value.decode() for record in (await reader.poll(1) if offsets else ())]
    return values


async def restart_the_ledger(system):
    await system.stop("ledger")
    system.start("ledger")


WAYS_IN = {
    "HTTP": lambda system: post(system, "/v1/tasks", TASK),
    "Kafka": lambda system: produce(system, TASK),
    "an argument": lambda system: command(system, "submit", "--task=t", "--json-payload", NUMBERS),
    "a file": submit_a_file,
}


@pytest.mark.parametrize("way", WAYS_IN)
async def test_numbers_reach_a_worker_over_http_as_they_were_sent(system, way):
    await WAYS_IN[way](system)
    claim = json.dumps({"tenant": "a", "worker": "a-1", "claim": "c", "wait": 20})
    assert f'"payload":{NUMBERS}' in await post(system, "/v1/leases/claim", claim, "a/a-1")


async def test_numbers_outlast_the_journal_and_a_python_worker(system):
    await post(system, "/v1/tasks", TASK)
    await restart_the_ledger(system)
    working = asyncio.create_task(Worker(chore, **system.access("a/a-1")).serve())
    try:
        await system.client.wait("a", "t")
    finally:
        working.cancel()
        await asyncio.wait([working])
    await restart_the_ledger(system)
    assert await command(system, "wait", "t") == f"a/t succeeded: {NUMBERS}\n"
    assert f'"result":{NUMBERS}' in await command(system, "wait", "t", "--json")


@pytest.mark.parametrize("way", ["HTTP", "Kafka"])
async def test_kafka_holds_a_payload_and_a_result_as_plain_json(system, way):
    """In an upgrade, the last release's gateway and ledger pass on whatever they find in those fields."""
    await WAYS_IN[way](system)
    await system.as_worker("claim", claim="c", wait=20)
    await system.as_worker("finish", task="t", attempt=1, outcome="succeeded", result={"é": "\n"})
    await system.client.status("a", "t")
    topics = system.context.topics
    way_in = topics.requests if way == "HTTP" else topics.reports("intake")
    expected = {"payload": json.loads(NUMBERS), "result": {"é": "\n"}}
    for names in ({way_in, topics.requests}, [topics.replies], [topics.journal("ledger")]):
        objects = []
        for value in filter(None, await records_in(system, list(names))):
            json.loads(value, object_hook=lambda each, objects=objects: objects.append(each) or each)
        found = [(key, each[key]) for each in objects for key in expected if key in each]
        assert {key for key, _ in found} == set(expected)
        assert [value for key, value in found if value != expected[key]] == []


async def test_no_event_or_log_holds_a_payload_a_result_or_a_workers_message(system, caplog):
    caplog.set_level(logging.DEBUG, "sublet")
    await system.client.submit("a", task="t", payload="SECRET payload", max_attempts=1)
    await system.client.submit("own", task="t", payload="SECRET payload")
    await system.as_worker("claim", claim="c", wait=20)
    ending = {"outcome": "failed", "result": "SECRET result", "message": "SECRET message"}
    await system.as_worker("finish", task="t", attempt=1, **ending)
    await restart_the_ledger(system)
    status = await system.client.status("a", "t")
    assert (status.result, status.message) == ("SECRET result", "SECRET message")
    events = "".join(await published(system, *EVENTS.values()))
    assert all(f"dev.sublet.task-{name}.v1" in events for name in ("submitted", "finished", "ended"))
    assert "SECRET" not in events + caplog.text


async def test_a_dead_letter_points_to_a_payload_and_does_not_quote_it(system):
    records = [
        '{"task": "t", "payload": "SECRET"}',
        '{"payload": {"SECRET": SECRET}}',
        json.dumps('{"payload": "SECRET"}'),
        '{"payload": "SECRET"}'.encode("utf-16-le").decode(),
        json.dumps({"specversion": "1.0", "data": '{"payload": "SECRET"}'}),
    ]
    for record in records:
        await produce(system, record)

    async def all_dead_letters():
        return letters if len(letters := await published(system, DeadLetter)) >= len(records) else None

    letters = await until(all_dead_letters)
    assert "SECRET" not in "".join(letters)
    data = [json.loads(letter)["data"] for letter in letters]
    assert {(each["original"], each["truncated"]) for each in data} == {("", True)}
    assert "tenant is missing." in [each["message"] for each in data]
