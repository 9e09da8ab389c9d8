"""The policy's objects, their conditions, and a policy in a file."""

import json

from loadtest.stack import manifests
from loadtest.stack.documents import document
from tests.cli.doctor.cluster.team import NODES, claim
from tests.cli.doctor.running import kinds_of
from tests.command import sublet


def write_conditions(team, path, *false):
    common = {"lastTransitionTime": "2030-01-01T00:00:00Z", "observedGeneration": 1}
    conditions = [common | {"type": "Accepted", "status": "True", "reason": "Valid", "message": ""}]
    conditions += [
        common | {"type": kind, "status": "False", "reason": reason, "message": message}
        for kind, reason, message in false
    ]
    team.plane.admin.request(
        "PATCH", f"/apis/sublet.dev/v1alpha1/{path}/status", {"status": {"conditions": conditions}}
    )


def test_of_two_tenants_that_overbook_a_grid_the_one_that_sublet_did_not_accept_is_blamed(team):
    team.set_up(document("Tenant", "0-new", reserved={"cpu": 3}), grid={"capacity": {"cpu": 6}})
    write_conditions(team, "grids/main")
    write_conditions(team, "tenants/a")
    team.expect("error Invalid", "Tenant 0-new: spec.reserved.cpu: brings the reservations to 7")


def test_a_false_condition_is_quoted_unless_it_is_ordinary(team):
    team.set_up()
    false = (
        ("Satisfied", "ShareReached", "It has its share."),
        ("SoleOwner", "ReplicasReset", "Reset \x1b[2J"),
    )
    write_conditions(team, f"namespaces/{team.namespace}/pools/work", *false)
    team.expect("warning ConditionFalse", "SoleOwner is False (ReplicasReset)")
    assert "Reset \\x1b[2J" in sublet("doctor", f"--kubeconfig={team.plane.kubeconfig}").stdout


def test_a_policy_file_is_checked_against_the_cluster_before_it_is_applied(team, tmp_path):
    team.apply(manifests.pod_template(team.namespace, "job", restartPolicy="Never", **claim("data")))
    policy = [
        document("Grid", "main", nodeSelector=NODES),
        document("Tenant", "a", queue="sublet"),
        document("Pool", "jobs", team.namespace, tenant="a", templateRef={"name": "job"}),
    ]
    (file := tmp_path / "policy.yaml").write_text("\n---\n".join(map(json.dumps, policy)))
    assert kinds_of(team.findings(f"--policy={file}")) == ["error ReferenceMissing"]
    assert kinds_of(team.findings()) == ["warning NoPolicy"]
