import yaml

from tests.scenario import department, flavors, policy, tenant


def test_a_team_of_a_department_runs_a_task_on_its_flavor(laptop_with, tmp_path):
    team = tenant("a", parent="d", queue="sublet", reserved={"cpu@fast": 1})
    rules = policy(department("d"), team, flavors=flavors("fast"))
    objects = [each.model_dump(mode="json") for each in (*rules.grids, *rules.tenants, *rules.pools)]
    (path := tmp_path / "policy.yaml").write_text(yaml.safe_dump_all(objects))
    laptop = laptop_with(f"--policy={path}")

    assert laptop.sublet("submit", "--tenant=a", "--wait", "true").exit_code == 0
    assert "is a department" in laptop.sublet("submit", "--tenant=d", "true").output
