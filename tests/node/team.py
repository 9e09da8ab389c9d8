"""What a team does on the real node: apply policy and workers, submit tasks, and look at what happened."""

import json
import secrets
from contextlib import contextmanager
from datetime import datetime

from loadtest.stack import manifests
from loadtest.stack.node import images
from loadtest.stack.waiting import PATIENCE_S, wait_until
from sublet.adapters.cluster.kubernetes.names import GATE, GATED_BY
from sublet.client import Client, RefusedError

TOKEN = {
    "name": "token",
    "projected": {"sources": [{"serviceAccountToken": {"audience": "sublet", "path": "token"}}]},
}
MOUNTS = [{"name": "token", "mountPath": "/var/run/sublet"}, {"name": "shared", "mountPath": "/shared"}]


def limited(cpu=1, **limits):
    """The fields of a container that requests what it is limited to, as in `limited(memory="64Mi")`."""
    limits = {name.replace("_", "-"): amount for name, amount in limits.items()}
    return {"resources": {"requests": {"cpu": cpu, **limits}, "limits": limits}}


class Team:
    """Tests call tenants and pools by short names. `named` gives their names in the cluster."""

    def __init__(self, machine, release, directory, gateway=None, image=images.SUBLET):
        self.gateway = gateway or release.gateway
        self.image = image
        self.release = release
        self.plane = release.plane
        self.namespace = f"team-{secrets.token_hex(3)}"
        self.plane.add_namespace(self.namespace)
        self.apply("v1", "ServiceAccount", "submitter")
        self.token = self.plane.token_for(self.namespace, "submitter", audiences=["sublet"])
        (directory / "token").write_text(self.token)
        self.ca_file = directory / "ca.crt" if self.gateway.startswith("https:") else None
        if self.ca_file:
            self.ca_file.write_text(self.until(release.published_ca))
        self.client = Client(gateway=self.gateway, token_file=directory / "token", ca_file=self.ca_file)
        self.shared = machine.path(f"/{self.namespace}")
        """A directory that is /shared in every pod, through which a test and its tasks signal each other."""
        machine.run("mkdir", "--mode=777", f"/{self.namespace}")

    def named(self, name):
        return f"{name}-{self.namespace}"

    def kubectl(self, *args, **options):
        return self.plane.kubectl(f"--namespace={self.namespace}", *args, **options)

    def apply(self, version, kind, name, **fields):
        metadata = {"name": name, "labels": {"team": self.namespace}}
        manifest = {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(manifest))

    def grid(self, cpu, **spec):
        """Other keywords, here and below, are fields of the object's spec."""
        self._policy("Grid", "grid", {"capacity": {"cpu": cpu}, "grace": "5s", "killAfter": "5s", **spec})

    def tenant(self, name, cpu, **spec):
        own = {"grid": self.named("grid"), "queue": "sublet", "submitters": [f"{self.namespace}/submitter"]}
        self._policy("Tenant", name, {**own, "reserved": {"cpu": cpu}, **spec})

    def deployment_pool(self, name, tenant, container=None, *, gated=False, **spec):
        """Its workers run each task's payload with `sh`. `container` replaces fields of their container."""
        worker = {
            "command": ["sublet", "worker", "--", "sh"],
            "env": [
                {"name": "SUBLET_GATEWAY", "value": self.gateway},
                {"name": "SUBLET_TOKEN_FILE", "value": "/var/run/sublet/token"},
            ],
        }
        template = self._template(name, worker | (container or {}), gated=gated)
        deployment = {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template}
        self.apply("apps/v1", "Deployment", name, spec=deployment)
        self._pool(name, tenant, {"targetRef": {"kind": "Deployment", "name": name}, **spec})

    def job_pool(self, name, tenant, container=None, **spec):
        """Each Job runs its task's payload with `sh`. Call it again to change the template."""
        task = {"command": ["sh", "-c", 'eval "$SUBLET_PAYLOAD"']}
        self.apply("v1", "PodTemplate", name, template=self._template(name, task | (container or {})))
        self._pool(name, tenant, {"templateRef": {"name": name}, **spec})

    def selector_pool(self, name, tenant, **spec):
        """It has every pod that no other Pool has. Returns once the webhook gates them."""
        self._pool(name, tenant, {"selector": {}, **spec})
        trial = "run", "trial", "--image=none", "--dry-run=server", "--output=yaml"
        self.until(lambda: GATE in self.kubectl(*trial))

    def script(self, app, script, **spec):
        """A pod template that runs the script, with its annotation `sublet.dev/deadline` in /pod/deadline."""
        shared = {"name": "shared", "hostPath": {"path": f"/{self.namespace}"}}
        item = {"path": "deadline", "fieldRef": {"fieldPath": "metadata.annotations['sublet.dev/deadline']"}}
        volumes = [shared, {"name": "pod", "downwardAPI": {"items": [item]}}]
        template = manifests.template(app, volumes=volumes, terminationGracePeriodSeconds=2, **spec)
        template["spec"]["containers"][0] |= {
            "image": self.image,
            "command": ["sh", "-c", script],
            "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("shared", "pod")],
        }
        return template

    def bare_pod(self, name, script, **spec):
        pod = {"apiVersion": "v1", "kind": "Pod", **self.script(name, script, **spec)}
        pod["metadata"] |= {"namespace": self.namespace, "name": name}
        self.plane.create(pod)

    def gated(self, app):
        return {pod["metadata"]["name"] for pod in self.pods(app) if pod["spec"].get("schedulingGates")}

    def submit(self, tenant, task, script, **options):
        """Submit a task, with retries until the ledger knows of a new tenant or pool."""

        def accepted():
            try:
                return self.client.submit(self.named(tenant), task=task, payload=script, **options)
            except RefusedError as refusal:
                if refusal.reason not in ("UnknownTenant", "UnknownPool", "NoPool"):
                    raise

        return self.until(accepted)

    def status(self, tenant, task):
        return self.client.status(self.named(tenant), task)

    def wait(self, tenant, task):
        """The task's status, once it has ended."""
        return self.client.wait(self.named(tenant), task, timeout=PATIENCE_S)

    def events(self, kind, tenant, **fields):
        """The data of this tenant's events so far that have these fields."""
        wanted = {"tenant": self.named(tenant), **fields}.items()
        return [event["data"] for event in self.release.events[kind][:] if wanted <= event["data"].items()]

    def time_of(self, kind, data):
        [event] = (each for each in self.release.events[kind][:] if each["data"] is data)
        return datetime.fromisoformat(event["time"])

    def attempts(self, tenant, task):
        """Wait until the task has ended, and return the outcome of each attempt."""
        self.until(lambda: self.events("task-ended", tenant, task=task))
        begun = self.status(tenant, task).attempt
        self.until(lambda: len(self.events("task-finished", tenant, task=task)) >= begun)
        return [each["outcome"] for each in self.events("task-finished", tenant, task=task)]

    def pods(self, pool):
        path = f"/api/v1/namespaces/{self.namespace}/pods?labelSelector=app={pool}"
        return self.plane.admin.request("GET", path)["items"]

    def running(self, pool):
        """The names of the pods that run, and are not being deleted."""
        staying = (pod for pod in self.pods(pool) if "deletionTimestamp" not in pod["metadata"])
        return {pod["metadata"]["name"] for pod in staying if pod["status"]["phase"] == "Running"}

    def deployment(self, pool):
        return self.plane.admin.request(
            "GET", f"/apis/apps/v1/namespaces/{self.namespace}/deployments/{pool}"
        )

    def is_gated_by_webhook(self, pool):
        deployment = self.deployment(pool)
        return (
            deployment["metadata"]["labels"].get(GATED_BY) == "webhook"
            and not deployment["spec"]["template"]["spec"].get("schedulingGates")
            and not deployment["spec"].get("paused")
        )

    def until_condition(self, pool, kind, status):
        def found():
            conditions = self.plane.admin.request("GET", path).get("status", {}).get("conditions", ())
            return next(
                (each for each in conditions if (each["type"], each["status"]) == (kind, status)), None
            )

        path = f"/apis/sublet.dev/v1alpha1/namespaces/{self.namespace}/pools/{self.named(pool)}"
        return self.until(found)

    def warnings(self, pool, reasons):
        """Return the pool's Warning Events that have any of these reasons."""
        about = f"type=Warning,involvedObject.kind=Pool,involvedObject.name={self.named(pool)}"
        path = f"/api/v1/namespaces/{self.namespace}/events?fieldSelector={about}"
        return [each for each in self.plane.admin.request("GET", path)["items"] if each["reason"] in reasons]

    def until(self, condition, patience_s=PATIENCE_S):
        return wait_until(condition, patience_s, every_s=0.1)

    def remove(self):
        self.client.close()
        self.kubectl(
            "delete", "pools,tenants,grids,headrooms", f"--selector=team={self.namespace}", "--wait=false"
        )
        self.plane.remove_namespace(self.namespace)

    def _template(self, pool, container, **options):
        self.apply("v1", "ServiceAccount", pool)
        shared = {"name": "shared", "hostPath": {"path": f"/{self.namespace}"}}
        template = manifests.template(pool, serviceAccountName=pool, volumes=[TOKEN, shared], **options)
        template["spec"]["containers"][0] |= {"image": self.image, "volumeMounts": MOUNTS, **container}
        return template

    def _pool(self, name, tenant, spec):
        self._policy("Pool", name, {"tenant": self.named(tenant), **spec})
        self.kubectl("wait", f"pool/{self.named(name)}", "--for=condition=Accepted", "--timeout=90s")

    def _policy(self, kind, name, spec):
        self.apply("sublet.dev/v1alpha1", kind, self.named(name), spec=spec)


@contextmanager
def new_team(machine, release, directory, **options):
    team = Team(machine, release, directory, **options)
    try:
        yield team
    finally:
        team.remove()
