"""Hands a prefork child's events to the worker's main process.

A task may have its process killed, which would lose the end of the task before it.
"""

import os
import pickle
import socket
import threading

from sublet.api.events import AnyTaskEvent
from sublet.celery.outbox import Outbox

_LARGEST_EVENT_BYTES = 2**16


class Relay:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._main: int | None = None
        self._child: int | None = None

    def open(self, **_: object) -> None:
        """In the main process, before it forks."""
        self._main = os.getpid()
        self._inlet, self._outlet = socket.socketpair(type=socket.SOCK_DGRAM)
        self._reader = threading.Thread(target=self._read, name="sublet-relay", daemon=True)
        self._reader.start()

    def join(self, **_: object) -> None:
        """In a child. One that was spawned and not forked has no socket, and speaks for itself."""
        if self._main not in (None, os.getpid()):
            self._child = os.getpid()

    def put(self, event: AnyTaskEvent) -> None:
        if self._child != os.getpid() or not self._pass_on(event):
            self._outbox.put(event)

    def flush(self, **_: object) -> None:
        if self._main == os.getpid() and self._reader.is_alive():
            self._inlet.send(b"")
            self._reader.join()
        self._outbox.flush()

    def _pass_on(self, event: AnyTaskEvent) -> bool:
        try:
            self._inlet.send(pickle.dumps(event), socket.MSG_DONTWAIT)
        except OSError:
            return False
        return True

    def _read(self) -> None:
        while data := self._outlet.recv(_LARGEST_EVENT_BYTES):
            self._outbox.put(pickle.loads(data))
