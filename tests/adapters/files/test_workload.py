import gzip
import json

import pytest

from loadtest.stack.documents import document
from sublet.adapters.files.workload import read_workload
from sublet.api.policy import Policy

NEW_YEAR = 1767225600
HEADER = "id,tenant,submit,duration"
CLEAN = """\
id,tenant,submit,duration,cpu,memory,kind,pool,priority
t1,a,0,1.088,0.5,1.5Gi,café,small,-2
t2,b,2.5,1368,,,,,
"""


def policy_of(*tenants):
    pool = document("Pool", "small", tenant="a", targetRef={"name": "worker"})
    return Policy(tenants=[document("Tenant", name) for name in tenants], pools=[pool])


@pytest.fixture
def read(write):
    def read(content, start=None, tenants=("a", "b")):
        return read_workload(write("w", content), policy_of(*tenants), start)

    return read


def table(*rows):
    return "\n".join([HEADER, *rows])


def submitted_at(*times):
    return table(*(f't{index},a,"{time}",1' for index, time in enumerate(times)))


def job(number=1, run=100, processors=1, memory=-1, requested=-1, status=1, user=3, group=4):
    usage = f"{run} {processors} -1 {memory} {requested} 200 -1"
    return f"{number} 0 5 {usage} {status} {user} {group} 7 1 1 -1 -1\n"


def test_cpu_is_requested_and_memory_is_kept_from_the_event(read):
    workload = read(CLEAN)
    first, second = workload.tasks
    assert workload.start == NEW_YEAR
    assert (first.submit, first.duration, first.memory) == (0, 1.088, 1.5 * 2**30)
    assert first.event.model_dump(exclude_defaults=True) == {
        "task": "t1",
        "tenant": "a",
        "pool": "small",
        "kind": "café",
        "priority": -2,
        "requests": {"cpu": 0.5},
    }
    assert (second.memory, second.event.requests) == (None, {})


def test_tasks_of_one_instant_keep_the_order_of_the_file(read):
    tasks = read(table("late,a,5,1", "z,a,0,1", "b,a,0,1")).tasks
    assert [task.event.task for task in tasks] == ["z", "b", "late"]


def test_tenants_may_use_the_same_id(read):
    assert len(read(table("1,a,0,1", "1,b,0,1")).tasks) == 2


SAVED_OTHERWISE = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "semicolons and decimal points": CLEAN.replace(",", ";"),
    "points for thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1368", "1.368"),
    "commas for thousands": CLEAN.replace("1368", '"1,368"'),
    "spaces for thousands": CLEAN.replace("1368", "1\u202f368"),
    "scientific": CLEAN.replace("1368", "1.368E+03"),
    "elapsed time": CLEAN.replace("1368", "0:22:48"),
    "units": CLEAN.replace("1368", "22m48s").replace("0.5", "500m").replace("5Gi", "5 Gi"),
    "tabs": CLEAN.replace(",", "\t"),
    "declared delimiter": "\ufeffsep=:\r\n" + CLEAN.replace(",", ":"),
    "title rows": f'"Tasks; by tenant",,\nExported today\n,,,\n{CLEAN}',
    "empty rows and comments": CLEAN.replace("\n", "\n\n,,,,,,,,\n# checked\n"),
    "letter case": CLEAN.replace(HEADER, "ID,Tenant,SUBMIT,Duration"),
    "column order": "\n".join(",".join(reversed(row.split(","))) for row in CLEAN.splitlines()),
    "padding": CLEAN.replace(",", " ,  ").replace("café", '"café"'),
    "extra columns": "\n".join(
        f',{row},"two\nlines"' if "t" in row[:1] else f",{row},note" for row in CLEAN.splitlines()
    ),
    "short rows": CLEAN.replace(",,,,,", ""),
    "header again": CLEAN.replace("t2", f"{CLEAN.splitlines()[0]}\nt2"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_a_table_saved_otherwise_gives_the_clean_result(read, way):
    assert read(SAVED_OTHERWISE[way]) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "duration"), [(table("t,a,0,1.088"), 1.088), ("id;tenant;submit;duration\nt;a;0;1,088", 1.088)]
)
def test_without_other_evidence_the_delimiter_tells_the_decimal_mark(read, text, duration):
    assert read(text).tasks[0].duration == duration


@pytest.mark.parametrize(
    "times",
    [
        ("2026-01-14T00:00:00.25Z", "2026-01-01T01:00:00+01:00"),
        ("2026-01-14 00:00:00.25", "2026-01-01"),
        ("14.01.2026 00:00:00,25", "01.01.2026 00:00"),
        ("1/14/26 12:00:00.25 AM", "1/1/26 12:00 AM"),
        (NEW_YEAR + 13 * 86400 + 0.25, NEW_YEAR),
    ],
)
def test_timestamps_count_from_the_earliest(read, times):
    workload = read(submitted_at(*times))
    assert (workload.start, [task.submit for task in workload.tasks]) == (NEW_YEAR, [0, 13 * 86400 + 0.25])


def test_one_clear_date_settles_the_others(read):
    assert read(submitted_at("02/01/2026", "14/01/2026")).start == NEW_YEAR + 86400
    assert read(submitted_at("01/02/2026", "01/14/2026")).start == NEW_YEAR + 86400


def test_a_given_start_is_submit_zero(read, refusal):
    assert read(CLEAN, start=0).start == 0
    assert read(submitted_at("2026-01-01T00:01:00Z"), start=NEW_YEAR).tasks[0].submit == 60
    [line] = refusal(read, submitted_at("2025-12-31T00:00:00Z"), start=NEW_YEAR)
    assert line.startswith("w:2: submit is before the start")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table("t,a,0,NaN"), '2: duration: "NaN" is not a duration'),
        (table("t,a,-1,1"), "2: submit: -1 is negative."),
        (table("t,a,0"), "2: duration is missing."),
        (table("t,a,0,1", "", "t,a,0,1"), '4: id: Tenant a already has a task "t", on line 2.'),
        (table("t,A,0,1", "u,A,0,1"), '2: tenant: the policy has no Tenant named "A". Did you mean "a"?'),
        (table("t,a,0,1,5"), "2: This row has 5 cells, but the header has 4."),
        (
            table('t,a,0,"1,368"'),
            '2: duration: "1,368" could have thousands or decimals. Write 1368 or 1.3680.',
        ),
        (table('t,a,0.5,"0,5"', "u,a,0,1.368"), '3: duration: "1.368" could have thousands or decimals.'),
        (table("t,a,0,1", 'u,a,0,"1', "v,a,0,1"), "3: A cell never ends."),
        (submitted_at("01/02/2026"), '2: submit: "01/02/2026" could start with the day or the month.'),
        (submitted_at("2026-02-30"), "2: submit: "),
        (submitted_at(0, "2026-01-01"), "3: submit: seconds and timestamps are mixed."),
        (CLEAN.replace("small", "smal"), '2: pool: Tenant a has no Pool named "smal". Did you mean "small"?'),
        (CLEAN.replace("0.5", "-0.5"), "2: cpu: -0.5 is negative."),
        (CLEAN.replace("1.5Gi", "512m"), '2: memory: "512m" means thousandths of a byte.'),
        (CLEAN.replace("-2", "high"), '2: priority should be a whole number, not "high".'),
        (
            CLEAN.replace("duration", "Duration (s)"),
            '1: The column duration is missing. Is it "duration (s)"?',
        ),
        (CLEAN.replace("memory", "memroy"), '1: The column "memroy" would be ignored.'),
        (CLEAN.replace("kind", "CPU"), "1: There is more than one column cpu."),
        ("t,a,0,1", "1: There is no header"),
        (HEADER, " The workload has no tasks."),
        (
            '{"id": 1, "tenant": "a", "submit": 0, "duration": NaN}',
            '1: The record is not JSON after the field "duration"',
        ),
        (
            '{"id": 1, "tenant": "a", "submit": 0, "duration": 1, "prority": 1}',
            '1: "prority" is not a field.',
        ),
        ('[{"id": 1}]', "1: Write one JSON object a line"),
        (job() + "2 0 5", "2: A job has 18 fields, but this line has 3."),
        (job(run="nan"), '1: Field 4: "nan" is not a number.'),
        (job(), "1: No tenant takes this job. The policy needs a Tenant named user-3 or group-4 or other."),
    ],
    ids=lambda text: text[-30:],
)
def test_a_mistake_is_named_with_its_line(read, refusal, text, message):
    assert refusal(read, text)[-1].startswith(f"w:{message}")


def test_a_tenant_that_is_wrong_in_every_row_does_not_hide_other_problems(read, refusal):
    lines = refusal(read, table(*(f"{index},x,0,1" for index in range(100)), "t,a,0,-1"))
    assert [line.split(": ")[0] for line in lines] == ["w:2", "w:102"]


def test_json_lines_may_hold_any_field_of_the_event(read):
    fields = {"pool": ["small"], "maxAttempts": 1, "payload": {"n": 1}, "requests": {"memory": 1024}}
    row = {"id": 7, "tenant": "a", "submit": "1m", "duration": 5, "cpu": 2, "memory": None, "note": "x"}
    [task] = read(f"# a comment\n{json.dumps(row | fields)}\n\n").tasks
    expected = fields | {"task": "7", "tenant": "a", "requests": {"memory": 1024, "cpu": 2}}
    assert (task.submit, task.memory, task.event.model_dump(exclude_defaults=True)) == (60, None, expected)


def test_a_logged_job_is_one_task_with_all_of_its_processors(read):
    log = "; Version: 2.2\n" + job(1, processors=4, memory=1024) + job(2, processors=-1, requested=2)
    first, second = read(log, tenants=["a"]).tasks
    assert (first.event.requests, first.memory, first.event.kind) == ({"cpu": 4}, 4 * 2**20, "executable-7")
    assert (second.event.requests, second.memory) == ({"cpu": 2}, None)


def test_a_logged_job_goes_to_its_user_then_its_group_then_other(read):
    log = job(1) + job(2, user=9) + job(3, user=9, group=-1)
    tasks = read(log, tenants=["other", "group-4", "user-3"]).tasks
    assert [task.event.tenant for task in tasks] == ["user-3", "group-4", "other"]


def test_logged_jobs_that_never_ran_and_parts_of_jobs_are_left_out(read):
    workload = read(job(1) + job(1, status=2) + job(1, status=3) + job(2, run=-1), tenants=["a"])
    assert (len(workload.tasks), workload.skipped) == (1, 1)
