"""A tenant with one pool in a namespace of its own, and parts of pod templates."""

import json
import secrets
from contextlib import contextmanager

from loadtest.stack import manifests
from loadtest.stack.documents import document
from tests.cli.doctor.running import doctor, kinds_of, text_of

NODES = {"doctor": "nodes"}

ALWAYS = {"NoStatus", "NotNamed"}


class Team:
    """Tenant `a` reserves 4 of the node's 8 cores, for the one-core workers of Pool `work`."""

    def __init__(self, plane):
        self.plane, self.namespace = plane, f"doctor-{secrets.token_hex(4)}"

    def apply(self, *objects):
        self.plane.kubectl(
            "apply", "-f-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )

    def object(self, api_version, kind, name, **fields):
        metadata = {"namespace": self.namespace, "name": name}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    def set_up(self, *others, grid=None, tenant=None, pool=None, container=None, **pod):
        deployment = manifests.deployment(self.namespace, "work", **pod)
        deployment["spec"]["template"]["spec"]["containers"][0] |= container or {}
        self.apply(
            *others,
            deployment,
            document("Grid", "main", **{"nodeSelector": NODES} | (grid or {})),
            document("Tenant", "a", **{"reserved": {"cpu": 4}} | (tenant or {})),
            document(
                "Pool",
                "work",
                self.namespace,
                **{"tenant": "a", "targetRef": {"name": "work"}} | (pool or {}),
            ),
        )

    def quota(self, **hard):
        """Returns once Kubernetes enforces it."""
        self.apply(self.object("v1", "ResourceQuota", "team", spec={"hard": hard}))
        self.until(
            f"/api/v1/namespaces/{self.namespace}/resourcequotas/team", lambda q: q["status"].get("used")
        )

    def until(self, path, holds):
        self.plane.api_server.wait_until(lambda: holds(self.plane.admin.request("GET", path)), 60)

    def findings(self, *flags):
        """Other tests' namespaces may still be on their way out."""
        found = doctor(f"--kubeconfig={self.plane.kubeconfig}", *flags)
        return [
            each
            for each in found
            if each.reason not in ALWAYS
            and (each.reason != "GatedWithoutPool" or self.namespace in each.subject)
        ]

    def expect(self, kinds, *phrases):
        """Some mistakes show only once a controller has acted, so it asks until they do."""
        wanted, found = sorted(filter(None, kinds.split(", "))), []

        def agrees():
            found[:] = self.findings()
            return kinds_of(found) == wanted and all(phrase in text_of(found) for phrase in phrases)

        try:
            self.plane.api_server.wait_until(agrees, 20)
        except Exception as error:
            raise AssertionError(f"{kinds_of(found)}\n{text_of(found)}") from error

    @contextmanager
    def patched(self, path, patch, undo):
        self.plane.admin.request("PATCH", path, patch)
        try:
            yield
        finally:
            self.plane.admin.request("PATCH", path, undo)


def claim(name):
    return {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]}


def variable(source, key, **more):
    return {"container": {"env": [{"name": "V", "valueFrom": {source: {"name": "db", "key": key, **more}}}]}}
