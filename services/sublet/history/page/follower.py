"""Keeps the page's view up to date, starts again after a Kafka error, and knows when the view is stale."""

import asyncio
import logging
from functools import partial

from sublet.api.policy import Policy
from sublet.controllers.framework.bus import Bus, BusError
from sublet.history.reading.topics import follow
from sublet.history.state.view import InstallationView
from sublet.runtime.topics import Topics

_NEEDED_SERVICES = ("observer", "ledger", "scaler")
_RETRY_AFTER_S = 2

log = logging.getLogger("sublet.page")


class ViewFollower:
    def __init__(self, bus: Bus, topics: Topics, policy: Policy | None) -> None:
        self._follow = partial(follow, bus, topics)
        self._policy = policy
        self._current = InstallationView(policy)
        self._caught_up = asyncio.Event()
        self._previous: InstallationView | None = None

    @property
    def view(self) -> InstallationView | None:
        """While a new view catches up, the page still shows the previous one."""
        return self._current if self._caught_up.is_set() else self._previous

    @property
    def stale_reason(self) -> str | None:
        if not self._caught_up.is_set():
            return "The topics cannot be read just now." if self._previous else "The topics are being read."
        if silent := [service for service in _NEEDED_SERVICES if service not in self._current.reporting]:
            return f"Nothing is heard from the {' or the '.join(silent)}."
        return None

    async def run(self) -> None:
        """Run until cancelled. Give up only if the topics have never been read, as with a wrong flag."""
        while True:
            try:
                await self._follow(self._current, self._caught_up)
            except BusError as error:
                if self.view is None:
                    raise
                if self._caught_up.is_set():
                    log.warning("The page is stale until the topics can be read again. %s", error)
            self._previous = self.view
            self._current = InstallationView(self._policy)
            self._caught_up.clear()
            await asyncio.sleep(_RETRY_AFTER_S)
