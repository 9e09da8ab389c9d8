import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from loadtest.stack.process import LOOPBACK, Server, free_port, listens
from loadtest.stack.servers.sublet import SUBLET, sublet_server


@dataclass
class Laptop:
    server: Server
    url: str

    def sublet(self, verb, *arguments, stdin=None):
        command = [*SUBLET, verb, f"--gateway={self.url}", *map(str, arguments)]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)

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
