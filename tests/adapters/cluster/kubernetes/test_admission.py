"""What only a real API server shows: pods after admission, revisions, budgets' statuses and Events."""

import time

import pytest

from loadtest.stack import manifests
from loadtest.stack.kubelet.statuses import warning_event
from sublet.controllers.framework.cluster import CreateProbe


async def test_a_pod_has_the_size_that_admission_gave_it_and_its_templates_constraints(real):
    limits = [{"type": "Container", "defaultRequest": {"cpu": "2"}}]
    metadata = {"namespace": real.namespace, "name": "defaults"}
    real.plane.create(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": limits}}
    )
    sidecar = {"name": "proxy", "image": "proxy", "restartPolicy": "Always"}
    tolerations = [{"key": "spot", "operator": "Exists"}]

    [pod] = await real.deployment(1, initContainers=[sidecar], tolerations=tolerations)

    template = real.deployments["worker"]
    assert (template.requests["cpu"], pod.requests["cpu"]) == (1000, 3000)
    assert len(real.request("GET", real.path_of(pod))["spec"]["tolerations"]) == 3
    assert pod.profile.constraints == template.constraints


async def test_the_scheduler_and_sublet_both_leave_out_an_infeasible_resize(real):
    node = await real.node(cpu=2)
    first, second = await real.deployment(2)
    await real.admit(first, node)
    await real.exactly(1, ready=True)
    [status] = real.request("GET", real.path_of(first))["status"]["containerStatuses"]
    running = [status | {"resources": {"requests": {"cpu": "1"}}}]
    real.request("PATCH", f"{real.path_of(first)}/status", {"status": {"containerStatuses": running}})
    [container] = real.request("GET", real.path_of(first))["spec"]["containers"]
    huge = [container | {"resources": {"requests": {"cpu": "500"}}}]
    real.request("PATCH", f"{real.path_of(first)}/resize", {"spec": {"containers": huge}})
    await real.until(lambda: real.pods[first.name].requests["cpu"] == 500_000)

    conditions = real.request("GET", real.path_of(first))["status"]["conditions"]
    conditions.append({"type": "PodResizePending", "status": "True", "reason": "Infeasible"})
    real.request("PATCH", f"{real.path_of(first)}/status", {"status": {"conditions": conditions}})

    await real.until(lambda: real.pods[first.name].requests["cpu"] == 1000)
    await real.admit(second, node)
    assert await real.exactly(1, name=second.name, node=node)


async def test_a_templates_revision_changes_with_its_template_alone(real):
    before = await real.template()
    path = f"/api/v1/namespaces/{real.namespace}/podtemplates/big"
    real.request("PATCH", path, {"metadata": {"labels": {"colour": "red"}}})
    await real.outcome(CreateProbe(real.namespace, "probe", "big"))
    assert await real.exactly(1, revision=before.revision)

    real.request("PATCH", path, {"template": {"metadata": {"labels": {"colour": "red"}}}})

    await real.until(lambda: real.templates["big"].revision != before.revision)


async def test_a_deployment_has_its_own_progress_deadline(real):
    await real.deployment(0)
    real.change_deployment({"progressDeadlineSeconds": 45})
    await real.until(lambda: real.deployments["worker"].progress_deadline_s == 45)


async def test_a_budget_is_shown_only_while_it_would_allow_no_eviction(real):
    await real.workers(2)
    budget = manifests.disruption_budget(real.namespace, "budget", "worker")
    budget["spec"] = {"minAvailable": 2, "selector": budget["spec"]["selector"]}
    real.plane.create(budget)
    await real.until(lambda: real.budgets)

    path = f"/apis/policy/v1/namespaces/{real.namespace}/poddisruptionbudgets/budget"
    real.request("PATCH", path, {"spec": {"minAvailable": 1}})

    await real.until(lambda: not real.budgets)


async def test_a_missing_secret_volume_is_a_lasting_warning(real):
    [pod] = await real.deployment(1, fault="missing secret volume")
    await real.admit(pod, await real.node())
    [warning] = await real.until(lambda: list(real.warnings.values()))
    assert (warning.uid, warning.failure.reason, warning.lasting) == (pod.uid, "FailedMount", True)
    assert warning.at <= time.time()


@pytest.mark.parametrize(("from_its_namespace", "outcome"), [(True, "failed"), (False, "succeeded")])
async def test_only_an_event_tells_that_a_job_which_exits_0_passed_its_storage_limit(
    real, from_its_namespace, outcome
):
    pod = await real.running_job()
    manifest = real.request("GET", real.path_of(pod))
    message = "Pod ephemeral local storage usage exceeds the total limit of containers 5Mi."
    event, namespace = warning_event(manifest, "Evicted", message), pod.namespace
    if not from_its_namespace:
        namespace = event["involvedObject"]["namespace"] = "default"
    real.request("POST", f"/api/v1/namespaces/{namespace}/events", event)
    # Events come in order, so the watch has had the first once it shows this one.
    later = warning_event(manifest, "Unhealthy", "")
    real.request("POST", f"/api/v1/namespaces/{pod.namespace}/events", later)
    await real.until(lambda: real.warnings)

    real.end(pod, "succeeded")

    [seen] = await real.exactly(1, ended=outcome)
    assert (seen.failure and seen.failure.message) == (message if from_its_namespace else None)
    async with real.cluster.watch() as deltas:
        assert (await anext(deltas)).pods[f"{pod.namespace}/{pod.name}"] == seen


async def test_a_failed_job_keeps_its_exit_code_and_the_end_of_its_output(real):
    await real.template(command=["sh", "-c", "seq 1000; echo no such file >&2; exit 3"])
    await real.create_job(node=await real.node())
    [pod] = await real.exactly(1, ended="failed")
    assert pod.failure.message == "Container worker ended with exit code 3 (Error)."
    assert pod.failure.output.endswith("1000\nno such file")
