import pytest

from sublet.adapters.sources import Consumer, Reading, SourceError
from sublet.api.policy.sources import SourceSpec
from sublet.runtime.poller.combining import PodMatcher, combine
from sublet.runtime.poller.pools import PolledPool
from tests.runtime.poller.stand_in import source

PODS = PodMatcher({"web-1": "10.0.0.1", "web-10": "10.0.0.10", "host-a": "10.1.0.1", "host-b": "10.1.0.1"})
REDIS = SourceSpec.model_validate(source("q"))
KAFKA = SourceSpec.model_validate({"kafka": {"servers": "b.invalid:9092", "group": "g", "topics": ["t"]}})


def depth(*outcomes, specs=None, last_waiting=0):
    pool = PolledPool("a", "p", "default", specs or (REDIS,) * len(outcomes))
    return combine(pool, outcomes, PODS, last_waiting, 30)


def busy(*names):
    return tuple(Consumer((name,), None, True) for name in names)


@pytest.mark.parametrize(
    ("name", "address", "pods"),
    [
        ("web-1", None, {"web-1"}),
        ("celery@web-1", None, {"web-1"}),
        ("web-1-7", None, {"web-1"}),
        ("app_web-10.shop.svc:42", None, {"web-10"}),
        ("web-100", None, set()),
        ("myweb-1", None, set()),
        ("rdkafka", "10.0.0.10", {"web-10"}),
        ("rdkafka", "::ffff:10.0.0.1", {"web-1"}),
        ("rdkafka", "10.1.0.1", set()),
        ("web-1", "10.0.0.10", {"web-1"}),
        ("", None, set()),
    ],
)
def test_a_consumer_is_matched_by_a_whole_name_or_else_by_a_unique_address(name, address, pods):
    assert PODS.pods_of(Consumer((name,), address, True)) == pods


def test_sources_add_up():
    both = depth(Reading(2, 1, busy("web-10"), 3), Reading(5, 2, busy("web-1", "web-10"), 4))
    assert (both.waiting, both.running, both.max_workers) == (7, 3, 7)
    assert (both.busy, both.others_idle, both.rebalances) == (["web-1", "web-10"], True, False)


def test_a_source_that_cannot_tell_lifts_the_limit_and_leaves_no_pod_known_to_be_idle():
    both = depth(Reading(2, 1, busy("web-1"), 3), Reading(5), specs=(KAFKA, REDIS))
    assert (both.waiting, both.running, both.max_workers) == (7, 1, None)
    assert (both.busy, both.others_idle, both.rebalances) == (["web-1"], False, True)


def test_only_a_stranger_that_is_busy_casts_doubt_on_the_other_pods():
    assert depth(Reading(0, 0, (Consumer(("stranger",), None, False),))).others_idle
    doubted = depth(Reading(0, 2, busy("web-1", "stranger")))
    assert (doubted.busy, doubted.others_idle) == (["web-1"], False)


def test_consumers_past_the_limit_are_not_taken_for_idle(monkeypatch):
    monkeypatch.setattr("sublet.runtime.poller.combining.MOST_BUSY_WORKERS", 1)
    assert not depth(Reading(0, 2, busy("web-1", "web-10"))).others_idle


@pytest.mark.parametrize(("last_waiting", "waiting"), [(0, 1), (9, 9)])
def test_a_partial_answer_is_a_failure_and_never_zero(last_waiting, waiting):
    partial = depth(Reading(2, 1), SourceError("Unreachable", "it is away"), last_waiting=last_waiting)
    assert partial.waiting == waiting
    assert partial.failure.model_dump() == {
        "reason": "Unreachable",
        "message": "sources[1].redis: it is away",
        "counted": 3,
    }
