"""Which workers may have run out of Sublet's sight, and so count as busy until an event names them."""

from dataclasses import replace

import pytest

from loadtest.support.stores import rows_of
from sublet.cluster.port import Pod, Sight
from sublet.frame.core import Now, Shard
from sublet.frame.messages import ClusterReport
from sublet.frame.store import TrackedStore
from sublet.observer.service import Observer
from tests.scenario import policy, tenant

GATED = Pod("default", "worker", "1", {"cpu": 1000}, "a", gated=True)
ADMITTED = replace(GATED, gated=False, seat="seat-1")


def start(store, *pods):
    """What an observer that begins with this store makes of these pods."""
    sight = Sight(True, pods={f"default/{pod.name}": pod for pod in pods})
    outputs = Observer(store, Shard()).step([policy(tenant("a")), sight], Now(0, 0))
    [report] = [each for each in outputs if isinstance(each, ClusterReport)]
    return list(report.members.values())


@pytest.mark.parametrize(("seen", "adopted"), [([GATED], False), ([], True)])
def test_a_pod_admitted_while_the_observer_was_away_is_its_own_if_it_was_seen_at_the_gate(seen, adopted):
    start(store := TrackedStore({}), *seen)

    [member] = start(TrackedStore(rows_of(store)), ADMITTED)

    assert member.is_adopted == adopted


def test_a_pod_whose_gate_another_has_lifted_is_adopted():
    start(store := TrackedStore({}), GATED)

    [member] = start(TrackedStore(rows_of(store)), replace(ADMITTED, seat=None))

    assert member.is_adopted
