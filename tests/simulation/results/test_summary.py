import json

from sublet.simulation.results.summary import as_json, as_table
from tests.simulation.results.samples import comparison, story, tenant


def rows(table):
    return [" ".join(line.split()) for line in table.splitlines()]


def test_each_tenant_and_the_whole_stand_beside_lending_off():
    table = rows(as_table(story()))
    for name in ("app-a", "app-b", "app-c", "All tenants"):
        on = table.index(f"{name} 1,200 on 8,956 s 20,100 s 112.5% 60 0.48% 185 s")
        assert table[on + 1] == "off 15,759 s 20,100 s 80.0% 0 0.00% 185 s"


def test_long_names_and_large_numbers_stay_whole_within_100_columns():
    name = "a-tenant-with-a-name-that-goes-on-" * 2
    table = as_table(comparison(tenant(name, tasks=10**7, unfinished=5, p95_delay_s=10**8), unfinished=5))
    assert max(map(len, table.splitlines())) <= 100
    assert name in table.splitlines()
    assert "100,000,000 s" in table


def test_what_has_no_value_is_a_dash_and_zero_has_no_sign():
    idle = tenant("idle", tasks=0, mean_delay_s=-1e-9, p95_delay_s=None, utilisation=None)
    assert "idle 0 on 0 s - - 60 0.48% 185 s" in rows(as_table(comparison(idle)))


def test_tasks_that_did_not_succeed_are_mentioned():
    outcomes = {"succeeded": 9, "refused": 1, "oom": 2, "failed": 0}
    table = as_table(comparison(tenant("a", unfinished=3), tenant("b"), unfinished=3, outcomes=outcomes))
    assert "With lending on, 3 tasks never finished (a: 3)." in table
    assert "With lending on, 2 tasks ended oom, 1 task ended refused." in table


def test_a_clean_run_has_no_caveat():
    assert "With lending" not in as_table(comparison(tenant("a"), outcomes={"succeeded": 1200}))


def test_json_has_both_runs_in_camel_case():
    document = json.loads(as_json(comparison(tenant("app-a", utilisation=None, lost_work=0.1 + 0.2))))
    assert document["fixed"]["total"]["meanDelayS"] == 15759
    assert document["lending"]["tenants"]["app-a"] == {
        "tasks": 1200,
        "unfinished": 0,
        "meanDelayS": 8956.4,
        "p95DelayS": 20100,
        "utilisation": None,
        "evictions": 60,
        "lostWork": 0.3,
        "longestReservedWaitS": 185,
    }


def test_json_does_not_depend_on_which_outcome_came_first():
    one, other = {"oom": 1, "succeeded": 2}, {"succeeded": 2, "oom": 1}
    assert as_json(comparison(outcomes=one)) == as_json(comparison(outcomes=other))
