import pytest

from sublet.adapters.sources import Reading
from sublet.api.policy.sources import SourceSpec
from sublet.runtime.poller.pools import PolledPool
from sublet.runtime.poller.readings import PoolReadings
from tests.runtime.poller.stand_in import source

POOL = PolledPool("a", "p", "default", (SourceSpec.model_validate(source("q")),))


@pytest.mark.parametrize(
    ("reading", "pods", "every_s"),
    [
        (Reading(0), {}, 30),
        (Reading(0), {"web-1": None}, 10),
        (Reading(0), None, 10),
        (Reading(1), {}, 10),
        (Reading(0, 1), {}, 10),
    ],
)
def test_only_a_pool_with_no_tasks_and_no_pods_repeats_its_reading_less_often(reading, pods, every_s):
    readings = PoolReadings(POOL, 1, "test")
    if pods is not None:
        readings.set_pods(pods)
    sent = {time: each for time in range(60, 120) if (each := readings.put(0, reading, time))}
    assert list(sent) == list(range(60, 120, every_s))
    assert {each.event.valid_for for each in sent.values()} == {2 * every_s + 10}


def test_a_first_pod_replaces_the_long_lived_reading_at_once():
    readings = PoolReadings(POOL, 1, "test")
    readings.set_pods({})
    assert readings.put(0, Reading(0), 60).event.valid_for == 70
    readings.set_pods({"web-1": None})
    assert readings.put(0, Reading(0), 61).event.valid_for == 30
