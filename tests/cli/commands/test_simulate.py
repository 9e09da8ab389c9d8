import json
import os
import re
import subprocess
import sys
from pathlib import Path

from jsonschema import Draft202012Validator

from tests.repository import ROOT

SCHEMAS = ROOT / "schemas/events"
SIMULATE = "simulate policy.yaml tasks.csv"


def test_the_table_has_each_tenant_with_lending_on_and_off(sublet):
    result = sublet(SIMULATE)
    assert re.findall(r"^(\S.*?) +(\d+) +on .*\n +off ", result.stdout, re.M) == [
        ("a", "24"),
        ("b", "9"),
        ("All tenants", "33"),
    ]
    assert result.stderr == ""


def test_the_json_figures_agree_with_the_events(sublet, events):
    figures = json.loads(sublet(f"{SIMULATE} --json --events log").stdout)
    lending, fixed = figures["lending"], figures["fixed"]
    assert lending["outcomes"] == fixed["outcomes"] == {"succeeded": 33}
    assert lending["total"]["evictions"] == len(events(Path("log").read_text(), "eviction")) > 0
    assert lending["total"]["meanDelayS"] < fixed["total"]["meanDelayS"]
    assert lending["tenants"]["b"]["longestReservedWaitS"] == 180 + 5
    assert fixed["total"]["evictions"] == 0


def test_events_are_cloud_events_in_time_order_that_fit_their_schemas(sublet, events):
    log = events(sublet(f"{SIMULATE} --events -").stdout)
    assert [each["time"] for each in log] == sorted(each["time"] for each in log)
    assert len({(each["source"], each["id"]) for each in log}) == len(log)
    validators = {
        f"dev.sublet.{path.stem}": Draft202012Validator(json.loads(path.read_text()))
        for path in SCHEMAS.iterdir()
    }
    for each in log:
        assert each["specversion"] == "1.0"
        validators[each["type"]].validate(each["data"])


def test_each_of_sublets_events_has_a_cause_a_reason_and_a_message(sublet, events):
    own = [each for each in events(sublet(f"{SIMULATE} --events -").stdout) if each["source"] != "simulation"]
    assert len({each["type"] for each in own}) == 5
    for each in own:
        assert each["causationid"]
        assert re.fullmatch(r"([A-Z][a-z]+)+", each["data"]["reason"])
        assert each["data"]["message"].endswith(".")


def test_every_attempt_has_its_start_and_its_finish_on_a_bound_worker(sublet, events):
    log = sublet(f"{SIMULATE} --events -").stdout
    starts, finishes = (
        sorted(
            (each["data"]["task"], each["data"]["attempt"], each["data"]["worker"])
            for each in events(log, name)
        )
        for name in ("task-started", "task-finished")
    )
    bound = {each["data"]["worker"] for each in events(log, "worker-changed") if "node" in each["data"]}
    assert starts == finishes
    assert len(starts) == len(events(log, "task-submitted")) + len(events(log, "eviction"))
    assert {worker for *_, worker in starts} <= bound


def test_events_on_standard_output_send_the_table_to_standard_error(sublet):
    piped, filed = sublet(f"{SIMULATE} --events -"), sublet(f"{SIMULATE} --events log")
    assert (piped.stdout, piped.stderr) == (Path("log").read_text(), filed.stdout)


def test_start_is_the_time_of_submit_zero_and_pod_start_delays_the_first_task(sublet, events):
    log = sublet(f"{SIMULATE} --events - --start 2030-03-02T09:00:00+01:00 --pod-start 1m").stdout
    assert events(log)[0]["time"] == "2030-03-02T08:00:00.000000Z"
    assert events(log, "task-started")[0]["time"] == "2030-03-02T08:01:00.000000Z"


def test_the_report_is_one_page_that_loads_nothing(sublet):
    sublet(f"{SIMULATE} --report page.html")
    page = Path("page.html").read_text()
    assert "<svg" in page
    assert "tasks.csv" in page
    assert not re.search(r"""(src|href)=["']?(https?:)?//""", page)


def test_workers_run_on_the_nodes_of_a_cluster_file(sublet, events):
    Path("nodes.yaml").write_text("nodeGroups: [{name: n, min: 2, max: 2, allocatable: {cpu: 3}}]")
    result = sublet(f"{SIMULATE} --cluster nodes.yaml --events - --json")
    assert {each["data"].get("node") for each in events(result.stdout, "worker-changed")} == {"n-1", "n-2"}
    assert json.loads(result.stderr)["lending"]["capacityCores"] == 6


def test_the_same_seed_gives_the_same_bytes_in_any_process(sublet):
    def run(seed, hash_seed):
        line = f"-m sublet.cli {SIMULATE} --events - --json --report page.html --seed {seed}"
        done = subprocess.run(
            [sys.executable, *line.split()],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            check=True,
        )
        return done.stdout, Path("page.html").read_bytes()

    Path("tasks.csv").write_text(Path("tasks.csv").read_text() + "".join(f"\nx{n},b,0,50" for n in range(6)))
    assert run(1, "1") == run(1, "2") != run(2, "1")


def test_a_workload_whose_file_name_is_not_utf_8_still_gets_its_report(sublet):
    name = Path("tasks.csv").rename(os.fsdecode(b"caf\xe9.csv"))

    sublet(f"simulate policy.yaml {name} --report page.html")

    assert "<h1>caf?.csv</h1>" in Path("page.html").read_text()


def test_a_pool_with_sources_takes_its_demand_from_the_workload(sublet):
    plain, path = sublet(f"{SIMULATE} --json").stdout, Path("policy.yaml")
    sources = "sources: [{redis: {list: work}, secretRef: {name: redis}}], fallbackReplicas: 8"
    path.write_text(path.read_text().replace("targetRef:", f"{sources}, targetRef:"))
    assert sublet(f"{SIMULATE} --json").stdout == plain


def test_no_wait_for_a_reservation_is_counted_while_a_window_forbids_workers(sublet):
    path = Path("policy.yaml")
    schedule = "schedule: [{cron: '0 * * * *', duration: 50m, maxReplicas: 0}]"
    path.write_text(path.read_text().replace("targetRef:", f"{schedule}, targetRef:"))
    Path("tasks.csv").write_text("id,tenant,submit,duration\none,b,2026-01-05T08:10:00Z,60")
    b = json.loads(sublet(f"{SIMULATE} --json").stdout)["lending"]["tenants"]["b"]
    assert (b["meanDelayS"], b["longestReservedWaitS"]) == (40 * 60 + 5, 5)
