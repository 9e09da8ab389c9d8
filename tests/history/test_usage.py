import csv

import pytest

from tests.command import sublet
from tests.history.events import at, eviction, policy_with, run, worker


def table(result):
    return [
        (row["from"], row["tenant"], *(float(row[name]) for name in list(row)[3:]))
        for row in csv.DictReader(result.stdout.splitlines())
    ]


def two_hours():
    """A has one worker throughout, and borrows another until 01:30, when B evicts it and takes its place."""
    return [
        *(worker(0, "w1"), worker(0, "w2"), *run("t1", "w1", 0, 0, 60)),
        *(*run("t2", "w2", 0, 30, 90, "evicted"), eviction(90, "w2", "t2"), worker(90, "w2", "gone")),
        *(worker(90, "v1", tenant="b"), *run("u1", "v1", 87, 90, 120, tenant="b")),
    ]


def test_a_worked_example(files):
    rows = table(sublet("usage", "--by=hour", "--csv", *files(two_hours())))

    # A holds 4 cores for 1.5 h and 2 for 0.5 h. Task t2 runs on 2 cores for half of each hour, in vain.
    assert rows == [
        # reserved, used, busy, lent, borrowed, lost
        ("2026-03-02T00:00:00+00:00", "a", 2, 4, 3, 0, 2, 1),
        ("2026-03-02T00:00:00+00:00", "b", 6, 0, 0, 2, 0, 0),
        ("2026-03-02T01:00:00+00:00", "a", 2, 3, 1, 0, 1, 1),
        ("2026-03-02T01:00:00+00:00", "b", 6, 1, 1, 1, 0, 0),
    ]


def test_a_period_cuts_what_began_before_it_and_ended_after(files):
    flags = "--from=2026-03-02T01:45", "--to=2026-03-02T02:15", "--time-zone=Europe/Paris"

    rows = table(sublet("usage", "--csv", *flags, *files(two_hours())))

    assert rows[0] == ("2026-03-02T01:45:00+01:00", "a", 1, 2, 1.5, 0, 1, 1)


def test_a_schedule_changes_what_is_reserved_with_no_event(files):
    window = "reserved: {cpu: 2}, schedule: [{cron: '30 0 * * *', duration: 1h, reserved: {cpu: 4}}]"

    a, _ = table(sublet("usage", "--csv", *files(two_hours(), policy_with(a=window, b="reserved: {cpu: 4}"))))

    assert (a[2], a[6]) == (0.5 * 2 + 1 * 4 + 0.5 * 2, 0.5 * 2)


def test_cores_that_nobody_has_reserved_are_borrowed_first(files):
    a, b = table(sublet("usage", "--csv", *files(two_hours(), policy_with(capacity=9))))

    assert (a[6], b[5]) == (3, 1.5)


@pytest.mark.parametrize(("is_measured", "used"), [(True, 8), (False, 2)])
def test_a_held_node_counts_whole_where_its_size_is_known(files, is_measured, used):
    events = [
        *[at(0, "node-metric", node="n1", allocatable={"cpu": 8})] * is_measured,
        *(at(0, "hold", task="h", nodes=["n1"], state="granted"), worker(0, "w1", dedicated=True)),
        at(60, "hold", task="h", nodes=["n1"], state="released"),
    ]

    result = sublet("usage", "--csv", *files(events))

    assert table(result)[0][3] == used
    assert ("held node n1 is unknown" in result.stderr) != is_measured


def test_a_worker_that_is_older_than_the_events_counts_from_their_start(files):
    events = [worker(0, "v1", tenant="b"), worker(60, "old", "gone")]

    assert table(sublet("usage", "--csv", *files(events)))[0][3] == 2


def test_a_day_on_which_the_clocks_change_has_23_hours(files):
    flags = files([worker(0, "w1"), worker(31 * 1440, "w1", "gone")])

    def used(unit):
        rows = table(sublet("usage", "--csv", f"--by={unit}", "--time-zone=Europe/Paris", *flags))
        return {start[:10]: hours / 2 for start, tenant, _, hours, *_ in rows if tenant == "a"}

    assert [used("day")[f"2026-03-{day}"] for day in (28, 29, 30)] == [24, 23, 24]
    assert used("month") == {"2026-03-02": 30 * 24 - 2, "2026-04-01": 26}
