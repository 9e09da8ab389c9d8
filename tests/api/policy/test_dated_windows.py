import math

import pytest

from sublet.adapters.files.errors import BadInputError
from sublet.adapters.files.policy import read_policy
from sublet.api.policy.conflicts import conflicts_in
from sublet.api.policy.overbooking import overbooked_by_schedules
from sublet.api.policy.schedule import peak_reservations, policy_at, reserved_at
from sublet.api.units import parse_time
from tests.scenario import department, policy, pool, tenant

MARCH_1, MARCH_8 = parse_time("2040-03-01T00:00Z"), parse_time("2040-03-08T00:00Z")
WEEK = {"from": "2040-03-01", "until": "2040-03-08"}


def week(cores, **dates):
    return [WEEK | dates | {"reserved": {"cpu": cores}}]


def faults(*tenants, start=0):
    rules = policy(*tenants, capacity=10)
    assert not list(conflicts_in(rules))
    return [(each.culprit.name, each.message) for each in overbooked_by_schedules(rules, start)]


def read_window(tmp_path, times):
    (path := tmp_path / "policy.yaml").write_text(
        "{apiVersion: sublet.dev/v1alpha1, kind: Grid, metadata: {name: main}}\n---\n"
        "{apiVersion: sublet.dev/v1alpha1, kind: Tenant, metadata: {name: a},"
        f" spec: {{schedule: [{{{times}, reserved: {{cpu: 1}}}}]}}}}"
    )
    return read_policy(path).tenants[0].spec.schedule[0]


@pytest.mark.parametrize(
    "written",
    [
        "2040-03-01T00:00:00Z",
        "'2040-03-01T00:00:00Z'",
        "2040-03-01",
        "2040-03-01T01:00:00+01:00",
        "2040-03-01 01:00:00 +01:00",
        "2040-03-01 09:00, timeZone: Asia/Tokyo",
        "2040-03-01T00:00Z, timeZone: Asia/Tokyo",
    ],
)
def test_times_are_read_as_people_write_them(tmp_path, written):
    assert read_window(tmp_path, f"until: 2040-03-08T00:00Z, from: {written}").dates == (MARCH_1, MARCH_8)


@pytest.mark.parametrize(
    ("times", "error"),
    [
        ("from: 2040-03-01", "either cron and duration, or from and until"),
        ("from: 2040-03-01, duration: 7d", "either cron and duration, or from and until"),
        ("from: 2040-03-01, until: 2040-03-01", "is not after from"),
        ("from: 2040-02-30, until: 2040-03-08", '"2040-02-30" is not a time'),
        ("from: 20400301, until: 2040-03-08", "put 20400301 in quotes"),
    ],
)
def test_wrong_times_are_explained(tmp_path, times, error):
    with pytest.raises(BadInputError, match=error):
        read_window(tmp_path, times)


def test_a_window_opens_once_and_leaves_the_peak_when_it_is_over():
    rules = policy(tenant("a", pool(schedule=[WEEK | {"maxReplicas": 3}]), reserved=1, schedule=week(9)))
    times = (0, MARCH_1, MARCH_8)
    assert [reserved_at(rules.tenants[0].spec, time) for time in times] == [
        ({"cpu": 1}, MARCH_1),
        ({"cpu": 9}, MARCH_8),
        ({"cpu": 1}, math.inf),
    ]
    assert [peak_reservations(rules, time)["a"]["cpu"] for time in times] == [9, 9, 1]
    assert [len(policy_at(rules, time)[0].open_windows) for time in times] == [0, 1, 0]


def test_a_week_far_ahead_needs_the_others_to_make_room_for_all_of_it():
    finance = tenant("finance", reserved=4, schedule=week(9))
    [(name, message)] = faults(finance, tenant("web", reserved=6))
    assert (name, message[:19]) == ("finance", "at 2040-03-01T00:00")
    assert "to 15, above the capacity of Grid main (10). Of cpu, web has 6. To make room" in message
    assert faults(finance, tenant("web", reserved=6, schedule=week(1))) == []
    [(name, message)] = faults(finance, tenant("web", reserved=6, schedule=week(1, until="2040-03-07")))
    assert (name, message[:13]) == ("web", "at 2040-03-07")
    assert faults(finance, tenant("web", reserved=6), start=MARCH_8) == []


def test_a_week_far_ahead_is_checked_against_recurring_windows():
    def monthly(day):
        window = {"cron": f"0 8 {day} * *", "duration": "1h", "reserved": {"cpu": 6}}
        return faults(tenant("a", reserved=4, schedule=week(9)), tenant("b", reserved=1, schedule=[window]))

    assert [message[:19] for _, message in monthly(5)] == ["at 2040-03-05T08:00"]
    assert monthly(9) == []


def test_a_teams_week_must_fit_its_department_too():
    team = tenant("a", parent="d", reserved=4, schedule=week(9))
    [(name, message)] = faults(department("d", reserved=5), team)
    assert name == "a" and "above the reservation of its department d (5)" in message
    assert faults(department("d", reserved=5, schedule=week(9)), team) == []
    assert faults(department("d"), team) == []
    assert faults(department("d", reserved=5, schedule=week(3)), tenant("a", parent="d", reserved=4))


def test_usual_reservations_that_do_not_fit_are_not_blamed_on_a_schedule():
    rules = policy(tenant("a", reserved=6), tenant("b", reserved=6, schedule=week(1)), capacity=10)
    [conflict] = overbooked_by_schedules(rules, 0)
    assert conflict.field == ("spec", "reserved", "cpu")
    assert conflict.message.startswith("while no window is open, brings the reservations to 12, above")
