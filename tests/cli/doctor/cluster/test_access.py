"""What the doctor does with its user's credentials."""

import json

from tests.cli.doctor.cluster.team import ALWAYS, variable
from tests.cli.doctor.running import doctor, kinds_of, text_of
from tests.command import sublet


def test_what_the_user_may_not_read_is_skipped_and_never_taken_for_missing(team):
    team.set_up(**variable("secretKeyRef", "k"))
    limited = f"--kubeconfig={team.plane.kubeconfig_for('sublet', 'sublet')}"
    found = [each for each in doctor(limited) if each.reason not in ALWAYS]
    assert set(kinds_of(found)) == {"skipped Refused"}
    assert "get Secret objects" in text_of(found)
    assert "try a pod in a dry run" in text_of(found)
    sublet("doctor", limited, "--strict", status=1)

    nobody = doctor(f"--kubeconfig={team.plane.kubeconfig_for(team.namespace, 'default')}")
    assert kinds_of(nobody) == ["error Refused", "skipped NotNamed"]


def test_it_changes_nothing(team):
    team.set_up(gated=False)
    team.quota(pods="9")
    team.until(
        f"/apis/apps/v1/namespaces/{team.namespace}/deployments/work", lambda d: d["status"].get("conditions")
    )

    def everything():
        kinds = "sublet,pods,resourcequotas,deployments"
        items = json.loads(team.plane.kubectl("get", kinds, "-n", team.namespace, "-ojson"))["items"]
        return [(each["metadata"]["uid"], each["spec"], each.get("status", {}).get("used")) for each in items]

    before = everything()
    assert kinds_of(team.findings()) == ["warning GateMissing"]
    assert everything() == before


def test_a_token_that_is_refused_is_one_error(plane, tmp_path):
    found = doctor(f"--kubeconfig={plane.admin.write_kubeconfig(tmp_path / 'kubeconfig', 'expired')}")
    assert kinds_of(found) == ["error Unreachable", "skipped NotNamed"]
    assert "Kubernetes answered 401" in text_of(found)
