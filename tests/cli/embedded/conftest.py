import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

from loadtest.stack.process import LOOPBACK, Server, free_port, listens
from loadtest.stack.servers.sublet import SUBLET, sublet_server
from loadtest.stack.waiting import PATIENCE_S
from sublet.cli import main


@dataclass
class Laptop:
    server: Server
    url: str

    def sublet(self, verb, *arguments):
        """Run a client command in this process. Any traceback fails the test."""
        words = [verb, f"--gateway={self.url}", *map(str, arguments)]
        return CliRunner().invoke(main, words, catch_exceptions=False)

    def submit_from_pipe(self, text, *flags):
        """This needs a real process, because the command opens /dev/stdin."""
        command = [*SUBLET, "submit", f"--gateway={self.url}", *flags]
        return subprocess.run(command, input=text, capture_output=True, text=True, timeout=PATIENCE_S)

    def until(self, condition):
        self.server.wait_until(condition)

    @property
    def log(self):
        return self.server.log.read_text()


@pytest.fixture
def laptop_with(tmp_path):
    def start(*flags):
        port = free_port()
        arguments = "run", "--embedded", f"--listen={LOOPBACK}:{port}", *flags, "--", "sh"
        server = sublet_server(*arguments, log=tmp_path / "run.log", ready=lambda: listens(port))
        return Laptop(servers.enter_context(server), f"http://{LOOPBACK}:{port}")

    with ExitStack() as servers:
        yield start
