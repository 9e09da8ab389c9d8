"""Keeps the latest outcome of each of a pool's sources, and decides when they are worth an event."""

import logging
import math
from collections.abc import Mapping
from uuid import uuid4

from sublet.adapters.sources import Reading, SourceError
from sublet.api.envelope import Envelope
from sublet.runtime.poller.combining import PodMatcher, combine, first_failure
from sublet.runtime.poller.limits import READ_TIMEOUT_S
from sublet.runtime.poller.pools import PolledPool

REPEAT_S = 10
"""How often a reading that has not changed is published again."""
DORMANT_REPEAT_S = 30
"""The same for a pool with no tasks and no pods, which an old reading cannot shrink."""
_STEADY_AFTER_S = 300
"""A cause is logged again only after the pool has been read without a failure for this long."""
_TIME_STEP_S = 0.001

log = logging.getLogger("sublet.poller")


class PoolReadings:
    def __init__(self, pool: PolledPool, longest_interval_s: float, producer: str) -> None:
        self.pool = pool
        self.failure: SourceError | None = None
        self._producer = producer
        self._longest_interval_s = longest_interval_s
        self._outcomes: dict[int, Reading | SourceError] = {}
        self._asked_at = [0.0] * len(pool.sources)
        self._addresses: Mapping[str, str | None] = {}
        self._pods: PodMatcher | None = None
        """`None` if the pods have changed since the last event."""
        self._is_podless = False
        """Whether the pool is known to have no pods. A bridge never knows."""
        self._repeat_at = self._last_time = 0.0
        self._last_waiting = 0
        self._logged: set[str] = set()
        self._failed_at = -math.inf
        self._owes_recovery = False

    def set_pods(self, addresses: Mapping[str, str | None]) -> None:
        """The next reading is then published even if it is the same, since a removal may wait for it."""
        self._addresses, self._pods = addresses, None
        self._is_podless = not addresses

    def put(self, index: int, outcome: Reading | SourceError, asked_at: float) -> Envelope | None:
        is_same = self._outcomes.get(index) == outcome
        self._outcomes[index], self._asked_at[index] = outcome, asked_at
        if is_same and self._pods and asked_at < self._repeat_at and not self.pool.counts_only:
            return None
        if len(self._outcomes) < len(self._asked_at):
            return None
        outcomes = [self._outcomes[each] for each in range(len(self._asked_at))]
        self.failure = first_failure(self.pool, outcomes)
        self._log(asked_at)
        if self.failure and self.pool.counts_only:
            return None
        self._pods = self._pods or PodMatcher(self._addresses)
        has_no_tasks = all(
            isinstance(each, Reading) and not (each.waiting or each.running) for each in outcomes
        )
        repeat_s = DORMANT_REPEAT_S if has_no_tasks and self._is_podless else REPEAT_S
        valid_for = 2 * max(repeat_s, self._longest_interval_s) + READ_TIMEOUT_S
        depth = combine(self.pool, outcomes, self._pods, self._last_waiting, valid_for)
        self._last_waiting = depth.waiting
        # All pools repeat at the same instants, so that their events share a request.
        self._repeat_at = asked_at + repeat_s - asked_at % repeat_s
        # An event is as old as its oldest part. The newest event counts, so no two may have the same time.
        self._last_time = max(min(self._asked_at), self._last_time + _TIME_STEP_S)
        return Envelope(uuid4().hex, self._producer, self._last_time, depth)

    def _log(self, time: float) -> None:
        if self.failure:
            if time > self._failed_at + _STEADY_AFTER_S:
                self._logged.clear()
            self._failed_at = time
            if self.failure.message not in self._logged:
                self._logged.add(self.failure.message)
                self._owes_recovery = True
                log.warning("The demand of %s/%s is unknown: %s", *self.pool[:2], self.failure)
        elif self._owes_recovery:
            self._owes_recovery = False
            log.info("The demand of %s/%s is known again.", *self.pool[:2])
