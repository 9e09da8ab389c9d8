import json
from pathlib import Path


def give_b_a_window(cores):
    window = f'{{cron: "0 8 * * MON", duration: 10h, timeZone: Europe/Paris, reserved: {{cpu: {cores}}}}}'
    policy = Path("policy.yaml")
    policy.write_text(policy.read_text().replace("{reserved: {cpu: 6}}", f"{{schedule: [{window}]}}"))


def test_validate_names_the_first_moment_at_which_the_windows_overbook(sublet):
    give_b_a_window(7)
    result = sublet("validate policy.yaml --start 2026-07-01T00:00Z", status=2)
    assert "policy.yaml:19: Tenant b: spec.schedule: at 2026-07-06T06:00:00" in result.stderr


def test_simulate_honours_the_windows_from_its_start(sublet):
    give_b_a_window(6)

    def figures(start):
        return json.loads(sublet(f"simulate policy.yaml tasks.csv --json --start {start}").stdout)["lending"][
            "total"
        ]

    monday, sunday = figures("2026-07-06T09:00Z"), figures("2026-07-05T09:00Z")
    assert monday["evictions"] > sunday["evictions"] == 0
    assert monday["unfinished"] == sunday["unfinished"] == 0


def test_a_task_that_must_wait_for_a_window_runs_when_it_opens(sublet, events):
    give_b_a_window(6)
    Path("policy.yaml").write_text(
        Path("policy.yaml").read_text().replace("{schedule", "{borrowLimit: {cpu: 0}, schedule")
    )
    Path("tasks.csv").write_text("id,tenant,submit,duration\nt,b,0,10")
    log = sublet("simulate policy.yaml tasks.csv --events - --start 2026-07-05T09:00Z").stdout
    assert events(log, "task-started")[0]["time"].startswith("2026-07-06T06:00:05")


def test_simulate_warns_of_windows_that_overbook_and_still_runs(sublet):
    give_b_a_window(7)
    Path("tasks.csv").write_text("id,tenant,submit,duration\nt,a,0,10")
    result = sublet("simulate policy.yaml tasks.csv --json --start 2026-07-01T00:00Z")
    assert result.stderr.startswith("Warning: policy.yaml: Tenant b: spec.schedule: at 2026-07-06T06:00:00")
    assert "above the capacity of Grid main (8)" in result.stderr
    assert json.loads(result.stdout)["lending"]["total"]["unfinished"] == 0
