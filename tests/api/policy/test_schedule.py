import os
import subprocess
import sys

import pytest
from pydantic import ValidationError

from sublet.api.policy import TenantSpec
from sublet.api.policy.conflicts import conflicts_in
from sublet.api.policy.overbooking import overbooked_by_schedules
from sublet.api.policy.schedule import reserved_at
from sublet.api.units import format_time, parse_time
from tests.scenario import policy, tenant


def window(cron, duration="1h", cores=5, zone="Europe/Paris"):
    return {"cron": cron, "duration": duration, "timeZone": zone, "reserved": {"cpu": cores}}


def changes(*windows, start, end, **spec):
    """Each time at which the reservation changes, with its cores from then on."""
    spec = TenantSpec.model_validate({"reserved": {"cpu": 1}, "schedule": windows, **spec})
    time, found = parse_time(start), []
    while time < parse_time(end):
        reserved, until = reserved_at(spec, time)
        if not found or found[-1][1] != reserved["cpu"]:
            found.append((format_time(time)[5:16], reserved["cpu"]))
        time = until
    return found[1:]


@pytest.mark.parametrize("days", ["5-1", "FRI-MON", "fri-mon", "5-7,0-1"])
def test_a_range_of_days_that_wraps_the_week_is_open_on_sunday(days):
    found = changes(window(f"0 8 * * {days}", zone="UTC"), start="2026-01-01T00:00Z", end="2026-01-08T00:00Z")
    assert [time[3:5] for time, cores in found if cores == 5] == ["02", "03", "04", "05"]


def test_a_window_in_the_repeated_hour_opens_once_and_lasts_its_duration():
    found = changes(window("30 2 * * *", "20m"), start="2026-10-24T12:00Z", end="2026-10-25T12:00Z")
    assert found == [("10-25T00:30", 5), ("10-25T00:50", 1)]


def test_a_window_in_the_skipped_hour_opens_once_and_lasts_its_duration():
    found = changes(window("30 2 * * *", "2h"), start="2026-03-28T12:00Z", end="2026-03-29T12:00Z")
    assert found == [("03-29T01:00", 5), ("03-29T03:00", 1)]


def test_a_window_across_a_change_of_clocks_lasts_elapsed_time():
    found = changes(window("0 0 * * *", "4h"), start="2026-10-24T12:00Z", end="2026-10-25T12:00Z")
    assert found == [("10-24T22:00", 5), ("10-25T02:00", 1)]


def test_the_first_window_that_is_open_wins_and_cores_count_only_outside():
    windows = window("0 9 * * *", cores=9, zone="UTC"), window("0 8 * * *", "3h", zone="UTC")
    found = changes(*windows, cores=2, start="2026-01-01T00:00Z", end="2026-01-02T00:00Z")
    assert [cores for _, cores in found] == [5, 9, 5, 2]


def test_zones_load_where_the_system_has_none():
    program = (
        "from sublet.api.policy.cron import window_at; print(window_at('0 1 * * *', 'Asia/Tokyo', 60, 0)[1])"
    )
    without_zones = os.environ | {"PYTHONTZPATH": ""}
    assert float(subprocess.check_output([sys.executable, "-c", program], env=without_zones)) == 16 * 3600


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (window("0 8 * *"), "five fields"),
        (window("0 25 * * *"), "bad hour"),
        (window("0 8 30 2 *"), "bad day-of-month"),
        (window("0 8 * * *", zone="Paris"), "not a time zone"),
        (window("0 8 * * *", zone="../../etc/passwd"), "not a time zone"),
    ],
)
def test_a_wrong_window_is_refused(wrong, complaint):
    with pytest.raises(ValidationError, match=complaint):
        TenantSpec.model_validate({"schedule": [wrong]})


def test_overbooking_is_found_in_the_weeks_when_two_zones_clocks_differ():
    paris = tenant("a", reserved=0, schedule=[window("0 8 * * *", "7h", 10)])
    new_york = tenant("b", reserved=0, schedule=[window("0 9 * * *", "7h", 10, "America/New_York")])
    rules = policy(paris, new_york, capacity=10)
    [conflict] = overbooked_by_schedules(rules, parse_time("2026-01-01T00:00Z"))
    assert not list(conflicts_in(rules))
    assert (conflict.culprit.name, conflict.message[:19]) == ("b", "at 2026-03-08T13:00")


def test_tenants_that_take_turns_do_not_overbook():
    day = tenant("a", reserved=8, schedule=[window("0 20 * * *", "12h", 2, "UTC")])
    night = tenant("b", reserved=8, schedule=[window("0 8 * * *", "12h", 2, "UTC")])
    rules = policy(day, night, capacity=10)
    assert [*conflicts_in(rules), *overbooked_by_schedules(rules, 0)] == []
