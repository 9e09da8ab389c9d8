"""The checks of a Pool with a selector that need no cluster."""

import pytest

from loadtest.stack.documents import document
from sublet.api.policy import Policy
from sublet.cli.doctor.checks.own_pods import check_own_pods
from sublet.cli.doctor.snapshot import ClusterSnapshot
from tests.cli.doctor.running import kinds_of, text_of


def findings(*selectors, **lists):
    pools = [document("Pool", f"p{n}", "x", tenant="a", selector=each) for n, each in enumerate(selectors)]
    policy = Policy(grids=[document("Grid", "main")], tenants=[document("Tenant", "a")], pools=pools)
    return list(check_own_pods(ClusterSnapshot(0, {}, lists, policy=policy)))


def having(operator, *values, **labels):
    return {
        "matchLabels": labels,
        "matchExpressions": [{"key": "app", "operator": operator, "values": values}],
    }


def test_kueue_in_the_same_namespace_is_found_and_elsewhere_is_not():
    here, elsewhere = ({"metadata": {"namespace": each, "name": "default"}} for each in "xy")
    assert "manages every Job there" in text_of(findings({}, LocalQueue=[here]))
    assert findings({}, LocalQueue=[elsewhere]) == []


def test_a_policy_files_pool_needs_its_namespace():
    assert kinds_of(findings({}, Namespace=[])) == ["error NamespaceUnusable"]


@pytest.mark.parametrize(
    ("selectors", "is_shadowed"),
    [
        ([having("Exists"), {"matchLabels": {"app": "a"}}], True),
        ([having("In", "a", "b"), having("In", "a", tier="low")], True),
        ([having("NotIn", "a"), having("DoesNotExist")], True),
        ([having("NotIn", "a", app="a")], True),
        ([{"matchLabels": {"app": "a"}}, having("Exists")], False),
        ([having("NotIn", "a"), having("Exists")], False),
        ([{}, having("Exists")], False),
    ],
)
def test_a_selector_that_can_get_no_pod_is_found(selectors, is_shadowed):
    assert kinds_of(findings(*selectors)) == ["warning SelectsNothing"] * is_shadowed
