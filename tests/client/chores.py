"""Functions for workers, where a task's own process can import them."""

import os
import signal
import subprocess
from pathlib import Path

from loadtest.stack.waiting import wait_until
from sublet.client import HandBack


def chore(task):
    match task.payload:
        case {"allocate": size}:
            return len(b"x" * size)
        case {"until": "cancelled", "mark": mark}:
            Path(mark).write_text("running")
            wait_until(lambda: task.cancelled)
            Path(mark).write_text("cancelled")
        case {"until": "notice", "mark": mark} if task.attempt == 1:
            Path(mark).write_text("running")
            Path(mark).write_text(wait_until(lambda: task.deadline).isoformat())
            raise HandBack
        case "raise":
            raise KeyError("lost")
        case "exhaust":
            raise MemoryError
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "unspeakable":
            return object()
        case "verbose":
            return "x" * 70_000
    return task.payload


async def async_chore(task):
    return chore(task)


def shell(task):
    return subprocess.check_output(["sh", "-c", task.payload], text=True)
