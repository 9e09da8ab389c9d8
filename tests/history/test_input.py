import csv
import json
from pathlib import Path

import pytest

from sublet.adapters.display.tables import as_csv
from tests.command import sublet
from tests.history.events import at, eviction, notice, run, worker

SHOWN = {
    "<b onclick='x'>&amp;{0}": "<b onclick='x'>&amp;{0}",
    "=1+1": "=1+1",
    "[red]a[/]:smile:": "[red]a[/]:smile:",
    "one\ntwo\r\u2028": r"one\ntwo\r\u2028",
    "\x1b[2J\x9b\u202e": r"\x1b[2J\x9b\u202e",
}


@pytest.mark.parametrize(("name", "shown"), SHOWN.items())
def test_a_name_stays_text_in_tables_and_sentences(files, name, shown):
    flags = files(
        [
            *(worker(0, name, node=name, pool=name), *run(name, name, 0, 1), notice(2, name)),
            *(eviction(5, name, name), at(5, "hold", task=name, nodes=[name], state="granted", message=name)),
        ]
    )
    commands = [("status",), *(("explain", kind, name) for kind in ("task", "worker", "node"))]

    texts = [sublet(*command, *flags).stdout for command in commands]
    texts.append(sublet("explain", name, *flags, status=2).stderr)
    in_json = sublet("status", "--json", *flags).stdout

    for text in texts:
        assert shown in text
        assert text.replace("\n", "").isprintable()
        assert "\ntwo" not in text
    assert in_json.rstrip("\n").isprintable()
    assert json.loads(in_json)["holds"][0]["task"] == name


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((f"{sign}1+1", f"'{sign}1+1") for sign in ("=", "+", "-", "@", " =")),
        ("\t=1", r"'\t=1"),
        ('a,"b";=1\n=2', r'a,"b";=1\n=2'),
    ],
)
def test_a_name_stays_one_cell_of_text_in_csv(name, cell):
    assert list(csv.reader(as_csv(["tenant", "used"], [(name, 1.5)]).splitlines()))[1:] == [[cell, "1.5"]]


def test_without_a_policy_status_says_what_is_unknown(files):
    events, _ = files([worker(0, "w1"), at(1, "task-submitted", task="t", pool=None)])

    status = json.loads(sublet("status", "--json", events).stdout)

    unknown = dict.fromkeys(["reserved", "inForce", "held", "borrowed", "overduePool", "reason", "message"])
    assert status["tenants"] == [{"name": "a", "waiting": 1, **unknown}]
    assert (status["pools"][0]["workers"], status["pools"][0]["waiting"]) == (1, 1)
    assert "No policy is known" in status["unknown"][0]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("status", "--kafka HOST:PORT, or a file with --events"),
        ("status --events=missing.jsonl", "missing.jsonl: No such file"),
        ("status --events=policy.yaml", "policy.yaml:1: The record is not JSON"),
        ("status --events=comments.jsonl", "comments.jsonl: The file has no events."),
        ("status --events=events.jsonl --policy=missing.yaml", "missing.yaml: No such file"),
        ("status --events=events.jsonl --watch", "neither --at nor --events"),
        ("status --events=events.jsonl --at=noon", '"noon" is not a time'),
        ("status --events=events.jsonl --at=2025-01-01", "--at is before the first event"),
        ("status --events=events.jsonl --time-zone=Paris", "is not a time zone"),
        ("usage --events=events.jsonl", "Give --policy FILE."),
        ("usage --events=events.jsonl --policy=policy.yaml --from=2027-01-01", "leaves no time to count"),
        ("record --events=events.jsonl --from=2026-03-02 --to=2026-03-01", "--from must be before --to."),
        ("record --events=events.jsonl events.jsonl", "would be overwritten"),
    ],
)
def test_bad_input_is_named(files, line, complaint):
    files([worker(0, "w1"), worker(1, "w1", "gone")])
    Path("comments.jsonl").write_text("# nothing\n")

    assert complaint in sublet(*line.split(), status=2).stderr
