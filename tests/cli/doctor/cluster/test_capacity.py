"""Nodes, ResourceQuotas, autoscalers and budgets that keep a tenant from its reservation."""

import pytest

from loadtest.stack import manifests
from tests.cli.doctor.cluster.team import NODES


def test_a_taint_a_cordon_and_other_pods_each_reduce_the_capacity(team):
    team.set_up()
    node = "/api/v1/nodes/doctor-0"
    with team.patched(
        node, {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}, {"spec": {"taints": None}}
    ):
        team.expect("error NoNodeFits", "do not tolerate")
    with team.patched(node, {"spec": {"unschedulable": True}}, {"spec": {"unschedulable": None}}):
        team.expect("error NoNodeFits, error Overbooked", "none is Ready and uncordoned")
    team.plane.create(manifests.pod(team.namespace, "other", requests={"cpu": "5"}, nodeSelector=NODES))
    team.expect("error Overbooked", "have 3 cpu beside the pods that are not workers")


@pytest.mark.parametrize(
    ("hard", "kinds", "phrase"),
    [
        ({"requests.cpu": "2"}, "error QuotaBelowReservation", "covers 4 workers of Pool work, but"),
        ({"pods": "3"}, "error QuotaBelowReservation", "has room for 3: its pods allows 3 pods"),
        ({"cpu": "4"}, "", ""),
        ({"limits.memory": "8Gi"}, "error PodRefused", "must specify limits.memory"),
    ],
)
def test_a_quota_is_compared_with_the_reservation(team, hard, kinds, phrase):
    team.set_up()
    team.quota(**hard)
    team.expect(kinds, phrase)


def test_a_quota_that_the_workers_fill_is_sound_but_one_that_others_use_is_not(team):
    team.quota(cpu="4")
    team.set_up(replicas=4)
    quota = f"/api/v1/namespaces/{team.namespace}/resourcequotas/team"
    team.until(quota, lambda found: found["status"]["used"]["cpu"] == "4")
    team.expect("")
    team.set_up(replicas=0)
    team.until(quota, lambda found: found["status"]["used"]["cpu"] == "0")
    team.plane.create(manifests.pod(team.namespace, "other"))
    team.expect("error QuotaBelowReservation", "other pods use 1 cpu", "at least 5 cpu")


def test_another_autoscaler_is_named(team):
    def aimed_at(name):
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
        spec = {"scaleTargetRef": target, "maxReplicas": 3}
        return team.object("autoscaling/v2", "HorizontalPodAutoscaler", f"for-{name}", spec=spec)

    team.set_up(aimed_at("work"), aimed_at("web"))
    team.expect("error RivalAutoscaler", "delete -n", "horizontalpodautoscaler for-work")


@pytest.mark.parametrize(
    ("budgets", "kinds"),
    [([0], "warning BudgetBlocksEviction"), ([1], ""), ([1, 2], "error BudgetsOverlap")],
)
def test_budgets_that_stop_evictions_are_named(team, budgets, kinds):
    made = [manifests.disruption_budget(team.namespace, f"b{most}", "work", most) for most in budgets]
    team.set_up(*made, manifests.disruption_budget(team.namespace, "other", "web"))
    team.expect(kinds)


def test_min_available_is_compared_with_the_number_of_workers(team):
    spec = {"minAvailable": 2, "selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}
    team.set_up(team.object("policy/v1", "PodDisruptionBudget", "b", spec=spec), replicas=2)
    team.expect("warning BudgetBlocksEviction")
    team.set_up(replicas=3)
    team.expect("")
