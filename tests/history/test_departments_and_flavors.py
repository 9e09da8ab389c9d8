"""Departments, flavors and dated windows in `status`, `usage`, `explain` and the live page."""

import csv
import json
import random

import pytest

from sublet.accounting.lending import LendingAccount, settle
from sublet.accounting.tree import TenantTree
from sublet.api.units import to_datetime
from sublet.history.page.render import as_html
from sublet.history.state.view import InstallationView
from tests.command import sublet
from tests.history.events import START, at, run, worker
from tests.organisation import A100, GPU, T4, policy, policy_text


def workers(tenant, pool, count, flavor=None):
    return [worker(0, f"{pool}-{flavor}-{n}", tenant=tenant, pool=pool, flavor=flavor) for n in range(count)]


def an_hour():
    """Speech holds 9 cores, of which 3 come with a t4. Ads holds an a100, which vision has reserved."""
    claim = {
        "claimant": "vision",
        "department": "lab",
        "deadline": to_datetime(START + 3720),
        "state": "served",
    }
    return [
        *workers("speech", "plain", 6),
        *workers("speech", "gpu", 3, "t4"),
        *workers("ads", "gpu", 1, "a100"),
        *run("t", "gpu-t4-0", 0, 0, 30, tenant="speech", pool="gpu"),
        at(59, "notice", tenant="ads", pool="gpu", worker="gpu-a100-0", **claim),
        *waiting("vision", "gpu"),
    ]


def waiting(tenant, pool):
    task = {"tenant": tenant, "task": "next", "pool": pool}
    return [at(60, "task-submitted", **task), at(60, "task-routed", attempt=1, **task)]


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_status_shows_a_tree_with_the_sums_of_each_subtree_and_amounts_by_flavor(files):
    flags = files(an_hour(), policy_text())

    shown = sublet("status", *flags)
    document = json.loads(sublet("status", "--json", *flags).stdout)

    assert lines(shown)[3:7] == ["ads 6 6 1 0 0", "lab 10 10 9 0 1", "speech 2 2 9 7 0", "vision 4 4 0 0 1"]
    assert shown.stdout.splitlines()[5].startswith("  speech")
    assert {f"lab {T4} 2 2 3 1", f"speech {T4} 1 1 3 2", f"ads {A100} 0 0 1 1"} <= set(lines(shown))
    assert any(line.startswith("ads/gpu on a100 1 vision for lab ") for line in lines(shown))
    assert [(each["parent"], each["isDepartment"]) for each in document["tenants"][1:3]] == [
        (None, True),
        ("lab", False),
    ]
    assert (document["notices"][0]["department"], document["notices"][0]["flavor"]) == ("lab", "a100")


def test_a_flat_policy_keeps_its_keys_and_columns(files):
    flags = files([worker(0, "w"), worker(60, "w", "gone")])

    document = json.loads(sublet("status", "--json", *flags).stdout)

    assert list(document) == ["time", "tenants", "pools", "notices", "holds", "hotNodes", "unknown"]
    assert (
        " ".join(document["tenants"][0])
        == "name reserved inForce held borrowed waiting overduePool reason message"
    )
    assert sublet("usage", "--csv", *flags).stdout.splitlines()[0].endswith('"borrowed","lost"')


def test_usage_counts_what_crosses_the_boundary_of_each_level(files):
    flags = files(an_hour(), policy_text())

    rows = csv.DictReader(sublet("usage", "--csv", *flags).stdout.splitlines())

    measures = ("reserved", "used", "busy", "lent", "borrowed")
    hours = {(row["tenant"], row["resource"]): tuple(float(row[each]) for each in measures) for row in rows}
    # Of the 7 cores that speech borrows, 4 are the department's own and 3 are vision's.
    assert hours["speech", "cpu"] == (2, 9, 0.5, 0, 7)
    assert hours["vision", "cpu"] == (4, 0, 0, 3, 0)
    assert hours["lab", "cpu"] == (10, 9, 0.5, 0, 0)
    assert (hours["lab", T4], hours["ads", T4]) == ((2, 3, 0.5, 0, 1), (2, 0, 0, 1, 0))
    assert (hours["lab", GPU][3:], hours["ads", GPU][3:]) == ((1, 1), (1, 1))
    assert hours["lab", A100] == hours["vision", A100] == (2, 0, 0, 1, 0)
    assert any(
        line.endswith(f"ads {A100} 0.00 1.00 0.00 0.00 1.00 0.00") for line in lines(sublet("usage", *flags))
    )


@pytest.mark.parametrize("seed", range(50))
def test_lent_and_borrowed_agree_at_each_level(seed):
    dice = random.Random(seed)
    parents = {"org": None, "other": None, "lab": "org", "a": "org", "b": "lab", "c": "lab"}
    limits = {name: {"cpu": dice.randrange(4)} if dice.random() < 0.3 else {} for name in parents}
    rules = policy(
        **{name: {"parent": parent, "lendLimit": limits[name]} for name, parent in parents.items()}
    )
    tree = TenantTree(rules)
    used = {team: dice.randrange(9) for team in ("a", "b", "c", "other")}
    accounts = {
        name: LendingAccount(4 * len(teams), sum(map(used.get, teams)))
        for name in tree.in_order(parents)
        if (teams := used.keys() & tree.subtree(name))
    }

    settle(accounts, rules, tree, "cpu")

    for department in ("org", "lab"):
        inside = [accounts[name] for name, parent in parents.items() if parent == department]
        whole = accounts[department]
        assert sum(each.borrowed - each.lent for each in inside) == pytest.approx(whole.borrowed - whole.lent)


def test_explain_names_the_level_the_department_that_claims_and_the_flavor(files):
    flags = files(an_hour(), policy_text())

    task = sublet("explain", "next", *flags).stdout
    victim = sublet("explain", "gpu-a100-0", *flags).stdout

    assert "It waits for room on a100 nodes that vision is taking back for department lab" in task
    assert "Another worker of flavor a100 would lie inside the reservation of vision." in task
    assert (
        "Another worker of flavor t4 would be borrowed, and must come from the share of department lab."
        in task
    )
    assert "on node n1 of flavor a100" in victim
    assert "It has notice from vision for department lab" in victim


@pytest.mark.parametrize(
    ("held", "sentence"),
    [
        (2, "would lie inside the reservation of department lab."),
        (3, "would be borrowed, and must come from the share of department lab."),
        (4, "would pass the borrowLimit of department lab in cpu."),
    ],
)
def test_explain_follows_a_team_up_its_department(files, held, sentence):
    lab = {"reserved": {"cpu": 3}, "borrowLimit": {"cpu": 1}}
    rules = policy_text({"capacity": {"cpu": 6, GPU: 1}}, lab=lab, x={"parent": "lab"})

    answer = sublet("explain", "next", *files([*workers("x", "plain", held), *waiting("x", "plain")], rules))

    assert f"Another worker {sentence}" in answer.stdout
    assert "The grid is full" not in answer.stdout


def test_a_dated_window_shows_until_it_is_over(files):
    window = {"from": "2026-03-02T00:30:00Z", "until": "2026-03-02T02:00:00Z", "reserved": {"cpu": 8}}
    rules = policy_text(lab={"schedule": [window]}, x={"parent": "lab", "reserved": {"cpu": 2}})
    flags = files(
        [*workers("x", "plain", 1), *waiting("x", "plain"), worker(180, "w", tenant="x", pool="plain")], rules
    )

    during = sublet("status", "--at=2026-03-02T01:00", *flags)

    assert {"lab 8 8 1 0 1", "lab 2026-03-02 00:30:00 UTC 2026-03-02 02:00:00 UTC cpu: 8"} <= set(
        lines(during)
    )
    assert (
        "a window of lab reserves cpu: 8" in sublet("explain", "next", "--at=2026-03-02T01:00", *flags).stdout
    )
    assert "Window" not in sublet("status", *flags).stdout
    assert " lab 15.00 " in lines(sublet("usage", *flags))[3]


def test_the_page_counts_no_core_twice():
    view = InstallationView(policy())
    for envelope in an_hour():
        view.on_event(envelope)

    html = as_html(view, None, START + 3600, "1h")

    assert "<dt>Cores held</dt><dd><b>10</b>" in html
    assert "<dt>Waiting tasks</dt><dd><b>1</b>" in html
    assert all(text in html for text in ('<span class="department">lab</span>', "team in lab", T4))
    assert view.series(START + 3600)["lab"][0].held == 9


def test_explain_does_not_count_a_gpu_worker_as_reserved_where_others_reserve_every_gpu(files):
    x, y = {"parent": "lab", "reserved": {"cpu": 4}}, {"parent": "lab", "reserved": {GPU: 1}}
    rules = policy_text({"capacity": {"cpu": 6, GPU: 1}}, lab={}, x=x, y=y)

    answer = sublet("explain", "next", *files([*workers("y", "gpu", 1), *waiting("x", "gpu")], rules))

    assert "Another worker would be borrowed" in answer.stdout


def test_explain_says_that_a_name_is_a_departments(files):
    answer = sublet("explain", "lab", *files(an_hour(), policy_text()), status=2)

    assert "lab is a department, and has no pools." in answer.stderr
