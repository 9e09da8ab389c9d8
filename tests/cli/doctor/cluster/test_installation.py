"""Sublet's own CRDs, permissions and Deployments."""

from loadtest.stack.kubernetes.helm import CHART

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

OWN_DEPLOYMENT = "/apis/apps/v1/namespaces/sublet/deployments/sublet"


def test_a_crd_that_helm_did_not_upgrade_is_named_with_what_it_lacks(team):
    team.set_up()
    path = f"{CRDS}/grids.sublet.dev"
    current, older = (team.plane.admin.request("GET", path)["spec"]["versions"] for _ in range(2))
    del older[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["killAfter"]
    with team.patched(path, {"spec": {"versions": older}}, {"spec": {"versions": current}}):
        team.expect("error CrdOutdated", "lacks spec.killAfter")


def test_a_missing_crd_is_named(team):
    team.set_up()
    crd = f"--filename={CHART / 'crds/headrooms.yaml'}"
    team.plane.kubectl("delete", crd)
    try:
        team.expect("error CrdMissing", "headrooms.sublet.dev")
    finally:
        team.plane.kubectl("apply", crd)
        team.plane.kubectl("wait", "--for=condition=Established", crd)


def test_missing_permissions_are_listed_for_the_namespace_of_the_pool(team):
    team.set_up()
    path = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/sublet-workers"
    with team.patched(
        path, {"subjects": []}, {"subjects": team.plane.admin.request("GET", path)["subjects"]}
    ):
        team.expect("error PermissionMissing", "create pods/eviction", f"Add {team.namespace} to the chart's")


def test_sublets_own_deployment_is_checked(team):
    team.set_up()
    with team.patched(OWN_DEPLOYMENT, {"spec": {"replicas": 0}}, {"spec": {"replicas": 2}}):
        team.expect("error ScaledToZero")
    team.expect("")
    nowhere, back = (
        {"spec": {"template": {"spec": {"nodeSelector": {"no": each}}}}} for each in ("node", None)
    )
    with team.patched(OWN_DEPLOYMENT, nowhere, back):
        team.expect("warning NotReady", "didn't match Pod's node affinity/selector")
    team.expect("")
