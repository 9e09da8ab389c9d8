"""Follows a policy file. A version that is invalid is reported, and the last good one stays in force."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from sublet.adapters.files.errors import BadInputError
from sublet.adapters.files.policy import read_policy
from sublet.api.policy import Policy
from sublet.api.policy.schedule import overbooked_in_a_year

_LOOK_EVERY_S = 0.5

log = logging.getLogger("sublet.observer")


class PolicyFile:
    """Making one reads it, and raises `BadInputError` if it is not valid."""

    def __init__(self, path: Path, clock: Callable[[], float]) -> None:
        self._path, self._clock = path, clock
        self._read_at = self._stamp()
        self.policy = self._read()

    async def follow(self, on_change: Callable[[Policy], None]) -> None:
        earlier = self._read_at
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            # Half of a file can be a valid policy, so it must have stood still since the last look.
            if earlier == (earlier := self._stamp()) != self._read_at:
                self._read_at = earlier
                try:
                    self.policy = self._read()
                except BadInputError as error:
                    log.error("The last good policy stays in force:\n%s", error)
                else:
                    log.info("%s has changed, and is in force.", self._path)
                    on_change(self.policy)

    def _read(self) -> Policy:
        return read_policy(self._path, check=lambda policy: overbooked_in_a_year(policy, self._clock()))

    def _stamp(self) -> tuple[int, int, int] | None:
        """It follows links, which is how a mounted ConfigMap changes. A pipe can be read only once."""
        try:
            stat = self._path.stat()
        except OSError:
            return None
        return (stat.st_ino, stat.st_mtime_ns, stat.st_size) if self._path.is_file() else None
