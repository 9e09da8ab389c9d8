"""A pool whose demand Sublet reads from a Redis stream, with only the rights of the chart and a Role."""

import sys
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from redis import Redis

from loadtest.stack import manifests
from loadtest.stack.rigs.chart import NAMESPACE, RELEASE
from loadtest.stack.rigs.installation import HEALTH, Layout
from loadtest.stack.servers.redis import redis

# Without -I, this folder's operator.py would hide the standard library's.
WORKER = [sys.executable, "-I", str(Path(__file__).with_name("stream_worker.py"))]
BODIES = {f"message-{number}" for number in range(4)}
PASSWORD, IDLE_AFTER_S = "correct-horse", 0.5
RBAC = "rbac.authorization.k8s.io"


@dataclass(frozen=True, kw_only=True)
class StreamLayout(Layout):
    url: str

    @property
    def external_tenants(self):
        return ["claimant"]

    def workloads(self, namespace):
        yield manifests.deployment(namespace, "claimant")
        shop = manifests.deployment(namespace, "shop", command=WORKER, environment={"QUEUE_URL": self.url})
        name = {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
        shop["spec"]["template"]["spec"]["containers"][0]["env"].append(name)
        yield shop
        login = {"username": "sublet", "password": PASSWORD}
        secret = manifests.core_object("Secret", namespace, "login", stringData=login)
        secret["metadata"]["labels"] = {"sublet.dev/source": "true"}
        yield secret
        grant = {"apiVersion": f"{RBAC}/v1", "metadata": {"namespace": namespace, "name": "sources"}}
        rule = {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["login"], "verbs": ["get"]}
        yield {**grant, "kind": "Role", "rules": [rule]}
        yield {
            **grant,
            "kind": "RoleBinding",
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "sources"},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": RELEASE}],
        }


def set_password(store, password):
    store.execute_command(
        "ACL", "SETUSER", "sublet", "on", "resetpass", f">{password}", "~jobs", "+@read", "+eval"
    )
    store.client_kill_filter(user="sublet")


async def test_a_stream_borrows_gives_back_and_holds_still_while_the_password_is_wrong(
    helm_up, control_plane, tmp_path
):
    with redis(tmp_path) as url, Redis.from_url(url, decode_responses=True) as store:
        set_password(store, PASSWORD)
        store.xgroup_create("jobs", "workers", mkstream=True)
        source = {"redis": {"url": url, "stream": "jobs", "group": "workers"}, "secretRef": {"name": "login"}}
        options = {"sources": [source], "drainsOnSigterm": True, "idleAfter": IDLE_AFTER_S}
        recorded = (*Layout.recorded, "queue-depth")
        layout = StreamLayout(
            {"shop": 1, "claimant": 1}, 90, pool_options={"shop": options}, recorded=recorded, url=url
        )
        async with helm_up(layout) as rig:
            await play(rig, store, control_plane)


async def play(rig, store, control_plane):
    recorder, observer = rig.recorder, rig.installation.processes["observer"]

    def demand_known():
        path = f"/apis/sublet.dev/v1alpha1/namespaces/{rig.installation.name}/pools/shop"
        conditions = control_plane.admin.request("GET", path).get("status", {}).get("conditions", [])
        return next((each for each in conditions if each["type"] == "DemandKnown"), {})

    for body in BODIES:
        store.xadd("jobs", {"body": body})
    await rig.until("the pool has borrowed a second worker", lambda: store.hlen("begun") == 2)
    depths = recorder.events["queue-depth"]
    await rig.until(
        "both are known to be busy", lambda: [d for d in depths if len(d["data"].get("busy", ())) == 2]
    )

    rig.applications["claimant"].submit(1)
    (notice,) = await rig.until("a worker has notice", lambda: recorder.notices("served"))
    victim = notice["data"]["worker"]
    (survivor,) = set(store.hvals("begun")) - {victim}
    await rig.until("it has had its SIGTERM", lambda: store.sismember("stopping", victim))
    store.lpush(f"go:{victim}", 1)
    await rig.until_busy({"claimant": 1})

    set_password(store, "another")
    await rig.until("the Pool says why", lambda: demand_known().get("reason") == "AccessDenied")
    store.lpush(f"go:{survivor}", *BODIES)
    await rig.until("the queue is empty", lambda: store.hlen("done") == len(BODIES))
    # Sublet's next attempt to log in comes long after an idle worker would have gone.
    refusals = sum(each["count"] for each in store.acl_log())
    await rig.until("Sublet tries again", lambda: sum(each["count"] for each in store.acl_log()) > refusals)
    assert recorder.bound()["shop"] == 1
    assert demand_known()["status"] == "False"
    async with aiohttp.request("GET", f"http://{observer.environment[HEALTH]}/metrics") as response:
        assert (
            'sublet_source_failing{pool="shop",reason="AccessDenied",tenant="shop"} 1'
            in await response.text()
        )
    assert PASSWORD not in observer.log.read_text() + str(demand_known())

    set_password(store, PASSWORD)
    await rig.until("the pool is back at zero", lambda: not recorder.bound()["shop"])
    assert store.hgetall("done") == store.hgetall("begun")
    assert store.hgetall("done").keys() == BODIES
    assert store.hvals("done").count(victim) == 1
    assert not recorder.events["eviction"]
    assert recorder.most_bound == 2
