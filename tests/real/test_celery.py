"""A Celery application on Redis, whose workers are real processes behind the pods."""

import asyncio
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from redis import Redis

from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.process import LOOPBACK, free_port
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.servers.celery import celery_worker
from loadtest.stack.servers.redis import redis
from loadtest.stack.servers.sublet import gateway

WORKER = celery_worker("shop")
TASKS = [f"order-{number}" for number in range(8)]


@dataclass(frozen=True, kw_only=True)
class CeleryLayout(Layout):
    environment: dict

    @property
    def external_tenants(self):
        return ["claimant"]

    def tenants_and_pools(self, namespace):
        for tenant, terms in {"shop": {"drainsOnSigterm": True, "idleAfter": 2}, "claimant": {}}.items():
            yield document("Tenant", tenant, reserved={"cpu": self.reserved[tenant]})
            yield document("Pool", tenant, namespace, tenant=tenant, targetRef={"name": tenant}, **terms)

    def workloads(self, namespace):
        yield manifests.deployment(namespace, "claimant")
        yield manifests.core_object("ServiceAccount", namespace, "shop")
        shop = manifests.deployment(
            namespace, "shop", command=WORKER, environment=self.environment, serviceAccountName="shop"
        )
        # These pods share the machine's host name.
        name = {"name": "SUBLET_WORKER", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
        shop["spec"]["template"]["spec"]["containers"][0]["env"].append(name)
        yield shop


async def test_celery_grows_from_zero_and_gives_cores_back_by_warm_shutdown(rig_up, control_plane, tmp_path):
    port = free_port()
    with redis(tmp_path) as broker, Redis.from_url(broker, decode_responses=True) as store:
        environment = {
            "PYTHONPATH": str(Path(__file__).parents[1] / "celery"),
            "SHOP_REDIS": broker,
            "SHOP_REPORT": json.dumps({"tenant": "shop"}),
            "SUBLET_GATEWAY": f"{LOOPBACK}:{port}",
        }
        layout = CeleryLayout(
            reserved={"shop": 1, "claimant": 1},
            grace_s=90,
            processes=[SERVICES],
            recorded=("task-ended", "notice", "eviction", "task-started", "task-finished"),
            environment=environment,
        )
        async with rig_up(layout) as rig:
            with gateway(port, *rig.installation.flags, directory=tmp_path):
                (token := tmp_path / "token").write_text(
                    control_plane.token_for(rig.installation.name, "shop")
                )
                await play(rig, store, control_plane, environment | {"SUBLET_TOKEN_FILE": str(token)})


async def play(rig, store, control_plane, environment):
    recorder = rig.recorder

    def events_of(event):
        events = (each["data"] for each in recorder.events[event])
        return {data["task"]: data for data in events if data["tenant"] == "shop"}

    await rig.until_all_is_read()
    assert not recorder.lifetimes
    # The publisher waits on stdin, so that it cannot give up its last flush before a slow gateway is up.
    program = f"from shop import pack\nfor task in {TASKS}: pack.apply_async(task_id=task)\nopen(0).read()"
    publisher = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, env=os.environ | environment, stdin=asyncio.subprocess.PIPE
    )
    try:
        await rig.until(
            "two workers are busy", lambda: len(events_of("task-started")) == store.hlen("begun") == 2
        )
    finally:
        await publisher.communicate(b"")
    begun = store.hgetall("begun")

    rig.applications["claimant"].submit(1)
    (notice,) = await rig.until("a worker has notice", lambda: recorder.notices("served"))
    victim = notice["data"]["worker"]
    log = control_plane.kubeconfig.with_name("pods") / rig.installation.name / victim / "log"
    await rig.until("it begins a warm shutdown", lambda: "Warm shutdown" in log.read_text())
    assert recorder.bound() == {"shop": 2}

    store.lpush("go", 1)
    await rig.until_busy({"claimant": 1})
    await rig.until(
        "all tasks are reported finished", lambda: events_of("task-finished").keys() == set(TASKS)
    )
    await rig.until("the pool is back at zero", lambda: not recorder.bound()["shop"])

    done = store.hgetall("done")
    assert done.keys() == set(TASKS)
    assert begun.items() <= done.items()
    assert list(done.values()).count(victim) == 1
    assert {data["outcome"] for data in events_of("task-finished").values()} == {"succeeded"}
    assert not recorder.events["eviction"]
    assert recorder.most_bound == 2
