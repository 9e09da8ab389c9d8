import pytest

from sublet.adapters.cluster.kubernetes.read.constraints import REQUIRED
from sublet.adapters.cluster.kubernetes.read.objects import read_pod
from sublet.adapters.cluster.kubernetes.write.admission import admission_patch
from sublet.adapters.cluster.kubernetes.write.node_protection import protection_annotations
from sublet.controllers.framework.constraints import Dependencies, Requirement, TopologyRule
from tests.adapters.cluster.samples import ADMIT, pod

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SPREAD = {"whenUnsatisfiable": "DoNotSchedule", "topologyKey": "zone", "maxSkew": 1}


def owned(spec=None, kind="StatefulSet", **metadata):
    return pod(spec=spec, ownerReferences=[{"kind": kind, "name": "db", "controller": True}], **metadata)


@pytest.mark.parametrize(
    ("manifest", "why"),
    [
        (pod(), "no owner"),
        (owned(kind="DaemonSet"), "DaemonSet"),
        (owned(kind="Node", annotations={"kubernetes.io/config.mirror": "1"}), "static"),
        (owned({"priority": 2_000_000_000}), "system-critical"),
        (owned({"volumes": [{"emptyDir": {}}]}), "local storage"),
        (owned({"volumes": [{"hostPath": {"path": "/data"}}]}), "local storage"),
        (owned(annotations={"sublet.dev/evict": "false"}), "sublet.dev/evict"),
        (owned(annotations={SAFE_TO_EVICT: "false"}), SAFE_TO_EVICT),
        (
            owned(annotations={SAFE_TO_EVICT: "false"} | protection_annotations({SAFE_TO_EVICT: "false"})),
            SAFE_TO_EVICT,
        ),
        (owned(annotations={"karpenter.sh/do-not-disrupt": "true"}), "do-not-disrupt"),
        (owned(annotations={"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}), "prefer-no-eviction"),
        (owned({"containers": [{"name": "web", "ports": [{"hostPort": 80}]}]}), "host port"),
        (owned({"affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone"}]}}}), "other pods"),
        (owned({"topologySpreadConstraints": [SPREAD]}), "other pods"),
        (owned({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}), "claims"),
        (owned({"resourceClaims": [{"name": "gpu"}]}), "claims"),
    ],
)
def test_a_pod_that_is_never_moved_says_why(manifest, why):
    assert why in read_pod(manifest).profile.fixed


@pytest.mark.parametrize(
    "manifest",
    [
        owned(annotations=protection_annotations({})),
        owned(annotations={SAFE_TO_EVICT: "true", "sublet.dev/evict": "true"}),
        owned(
            {
                "volumes": [{"configMap": {}}],
                "containers": [{"name": "web", "ports": [{"containerPort": 80}]}],
            }
        ),
    ],
)
def test_any_other_may_be(manifest):
    assert read_pod(manifest).profile.fixed is None


def test_equal_pods_share_one_profile():
    first, second = (read_pod(owned({"priority": 9500}, name=name, labels={"a": "b"})) for name in "12")
    assert first.profile is second.profile
    assert (first.profile.workload, first.profile.priority) == ("StatefulSet/db", 9500)


def test_only_the_pin_that_admission_wrote_is_left_out_of_a_pods_constraints():
    own = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-1"]}]}
    zoned = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
    for terms in ([], [own], [zoned, own], [{}, zoned]):
        before = owned({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}})
        patch = admission_patch(ADMIT, before)
        after = owned({"affinity": patch["spec"]["affinity"]}, **patch["metadata"])
        assert read_pod(after).profile == read_pod(before).profile
        assert len(read_pod(after).profile.constraints.affinity) == len(terms)


def test_a_pod_that_is_never_moved_still_has_its_constraints_unless_it_belongs_to_its_node():
    spec = {"nodeSelector": {"disk": "fast"}, "volumes": [{"emptyDir": {}}]}
    assert read_pod(owned(spec)).profile.constraints.node_selector == {"disk": "fast"}
    assert read_pod(owned(spec, kind="DaemonSet")).profile.constraints.node_selector == {}


def dependencies_with_anti_affinity(**term):
    affinity = {"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone", "labelSelector": {}} | term]}}
    return read_pod(owned({"affinity": affinity}, labels={"app": "db", "team": "a"})).profile.dependencies


@pytest.mark.parametrize(
    ("term", "namespaces", "opaque"),
    [
        ({}, ("apps",), False),
        ({"namespaces": ["other"]}, ("other",), False),
        ({"namespaceSelector": {}}, None, False),
        ({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "other"}}}, ("other",), False),
        ({"namespaceSelector": {"matchLabels": {"team": "a"}}}, None, True),
    ],
)
def test_an_affinity_term_counts_the_pods_of_the_namespaces_that_it_names(term, namespaces, opaque):
    rule = TopologyRule("anti-affinity", "zone", (), namespaces)
    assert dependencies_with_anti_affinity(**term) == Dependencies(rules=(rule,), opaque=opaque)


def test_label_keys_take_the_pods_own_values():
    [rule] = dependencies_with_anti_affinity(matchLabelKeys=["app", "none"], mismatchLabelKeys=["team"]).rules
    assert rule.selector == (Requirement("app", "In", ("db",)), Requirement("team", "NotIn", ("a",)))


@pytest.mark.parametrize("selector", [{}, {"labelSelector": {}}])
def test_a_spread_constraint_that_names_no_label_counts_no_pod(selector):
    [rule] = read_pod(owned({"topologySpreadConstraints": [SPREAD | selector]})).profile.dependencies.rules
    assert not rule.counts("apps", {"app": "db"})


@pytest.mark.parametrize("spec", [{"volumes": [{"ephemeral": {}}]}, {"resourceClaims": [{"name": "gpu"}]}])
def test_only_the_scheduler_can_place_a_pod_whose_claims_are_made_for_it(spec):
    assert read_pod(owned(spec)).profile.dependencies == Dependencies(opaque=True)
