import sys

import pytest

from sublet.cli import progress
from tests.history.events import at


@pytest.fixture
def shown(monkeypatch, capsys):
    """Returns what is written to standard error while one of two tasks finishes."""
    monkeypatch.setattr(progress, "_QUIET_FOR_S", 0)
    monkeypatch.setenv("TERM", "xterm")
    for variable in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE", "COLUMNS"):
        monkeypatch.delenv(variable, raising=False)

    def run(*, on_terminal):
        monkeypatch.setattr(sys.stderr, "isatty", lambda: on_terminal)
        with progress.progress(2) as on_event:
            on_event(at(0, "task-finished", task="t", outcome="evicted"))
            on_event(at(1, "task-finished", task="t"))
            print("An event.")
        out, err = capsys.readouterr()
        assert out == "An event.\n"
        return err

    return run


def test_a_log_gets_plain_lines(shown):
    assert shown(on_terminal=False) == "Simulating: 1 of 2 tasks\n"


def test_a_terminal_gets_one_line_that_is_erased_at_the_end(shown):
    text = shown(on_terminal=True)

    assert "Simulating: 1 of 2 tasks" in text
    assert text.endswith("\x1b[2K")
