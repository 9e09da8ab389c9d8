"""A service with a standby."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from loadtest.stack.process import Server
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.rig import Rig

TENANT = "app-a"


def layout_with_own_process(service: str, cores: int) -> Layout:
    """That service has a process to itself."""
    others = [other for other in SERVICES if other != service]
    return Layout({TENANT: cores}, grace_s=1, processes=[[service], others])


class LeaderAndStandby:
    """The process that leads a service, and a second one like it."""

    def __init__(self, rig: Rig, service: str) -> None:
        self._service = service
        self._watched = dict(rig.installation.processes)
        self.rig = replace(rig, installation=replace(rig.installation, processes=self._watched))
        """It does not mind when a leader that has been given up ends."""
        self.leader = self._watched[service]
        self.standby = replace(self.leader, log=self.leader.log.with_name("second.log"))

    def __enter__(self) -> "LeaderAndStandby":
        return self

    def __exit__(self, *_: object) -> None:
        self.leader.kill()
        self.standby.kill()

    async def stand_by(self, wake: Callable[[Server], None] = Server.start) -> None:
        """Wakes the standby, and returns once its group has dealt it nothing."""
        line, log = f"sublet.{self._service}: Standing by.", self.standby.log
        before = log.read_text().count(line) if log.exists() else 0
        wake(self.standby)
        await self.rig.until("the second stands by", lambda: log.read_text().count(line) > before)

    async def fail(self, fault: Callable[[Server], None]) -> None:
        """Does this to the leader. The two then change places."""
        self._watched |= {name: self.standby for name, it in self._watched.items() if it is self.leader}
        self.leader, self.standby = self.standby, self.leader
        await asyncio.to_thread(fault, self.standby)
