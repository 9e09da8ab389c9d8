"""Runs a server as a child process, and can stop, kill or freeze it as a real failure would."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Self

from loadtest.stack.waiting import PATIENCE_S, StalledError, wait_until

LOOPBACK = "127.0.0.1"

_DIE_WITH_PARENT = (sys.executable, "-I", "-S", str(Path(__file__).with_name("die_with_parent.py")))
# PR_SET_PDEATHSIG fires when the parent *thread* ends, so one long-lived thread starts every server.
_parent_thread = ThreadPoolExecutor(1, thread_name_prefix="servers")
_ports_given: set[int] = set()


class ServerError(Exception):
    """A server did not come up. The text ends with the last lines of its log."""


def free_port() -> int:
    """Return a loopback port that is unused, and that no earlier call has returned."""
    while True:
        with socket.socket() as probe:
            probe.bind((LOOPBACK, 0))
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


@contextmanager
def refusing_address() -> Iterator[str]:
    """A `host:port` that refuses connections. The port stays bound, so that no other server can take it."""
    with socket.socket() as bound:
        bound.bind((LOOPBACK, 0))
        yield f"{LOOPBACK}:{bound.getsockname()[1]}"


def listens(port: int, address: str = LOOPBACK) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((address, port)) == 0


def dying_with_parent(command: Sequence[str | Path]) -> list[str | Path]:
    """Wrap a command so that it is killed when the thread that starts it ends."""
    return [*_DIE_WITH_PARENT, str(os.getpid()), *command]


@dataclass
class Server:
    """A child process. As a context manager, it is ready inside the block and killed after it."""

    name: str
    command: Sequence[str | Path]
    _: KW_ONLY
    log: Path
    ready: Callable[[], object] = lambda: True
    """`start` waits until this is true."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables to add to this process's environment."""
    _process: subprocess.Popen[bytes] | None = field(default=None, init=False, repr=False)
    _frozen: bool = field(default=False, init=False, repr=False)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        # The server's data is deleted next, so an orderly shutdown would only cost time.
        self.kill()

    @property
    def pid(self) -> int:
        if self._process is None:
            raise ServerError(f"{self.name} has not been started.")
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def exit_status(self) -> int | None:
        return self._process.poll() if self._process else None

    @property
    def cpu_s(self) -> float:
        return cpu_s_of(self.pid)

    @property
    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def start(self) -> None:
        """Start the server, and return once it is ready."""
        if self.running:
            raise ServerError(f"{self.name} is running already.")
        try:
            _parent_thread.submit(self._spawn).result()
            self.wait_until(self.ready)
        except BaseException:
            self.kill()
            raise

    def wait_until(self, condition: Callable[[], object], patience_s: float = PATIENCE_S) -> None:
        """Fail at once if the server exits. An `OSError`, such as a refused connection, means not yet."""

        def holds() -> object:
            if not self.running:
                raise self.failure(f"exited with status {self.exit_status}")
            with suppress(OSError):
                return condition()
            return False

        try:
            wait_until(holds, patience_s, every_s=0.05)
        except StalledError:
            raise self.failure(f"did not reach the awaited state in {patience_s:g} s") from None

    def stop(self, grace_s: float = 30) -> None:
        """Send SIGTERM, and then SIGKILL if the server outlasts the grace."""
        self._signal(signal.SIGTERM)
        self.thaw()
        with suppress(subprocess.TimeoutExpired):
            self._reap(grace_s)
        self.kill()

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self._reap()

    def restart(self) -> None:
        """Kill the server, and start it again on the same ports and data."""
        self.kill()
        self.start()

    def freeze(self) -> None:
        """Send SIGSTOP. Connections stay open and get no answer, as in a network partition."""
        if self.running and not self._frozen:
            self._signal(signal.SIGSTOP)
            # SIGSTOP is asynchronous: until every thread has stopped, one of them may still answer.
            os.waitpid(self.pid, os.WUNTRACED)
            self._frozen = True

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)
        self._frozen = False

    def _spawn(self) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._frozen = False
            self._process = subprocess.Popen(
                dying_with_parent(self.command),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env={**os.environ, **self.environment},
                # Ctrl-C then reaches the parent alone, which stops its servers in order.
                start_new_session=True,
            )

    def _signal(self, number: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(number)

    def _reap(self, timeout_s: float | None = None) -> None:
        if self._process is not None:
            self._process.wait(timeout_s)

    def failure(self, what: str) -> ServerError:
        tail = self.log.read_text(errors="replace").splitlines()[-20:]
        return ServerError("\n".join([f"{self.name} {what}. The end of {self.log}:", *tail]))


def cpu_s_of(pid: int) -> float:
    """Return the CPU time that the process has used so far."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
