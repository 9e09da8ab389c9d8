"""Keeps a chronicle current, and knows when it is not."""

import asyncio
import logging

from sublet.api.policy import Policy
from sublet.controllers.framework.bus import Bus, BusError
from sublet.history.reading.topics import follow
from sublet.history.state.view import InstallationView
from sublet.runtime.topics import Topics

_NEEDED = ("observer", "ledger", "scaler")
_AGAIN_AFTER_S = 2

log = logging.getLogger("sublet.page")


class ViewFollower:
    def __init__(self, bus: Bus, topics: Topics, policy: Policy | None) -> None:
        self._bus, self._topics, self._policy = bus, topics, policy
        self._fed = InstallationView(policy)
        self._caught_up = asyncio.Event()
        self._last: InstallationView | None = None
        """What is shown while another is being filled."""

    @property
    def view(self) -> InstallationView | None:
        return self._fed if self._caught_up.is_set() else self._last

    @property
    def doubt(self) -> str | None:
        """Why the chronicle may be behind."""
        if not self._caught_up.is_set():
            return "The topics cannot be read just now." if self._last else "The topics are being read."
        if silent := [service for service in _NEEDED if service not in self._fed.reporting]:
            return f"Nothing is heard from the {' or the '.join(silent)}."
        return None

    async def run(self) -> None:
        """Until cancelled. It gives up only if the topics were never read, as after a wrong flag."""
        while True:
            try:
                await follow(self._bus, self._topics, self._fed, self._caught_up)
            except BusError as error:
                if self.view is None:
                    raise
                if self._caught_up.is_set():
                    log.warning("The page is stale until the topics can be read again. %s", error)
            self._last, self._fed, self._caught_up = (
                self.view,
                InstallationView(self._policy),
                asyncio.Event(),
            )
            await asyncio.sleep(_AGAIN_AFTER_S)
