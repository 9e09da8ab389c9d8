import pytest

from sublet.api.policy import Policy
from sublet.api.policy.conflicts import conflicts_in
from tests.migration.kueue_objects import flavor, groups, kueue, queue
from tests.migration.objects import deployment, imported, redis, said, scaled

GPU = "nvidia.com/gpu"


def specs(result):
    """The Grid's spec as `main`, and each Tenant's without its grid and namespaces. All must be valid."""
    assert said(result.left_out) == ""
    kinds = {
        f"{kind.lower()}s": [d for d in result.policy if d["kind"] == kind] for kind in ("Grid", "Tenant")
    }
    assert list(conflicts_in(Policy.model_validate(kinds))) == []
    return {
        each["metadata"]["name"]: {k: v for k, v in each["spec"].items() if k not in ("grid", "namespaces")}
        for each in (*kinds["grids"], *kinds["tenants"])
    }


def test_a_cohorts_quota_comes_on_top_of_its_childrens():
    limited = {"cpu default": {"nominalQuota": "1500m", "borrowingLimit": 2, "lendingLimit": 1}}
    result = imported(
        queue("a", limited, cohortName="lab", fairSharing={"weight": "2"}),
        queue("b", cohortName="lab"),
        kueue("Cohort", "lab", parentName="firm", resourceGroups=groups({"cpu default": 5})),
        flavor(),
    )
    assert specs(result) == {
        "main": {},
        "firm": {"borrowLimit": {"cpu": 0}},
        "lab": {"parent": "firm", "reserved": {"cpu": "16500m"}},
        "a": {
            "parent": "lab",
            "reserved": {"cpu": "1500m"},
            "borrowLimit": {"cpu": 2},
            "lendLimit": {"cpu": 1},
            "weight": 2,
        },
        "b": {"parent": "lab", "reserved": {"cpu": 10}},
    }
    assert result.differences == result.others == []


def test_a_queue_without_a_cohort_borrows_nothing():
    result = imported(flavor(), queue("a", {"cpu default": 4, "memory default": "16Gi"}))
    assert specs(result)["a"] == {
        "reserved": {"cpu": 4, "memory": "16Gi"},
        "borrowLimit": {"cpu": 0, "memory": 0},
    }


def test_a_queue_borrows_only_the_flavors_that_it_lists():
    result = imported(
        *(flavor(name, gpu=name) for name in ("a100", "t4")),
        queue("a", {f"{GPU} a100": 2, f"{GPU} t4": 0}, cohortName="all"),
        queue("b", {f"{GPU} t4": 6}, cohortName="all"),
    )
    found = specs(result)
    assert found["main"]["flavors"] == [{"name": n, "nodeSelector": {"gpu": n}} for n in ("a100", "t4")]
    assert found["a"] == {"parent": "all", "reserved": {f"{GPU}@a100": 2, f"{GPU}@t4": 0}}
    assert found["b"]["borrowLimit"] == {f"{GPU}@a100": 0}


def test_a_flavor_without_labels_is_the_last_where_its_resource_has_others():
    quotas = {"cpu default": 4, "cpu spot": 8, "cpu big-spot": 2, "memory default": "1Gi"}
    flavors = flavor(), flavor("spot", spot="yes"), flavor("big-spot", spot="yes", size="big")
    found = specs(imported(*flavors, queue("a", quotas)))
    assert [each["name"] for each in found["main"]["flavors"]] == ["big-spot", "spot", "default"]
    assert found["a"]["reserved"] == {"cpu@default": 4, "cpu@spot": 8, "cpu@big-spot": 2, "memory": "1Gi"}


def test_flavors_of_the_same_nodes_add_up():
    quotas = {f"cpu {name}": {"nominalQuota": 4, "borrowingLimit": 1} for name in ("one", "two")}
    result = imported(flavor("one", pool="x"), flavor("two", pool="x"), queue("a", quotas, cohortName="c"))
    assert specs(result)["a"] == {"parent": "c", "reserved": {"cpu@one": 8}, "borrowLimit": {"cpu@one": 2}}
    assert "ResourceFlavor two: spec.nodeLabels: It selects the same nodes as one" in said(result.differences)


def test_flavors_of_different_resources_that_one_node_could_have_are_named():
    documents = (
        flavor("spot", spot="yes"),
        flavor("t4", gpu="t4"),
        queue("a", {"cpu spot": 1, f"{GPU} t4": 1}),
    )
    assert "one that also has the labels of spot counts as spot" in said(imported(*documents).differences)


def test_the_older_field_names():
    result = imported(flavor(), queue("a", version="v1beta1", cohort="c"), kueue("Cohort", "c", parent="top"))
    assert (specs(result)["a"]["parent"], specs(result)["c"]["parent"], result.differences) == (
        "c",
        "top",
        [],
    )


def test_a_cohort_may_share_its_name_with_a_queue():
    assert specs(imported(flavor(), queue("a", cohortName="a")))["a"]["parent"] == "a-cohort"


def test_namespaces_that_are_selected_by_name_are_listed():
    among = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["y", "x"]}
    result = imported(flavor(), queue("a", namespaceSelector={"matchExpressions": [among]}))
    assert (result.policy[-1]["spec"]["namespaces"], result.differences) == (["x", "y"], [])


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"namespaceSelector": {}}, "namespaceSelector"),
        ({"namespaceSelector": {"matchLabels": {"team": "a"}}}, "namespaceSelector"),
        ({"preemption": {}}, "preemption.reclaimWithinCohort"),
        (
            {"preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}},
            "preemption.w",
        ),
        ({"queueingStrategy": "StrictFIFO"}, "queueingStrategy"),
        ({"stopPolicy": "Hold"}, "stopPolicy"),
        ({"admissionChecks": ["provision"]}, "admissionChecks"),
        ({"fairSharing": {"weight": 0}}, "fairSharing.weight"),
        ({"novelty": 1}, "novelty: The importer does not know this field"),
    ],
)
def test_each_setting_that_is_not_carried_over_is_named(spec, field):
    result = imported(flavor(), queue("a", cohortName="c", **spec))
    assert "a" in specs(result)
    assert [str(each).startswith(f"ClusterQueue a: spec.{field}") for each in result.differences] == [True]


def test_the_defaults_that_the_api_server_fills_in_cause_no_remark():
    filled = {
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "TryNextFlavor"},
        "preemption": {"borrowWithinCohort": {"policy": "Never"}, "reclaimWithinCohort": "Never"},
        "queueingStrategy": "BestEffortFIFO",
        "stopPolicy": "None",
    }
    assert imported(flavor(), queue("a", **filled) | {"status": {"pendingWorkloads": 0}}).differences == []


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ([queue("b", {"cpu spot": 1})], "Add the ResourceFlavor spot to the files."),
        ([queue("b", {"cpu default": "lots"})], "nominalQuota: This should be a quantity"),
        ([queue("b", {"credits default": 1})], "only resources that a pod can request"),
        ([queue("b", {f"cpu {'x' * 64}": 1}), flavor("x" * 64, a="b")], "A Grid cannot have this flavor"),
        ([kueue("Cohort", n, parentName=p) for n, p in ("xy", "yx")], "each other's parents: x, y."),
    ],
)
def test_one_wrong_quota_leaves_all_out(wrong, cause):
    result = imported(flavor(), queue("a"), *wrong)
    assert result.policy == []
    assert cause in said(result.left_out)
    assert "ClusterQueue a: It has no Tenant" in said(result.left_out)


def test_beside_reservations_a_scaled_objects_tenant_reserves_its_peak():
    workers = deployment(resources={"requests": {"cpu": "1"}})
    found = specs(imported(flavor(), queue("default"), scaled(redis(), maxReplicaCount=3), workers))
    assert (found["default"]["reserved"], found["default-queue"]["reserved"]) == ({"cpu": 3}, {"cpu": 10})


def test_a_grid_that_is_joined_is_told_its_flavors():
    result = imported(flavor("t4", gpu="t4"), queue("a", {f"{GPU} t4": 1}), grid="old", grid_spec=None)
    assert result.names_of("Grid") == []
    assert "ResourceFlavor t4: Grid old needs a flavor of this name" in said(result.differences)
