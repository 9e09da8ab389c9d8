"""`sublet status`, the page and each restart ask services for full reports. That changes no decision."""

import pytest

from sublet.controllers.framework.controller import Resync
from tests.controllers.properties.worlds import SEEDS, START, UnreliableBus, random_world


class Resyncing(UnreliableBus):
    """Asks every service for a full report every 97 s of the first half hour."""

    def __init__(self, world):
        super().__init__(world, ())
        self._times = [START + 0.5 + each for each in range(0, 1800, 97)]

    def next_time(self):
        return min(
            (each for each in (super().next_time(), *self._times[:1]) if each is not None), default=None
        )

    def advance(self, time):
        if self._times and self._times[0] <= time:
            del self._times[0]
            for inbox in self.engine.inboxes.values():
                inbox.append(Resync())
        super().advance(time)


def history(bus):
    events = []
    bus.engine.listeners += [lambda each: events.append((each.time, each.event)), *bus.listeners]
    bus.engine.run(bus, START + 2400)
    return events


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[::4])
def test_a_resync_changes_no_event(seed):
    assert history(Resyncing(random_world(seed))) == history(UnreliableBus(random_world(seed), ()))
