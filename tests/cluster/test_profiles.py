import pytest

from sublet.cluster.kubernetes.anchoring import anchoring
from sublet.cluster.kubernetes.placing import REQUIRED
from sublet.cluster.kubernetes.reading import read_pod
from sublet.cluster.kubernetes.seating import admission_patch
from tests.cluster.samples import ADMIT, pod

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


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
        (owned(annotations={SAFE_TO_EVICT: "false"} | anchoring({SAFE_TO_EVICT: "false"})), SAFE_TO_EVICT),
        (owned(annotations={"karpenter.sh/do-not-disrupt": "true"}), "do-not-disrupt"),
        (owned(annotations={"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}), "prefer-no-eviction"),
        (owned({"containers": [{"name": "web", "ports": [{"hostPort": 80}]}]}), "host port"),
        (owned({"affinity": {"podAntiAffinity": {REQUIRED: [{}]}}}), "other pods"),
        (owned({"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}), "other pods"),
        (owned({"volumes": [{"persistentVolumeClaim": {}}]}), "claims"),
        (owned({"resourceClaims": [{"name": "gpu"}]}), "claims"),
    ],
)
def test_a_pod_that_is_never_moved_says_why(manifest, why):
    assert why in read_pod(manifest).profile.fixed


@pytest.mark.parametrize(
    "manifest",
    [
        owned(annotations=anchoring({})),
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
