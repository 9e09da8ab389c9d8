"""What Kubernetes can put in the way of a claimant."""

from loadtest.stack import manifests
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.topics import seconds

RESERVED = {"app-a": 2, "app-b": 2}


async def test_a_disruption_budget_that_refuses_means_another_victim(rig_up, control_plane):
    async with rig_up(Layout(RESERVED, grace_s=1, processes=[SERVICES])) as rig:
        (a, b), recorder, namespace = rig.applications.values(), rig.recorder, rig.installation.name
        [cheapest] = a.submit(1, priority=-1)
        a.submit(3)
        await rig.until_busy({"app-a": 4})
        [protected] = [worker for worker, task in a.running.items() if task.name == cheapest["data"]["task"]]
        label = {"metadata": {"labels": {"protected": "yes"}}}
        control_plane.admin.request("PATCH", f"/api/v1/namespaces/{namespace}/pods/{protected}", label)
        # The budget would allow one eviction, if a pod that never starts did not use it up.
        unready = manifests.pod(namespace, "unready", gated=True)
        control_plane.create(unready | {"metadata": unready["metadata"] | {"labels": {"protected": "yes"}}})
        budget = manifests.disruption_budget(namespace, "budget", "yes", label="protected")
        control_plane.create(budget | {"spec": {"minAvailable": 1, "selector": budget["spec"]["selector"]}})
        await rig.until_all_is_read()

        b.submit(1)
        await rig.until_busy({"app-a": 3, "app-b": 1})
        await rig.until("both evictions are recorded", lambda: len(recorder.events["eviction"]) == 2)

    refused, other = (event["data"] for event in recorder.events["eviction"])
    assert refused["worker"] == protected
    assert protected in a.running
    assert recorder.ended() == {other["uid"]}
    assert [n["data"]["worker"] for n in recorder.notices("served")] == [protected, other["worker"]]
    assert [(n["data"]["worker"], n["data"]["reason"]) for n in recorder.notices("withdrawn")] == [
        (protected, "DisruptionBudget")
    ]


async def test_a_pod_that_asks_for_an_hour_of_grace_goes_after_kill_after(rig_up):
    stubborn = {"ignores_sigterm": True, "terminationGracePeriodSeconds": 3600}
    layout = Layout(RESERVED, grace_s=1, kill_after_s=3, pod_options=stubborn, processes=[SERVICES])
    async with rig_up(layout) as rig:
        (a, b), recorder = rig.applications.values(), rig.recorder
        a.submit(4)
        await rig.until_busy({"app-a": 4})
        await rig.until_all_is_read()

        b.submit(1)
        await rig.until_busy({"app-a": 3, "app-b": 1})
        await rig.until("the eviction is recorded", lambda: recorder.events["eviction"])

    [eviction] = recorder.events["eviction"]
    # Kubernetes rounds the time of the kill down to a second.
    assert recorder.lifetimes[eviction["data"]["uid"]].gone_at >= seconds(eviction["time"]) + 3 - 1
    assert recorder.most_bound == 4
