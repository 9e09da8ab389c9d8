"""The workers of the tenants `a` and `b` share the `default` service account of the namespace `team`."""

import pytest

from loadtest.stack.documents import document
from sublet.api.policy import Policy
from sublet.controllers.framework.cluster import Identity
from sublet.servers.gateway.routes import ROUTES
from tests.servers.gateway.system import running_system

SECRET = {"tenant": "a", "task": "secret"}
HELD = {**SECRET, "worker": "a-1", "attempt": 1}
REQUESTS = {
    "POST /v1/tasks": {"tenant": "a", "task": "forged"},
    "POST /v1/tasks/batch": {"tasks": [{"tenant": "a", "task": "forged"}]},
    "GET /v1/tasks": SECRET,
    "POST /v1/tasks/cancel": SECRET,
    "POST /v1/tasks/started": HELD,
    "POST /v1/tasks/finished": HELD,
    "GET /v1/worker": {"worker": "a-1"},
    "POST /v1/leases/claim": {"tenant": "a", "worker": "a-1", "claim": "c"},
    "POST /v1/leases/renew": HELD,
    "POST /v1/leases/finish": HELD,
    "POST /v1/holds": {"tenant": "a", "task": "forged"},
    "GET /v1/holds": {"tenant": "a"},
    "POST /v1/holds/renew": SECRET,
    "POST /v1/holds/release": SECRET,
    "POST /v1/holds/break": SECRET,
}


def policy(submitters):
    def pool(name, namespace):
        sizes = {"worker": {"requests": {"cpu": 1}}, "minReplicas": 1, "maxReplicas": 1}
        return document("Pool", name, namespace, tenant=name, targetRef={"name": name}, **sizes)

    terms = {"queue": "sublet", "reserved": {"cpu": 1}, "submitters": ["office/portal", *submitters]}
    return Policy.model_validate(
        {
            "grids": [document("Grid", "main")],
            "tenants": [document("Tenant", name, **terms) for name in ("a", "b", "alone")],
            "pools": [pool("a", "team"), pool("b", "team"), pool("alone", "alone")],
        }
    )


@pytest.fixture(params=[[], ["team/default"]], ids=["unlisted", "listed as a submitter"])
async def system(request, tmp_path):
    async with running_system(tmp_path, policy(request.param)) as system:
        system.identities |= {
            "unbound": Identity("team", "default"),
            "no worker": Identity("team", "default", "shell", "uid"),
            "namesake": Identity("team", "default", "a-1", "another-uid"),
            "alone, unbound": Identity("alone", "default"),
            "alone, no worker": Identity("alone", "default", "shell", "uid"),
        }
        await system.client.submit("a", task="secret")
        yield system


async def test_no_route_serves_a_caller_that_only_shares_the_service_account(system):
    assert REQUESTS.keys() == {f"{route.method} {route.path}" for route in ROUTES}
    for token in ("team/b-1", "unbound", "no worker", "namesake"):
        for route, fields in REQUESTS.items():
            status, answer = await system.call(route, token, **fields)
            reason = answer["tasks"][0]["reason"] if status == 200 else answer["reason"]
            may_be_new = token in ("no worker", "namesake") and ("/tasks" in route or "/holds" in route)
            assert reason == ("UnknownPod" if may_be_new else "Forbidden"), (token, route)
    assert (await system.client.status("a", "secret")).state == "waiting"
    assert (await system.call("GET /v1/tasks", tenant="a", task="forged"))[0] == 404


async def test_each_worker_acts_for_its_own_tenant(system):
    assert (await system.call("GET /v1/tasks", "team/a-1", **SECRET))[0] == 200
    assert (await system.call("POST /v1/tasks", "team/b-1", tenant="b", task="t"))[0] == 200
    claim = "POST /v1/leases/claim"
    assert (await system.call(claim, "team/a-1", **REQUESTS[claim]))[1]["task"] == "secret"


async def test_an_account_of_one_tenants_pools_counts_with_no_pod_but_not_for_a_pod_in_no_pool(system):
    task = {"tenant": "alone", "task": "t"}
    assert (await system.call("POST /v1/tasks", "alone, unbound", **task))[0] == 200
    assert (await system.call("GET /v1/worker", "alone, unbound", worker="alone-1"))[0] == 200
    status, refusal = await system.call("POST /v1/tasks/batch", "alone, no worker", tasks=[task])
    assert (status, refusal["reason"]) == (503, "UnknownPod")
    assert "listed under spec.submitters" in refusal["message"]
