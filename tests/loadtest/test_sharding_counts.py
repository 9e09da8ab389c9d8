"""The check of `python -m loadtest.benchmarks.sharding` can fail."""

import pytest

from loadtest.benchmarks.sharding.counts import Counts
from sublet.api.envelope import Cause
from sublet.controllers.framework.messages.ledger import Demand, DemandReport


def report(open_tasks):
    return DemandReport(0, demand={"a/a": Demand(open_tasks, False, Cause("test"))})


@pytest.fixture
def counts():
    counts = Counts(["a"], shards=1)
    counts.end_writing("a", 5, time=10)
    return counts


@pytest.mark.parametrize("reported", [4, 5, 6])
def test_a_count_is_judged_by_the_first_watermark_that_covers_it(counts, reported):
    counts.take_report(report(reported))
    counts.take_watermark(0, watermark=9)
    assert (counts.compared, bool(counts.faults)) == (0, False)
    counts.take_watermark(0, watermark=11)
    assert (counts.compared, bool(counts.faults)) == (1, reported != 5)


def test_a_new_leader_may_not_lose_a_task_even_for_a_moment(counts):
    counts.take_report(report(5))
    counts.take_watermark(0, watermark=11)
    counts.take_watermark(0, watermark=9)
    counts.take_report(report(4))
    counts.take_report(report(5))
    assert list(counts.faults) == ["a has 5 open tasks, and shard 0 says 4."]


def test_a_tenant_that_is_writing_is_not_judged(counts):
    counts.begin_writing("a")
    counts.take_report(report(7))
    counts.take_watermark(0, watermark=11)
    assert (counts.compared, counts.faults) == (0, {})
