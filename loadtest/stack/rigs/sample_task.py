"""A task for real workers and Jobs. Its payload may name `megabytes` to use and a directory to `wait_in`."""

import json
import os
import sys
import time
from pathlib import Path

HOLD_S = 0.5
"""How long the task keeps its memory, because the stand-in kubelet only samples memory use."""


def wait_in(directory: Path) -> None:
    """Write the worker's process id to a file named after the attempt, and wait for a file named `go`."""
    (directory / "draft").write_text(str(os.getppid()))
    (directory / "draft").rename(directory / os.environ["SUBLET_ATTEMPT"])
    while not (directory / "go").exists():
        time.sleep(0.05)


if __name__ == "__main__":
    payload = json.loads(os.environ.get("SUBLET_PAYLOAD") or sys.stdin.read() or "{}")
    if held := b"x" * payload.get("megabytes", 0) * 2**20:
        time.sleep(HOLD_S)
    if "wait_in" in payload:
        wait_in(Path(payload["wait_in"]))
