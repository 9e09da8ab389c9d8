import yaml

from tests.command import sublet
from tests.own_pods import own_pods
from tests.scenario import department, flavors, policy, tenant


def saved(rules, folder):
    objects = [each.model_dump(mode="json") for each in (*rules.grids, *rules.tenants, *rules.pools)]
    (path := folder / "policy.yaml").write_text(yaml.safe_dump_all(objects))
    return f"--policy={path}"


def test_a_team_of_a_department_runs_a_task_on_its_flavor(laptop_with, tmp_path):
    team = tenant("a", parent="d", queue="sublet", reserved={"cpu@fast": 1})
    rules = policy(department("d"), team, flavors=flavors("fast"))
    laptop = laptop_with(saved(rules, tmp_path))

    assert laptop.sublet("submit", "--tenant=a", "--wait", "true").exit_code == 0
    assert "is a department" in laptop.sublet("submit", "--tenant=d", "true").output


def test_a_pool_with_a_selector_stays_empty_beside_the_others(laptop_with, tmp_path):
    rules = policy(tenant("a", queue="sublet"), tenant("batch", own_pods("batch")), capacity=2)
    laptop = laptop_with(saved(rules, tmp_path))

    assert laptop.sublet("submit", "--tenant=a", "--wait", "true").exit_code == 0


def test_flavors_whose_sizes_are_unknown_are_refused_with_the_amounts_to_state(tmp_path):
    team = tenant("a", queue="sublet", reserved={"cpu@fast": 1})
    rules = policy(team, capacity=4, flavors=flavors("fast", "slow"))

    error = sublet("run", "--embedded", saved(rules, tmp_path), "--", "sh", status=2).stderr

    assert "Grid main: spec.capacity: does not say how much cpu each flavor has" in error
    assert error.endswith("State cpu@fast, cpu@slow.\n")
