from sublet.adapters.bus.memory import MemoryBus
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.wiring import SERVICES
from sublet.runtime.context import RuntimeContext
from sublet.runtime.term import publisher
from sublet.runtime.topics import Topics


class Sends(MemoryBus):
    def __init__(self):
        super().__init__()
        self.topics = []

    async def send(self, records):
        self.topics.append([record.topic for record in records])


async def test_a_large_step_is_published_in_several_sends_in_order(monkeypatch):
    monkeypatch.setattr(publisher, "_RECORDS_PER_SEND", 2)
    bus, topics = Sends(), Topics()
    intake = publisher.Publisher(RuntimeContext(bus, topics), SERVICES["intake"], "intake/0", 1)

    await intake.publish([(topic, "key", "text") for topic in "abcd"], [TaskEventBatch(0, [])])

    assert bus.topics == [["a", "b"], ["c", "d"], [topics.reports("intake")]]
