"""Passes a prefork child's events to the worker's main process.

A task may get its process killed, which would lose that process's unsent events about earlier tasks.
"""

import os
import pickle
import socket
import threading
from contextlib import suppress

from sublet.api.events import AnyTaskEvent
from sublet.celery.outbox import TaskEventOutbox

_LARGEST_EVENT_BYTES = 2**16


class ChildRelay:
    def __init__(self, outbox: TaskEventOutbox) -> None:
        self._outbox = outbox
        self._main_pid: int | None = None
        self._child_pid: int | None = None

    def open(self, **_: object) -> None:
        """Called in the main process, before it forks."""
        self._main_pid = os.getpid()
        self._inlet, self._outlet = socket.socketpair(type=socket.SOCK_DGRAM)
        self._reader = threading.Thread(target=self._read, name="sublet-relay", daemon=True)
        self._reader.start()

    def join(self, **_: object) -> None:
        """Called in a child. A child that was spawned instead of forked has no socket, and sends directly."""
        if self._main_pid not in (None, os.getpid()):
            self._child_pid = os.getpid()

    def put(self, event: AnyTaskEvent) -> None:
        if self._child_pid == os.getpid():
            with suppress(OSError):
                self._inlet.send(pickle.dumps(event), socket.MSG_DONTWAIT)
                return
        self._outbox.put(event)

    def flush(self, **_: object) -> None:
        if self._main_pid == os.getpid() and self._reader.is_alive():
            self._inlet.send(b"")
            self._reader.join()
        self._outbox.flush()

    def _read(self) -> None:
        while data := self._outlet.recv(_LARGEST_EVENT_BYTES):
            self._outbox.put(pickle.loads(data))
