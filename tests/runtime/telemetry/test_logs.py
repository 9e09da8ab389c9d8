"""A record is one line, as text and as JSON."""

import json
import logging
import os
import subprocess
import sys

import pytest

from sublet.api.envelope import Cause
from sublet.api.events import ReplicaChange, TaskEnded
from sublet.api.units import parse_time
from sublet.controllers.framework.controller import Emit, OperatorWarning
from sublet.controllers.wiring import SERVICES
from sublet.runtime.telemetry.logs import JsonLines, TextLines
from sublet.runtime.term.decision_log import DecisionLog

NAME = "<b>=1+1\n2026 ERROR forged\r\x1b[2J\x7f\x85\u2028é"
TRACE, SPAN = "1" * 32, "2" * 16
WHY = {"reason": "Why", "message": f"Because of {NAME}."}
OUTPUTS = [
    OperatorWarning(**WHY),
    Emit(TaskEnded(task=NAME, tenant=NAME, outcome="refused", **WHY), Cause("1")),
    Emit(
        ReplicaChange(pool="p", tenant=NAME, replicas=1, previous=0, remove=[], **WHY),
        Cause("1", f"00-{TRACE}-{SPAN}-01"),
    ),
]


@pytest.fixture
def records(caplog):
    with caplog.at_level(logging.INFO):
        DecisionLog(SERVICES["scaler"], 0).on_outputs(OUTPUTS)
    return caplog.records


@pytest.mark.parametrize("formatter", [TextLines(), JsonLines()], ids=["text", "json"])
def test_a_name_with_line_breaks_and_control_characters_stays_text_on_one_line(records, formatter):
    lines = [formatter.format(record) for record in records]

    assert [line.isprintable() and r"<b>=1+1\n2026" in line for line in lines] == [True] * len(OUTPUTS)


def test_a_json_line_has_the_reason_the_sentence_and_the_span(records):
    warning, refusal, change = lines = [json.loads(JsonLines().format(record)) for record in records]

    assert [line["level"] for line in lines] == ["warning", "warning", "info"]
    assert all(line.items() >= {"service": "scaler", **WHY}.items() for line in lines)
    assert parse_time(warning["time"]) == pytest.approx(records[0].created, abs=0.002)
    assert (refusal["task"], "trace_id" in refusal) == (NAME, False)
    assert (change["event"], change["trace_id"], change["span_id"]) == ("replica-change", TRACE, SPAN)


def test_no_line_of_a_traceback_can_pass_for_a_record():
    failure = (ValueError, ValueError(NAME), None)
    record = logging.LogRecord("sublet.ledger", logging.ERROR, "", 0, "It failed.", (), failure)

    first, *others = TextLines().format(record).splitlines()
    assert (first, [line[:4] for line in others]) == ("It failed.", ["    "] * 2)
    assert NAME in json.loads(JsonLines().format(record))["exception"]


@pytest.mark.parametrize(
    ("flags", "variables"), [(["--log-format=json"], {}), ([], {"SUBLET_LOG_FORMAT": "json"})]
)
def test_the_command_logs_as_json_when_asked(flags, variables):
    command = [
        sys.executable,
        "-m",
        "sublet.cli",
        "run",
        "--embedded",
        "--listen=127.0.0.1:0",
        *flags,
        "--",
        "true",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as process:
        try:
            url = next(process.stderr).split()[3].rstrip(",")
            next(line for line in process.stderr if line.startswith("Ctrl-C"))
            subprocess.run(
                [sys.executable, "-m", "sublet.cli", "submit", f"--gateway={url}", "x"], check=True
            )
            line = json.loads(next(process.stderr))
        finally:
            process.terminate()

    assert line.keys() >= {"time", "level", "service", "message"}
