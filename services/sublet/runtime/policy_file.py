"""Reloads a policy file when it changes. An invalid version is logged, and the last good one stays."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from sublet.adapters.files.errors import BadInputError
from sublet.adapters.files.policy import read_policy
from sublet.api.policy import Policy
from sublet.api.policy.overbooking import overbooked_by_schedules

_POLL_S = 0.5


class PolicyFile:
    """The constructor reads the file, and raises `BadInputError` if it is not valid."""

    def __init__(
        self, path: Path, clock: Callable[[], float], read: Callable[[Path], Policy] | None = None
    ) -> None:
        """`read` takes the place of the reader for a whole policy."""
        self._read_file = read or self._read_whole
        self._path = path
        self._clock = clock
        self._loaded_stamp = self._stamp()
        self.policy = self._read_file(path)

    async def watch(self, on_change: Callable[[Policy], None], log: logging.Logger) -> None:
        earlier = self._loaded_stamp
        while True:
            await asyncio.sleep(_POLL_S)
            # A half-written file can be a valid policy, so wait until two polls find the same version.
            if earlier == (earlier := self._stamp()) != self._loaded_stamp:
                self._loaded_stamp = earlier
                try:
                    self.policy = self._read_file(self._path)
                except BadInputError as error:
                    log.error("The last good policy stays in force:\n%s", error)
                else:
                    log.info("%s has changed, and is in force.", self._path)
                    on_change(self.policy)

    def _read_whole(self, path: Path) -> Policy:
        return read_policy(path, check=lambda policy: overbooked_by_schedules(policy, self._clock()))

    def _stamp(self) -> tuple[int, int, int] | None:
        """Follow symlinks, since a mounted ConfigMap changes that way. A pipe can be read only once."""
        try:
            stat = self._path.stat()
        except OSError:
            return None
        return (stat.st_ino, stat.st_mtime_ns, stat.st_size) if self._path.is_file() else None
