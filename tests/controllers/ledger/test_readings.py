"""What a repeated reading of a queue costs the ledger, and what a restart does to it."""

from sublet.api.envelope import Cause, Envelope, decode, encode
from sublet.api.events import MOST_BUSY_WORKERS, QueueDepth
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.ledger.external.depths import FAILOVER_S
from tests.controllers.ledger.harness import LedgerHarness
from tests.scenario import tenant

READING = QueueDepth(tenant="a", pool="a", waiting=3, running=1, busy=["w"], valid_for=15)


def test_an_unchanged_reading_is_neither_reported_nor_stored():
    ledger = LedgerHarness(tenant("a")).send((READING, 1))
    assert ledger.controller.step([TaskEventBatch(0, [(READING, 6, Cause("again"))])], Now(6, 6)) == []
    ledger.send((READING, 11)).wait(until=25)
    assert not ledger.reader.demand["a/a"].holds
    assert ledger._saved.tables["depths"]["a/a"]["heard"] == 1


def test_after_a_long_outage_the_poller_has_time_to_start_before_it_counts_as_silent():
    ledger = LedgerHarness(tenant("a")).send((READING, 1))
    ledger.time = 1000
    demand = ledger.restart().wait(until=999 + FAILOVER_S).reader.demand["a/a"]
    assert (demand.open, demand.holds, demand.falls_back, demand.uncertainty) == (4, True, False, None)
    assert ledger.reader.activity["a/w"].has_work
    assert ledger.wait(until=1000 + FAILOVER_S).reader.demand["a/a"].falls_back


def test_a_reading_can_name_the_busy_workers_of_a_large_pool():
    event = READING.model_copy(update={"busy": [f"{number:063}" for number in range(MOST_BUSY_WORKERS)]})
    assert decode(encode(Envelope("1", "test", 0, event))).event == event
