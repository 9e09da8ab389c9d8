"""What the doctor finds about a Pool with a selector. The chart's webhook does not answer on this stack."""

from loadtest.stack import manifests
from loadtest.stack.documents import document
from sublet.adapters.cluster.kubernetes.names import GATED_BY, INSTALLATION, SELECTION
from tests.cli.doctor.cluster.team import NODES
from tests.command import sublet


def set_up(team, *others, **pool):
    team.apply(
        *others,
        document("Grid", "main", nodeSelector=NODES),
        document("Tenant", "a", reserved={"cpu": 4}),
        document("Pool", "batch", team.namespace, tenant="a", selector={}, **pool),
    )


def mark(team):
    labels = {GATED_BY: "webhook", INSTALLATION: "one"}
    annotations = {SELECTION: '{"pools": [{"name": "batch", "selector": {}}]}'}
    patch = {"metadata": {"labels": labels, "annotations": annotations}}
    team.plane.admin.request("PATCH", f"/api/v1/namespaces/{team.namespace}", patch)


def test_it_says_why_new_pods_are_not_gated(team):
    set_up(team)
    team.expect("warning GateMissing", "has not marked the namespace")

    mark(team)
    team.expect("warning PodsNotGated", "port 8472")

    sublet("release", f"--kubeconfig={team.plane.kubeconfig}", f"{team.namespace}/batch")
    team.expect("warning Released", f"kubectl label namespace {team.namespace} sublet.dev/released-")


def test_its_pods_are_no_strangers_and_their_gated_deployment_is_no_orphan(team):
    big = manifests.pod(team.namespace, "big", requests={"cpu": "7"}, nodeName="doctor-0")
    set_up(team, big, manifests.deployment(team.namespace, "web"))
    team.expect("warning GateMissing")


def test_a_small_quota_a_pod_without_requests_and_labels_that_no_node_has_are_found(team):
    set_up(team, manifests.pod(team.namespace, "free", requests={"cpu": "0"}), nodeSelector={"no": "such"})
    team.quota(**{"requests.cpu": "3"})
    kinds = "error NoNodeFits, error QuotaBelowReservation, warning GateMissing, warning NoRequests"
    team.expect(kinds, "(free)", "no=such", "Gated pods count")
