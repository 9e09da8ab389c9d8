"""Which workers may have run before Sublet tracked them, and so count as busy until an event names them."""

from dataclasses import replace

import pytest

from loadtest.stack.rigs.stores import rows_of
from sublet.controllers.framework.cluster import ClusterDelta, Pod
from sublet.controllers.framework.controller import Now, Shard
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.store import TrackedStore
from sublet.controllers.observer.service import Observer
from tests.scenario import policy, pool, tenant

GATED = Pod("default", "worker", "1", {"cpu": 1000}, "a", gated=True)
ADMITTED = replace(GATED, gated=False, seat="seat-1")


def start(store, *pods, of=None):
    """What an observer that begins with this store makes of these pods."""
    delta = ClusterDelta(True, pods={f"default/{pod.name}": pod for pod in pods})
    outputs = Observer(store, Shard()).step([policy(of or tenant("a")), delta], Now(0, 0))
    [report] = [each for each in outputs if isinstance(each, ClusterReport)]
    return list(report.worker_pods.values())


def test_a_pod_that_ran_before_its_pool_was_followed_stays_adopted_after_a_restart():
    [first] = start(store := TrackedStore({}), ADMITTED)
    [again] = start(TrackedStore(rows_of(store)), ADMITTED)

    assert first.is_adopted
    assert again.is_adopted


@pytest.mark.parametrize("seen", [[GATED], []], ids=["seen at the gate", "unseen"])
@pytest.mark.parametrize("seat", ["seat-1", None], ids=["admitted", "let in without a seat"])
def test_a_pod_that_started_while_the_observer_was_away_is_not_adopted(seen, seat):
    start(store := TrackedStore({}), *seen)

    [worker_pod] = start(TrackedStore(rows_of(store)), replace(ADMITTED, seat=seat))

    assert not worker_pod.is_adopted
    assert worker_pod.was_ready == (not seen)


def test_the_pods_of_a_pools_new_target_are_adopted():
    start(store := TrackedStore({}))
    retargeted = tenant("a", pool(target_ref={"name": "other"}))

    [worker_pod] = start(TrackedStore(rows_of(store)), replace(ADMITTED, deployment="other"), of=retargeted)

    assert worker_pod.is_adopted
