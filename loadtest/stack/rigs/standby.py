"""A service's leader and a standby, for failover tests."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from loadtest.stack.process import Server
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.rig import Rig

TENANT = "app-a"


def layout_with_own_process(service: str, cores: int) -> Layout:
    """A layout in which this service has a process to itself."""
    others = [other for other in SERVICES if other != service]
    return Layout({TENANT: cores}, grace_s=1, processes=[[service], others])


class LeaderAndStandby:
    """The process that leads a service, and an identical one that stands by."""

    def __init__(self, rig: Rig, service: str) -> None:
        self._service = service
        self._watched = dict(rig.installation.processes)
        self.rig = replace(rig, installation=replace(rig.installation, processes=self._watched))
        """A copy of the rig that does not fail when a former leader exits."""
        self.leader = self._watched[service]
        self.standby = replace(self.leader, log=self.leader.log.with_name("second.log"))

    def __enter__(self) -> "LeaderAndStandby":
        return self

    def __exit__(self, *_: object) -> None:
        self.leader.kill()
        self.standby.kill()

    async def stand_by(self, wake: Callable[[Server], None] = Server.start) -> None:
        """Start or thaw the standby, and wait until it has joined the group with no shard assigned."""
        line, log = f"sublet.{self._service}: Standing by.", self.standby.log
        before = log.read_text().count(line) if log.exists() else 0
        wake(self.standby)
        await self.rig.until("the second stands by", lambda: log.read_text().count(line) > before)

    async def fail(self, fault: Callable[[Server], None]) -> None:
        """Apply the fault to the leader. The leader and the standby then swap roles."""
        self._watched |= {name: self.standby for name, it in self._watched.items() if it is self.leader}
        self.leader, self.standby = self.standby, self.leader
        await asyncio.to_thread(fault, self.standby)
