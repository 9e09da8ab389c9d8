"""Scenarios that record the statuses and Kubernetes Events that Sublet writes to the cluster."""

import json

from sublet.controllers.framework.cluster import (
    CallResult,
    ClusterDelta,
    PolicyObject,
    PostEvent,
    WriteStatus,
)
from tests.scenario import Scenario


class StatusScenario(Scenario):
    def __init__(self, *tenants, **grid):
        super().__init__(*tenants, **grid)
        self.writes = []
        self.posted = []
        self.refusing = False
        self.objects = {}
        self._apply = self.cluster.apply
        self.cluster.apply = self._record_call

    def store(self, kind, name, spec, *, generation=1, uid=None):
        """Puts a policy object in the cluster, or deletes it if `spec` is None."""
        namespace = "default" if kind == "Pool" else ""
        key, uid = f"{kind}/{namespace}/{name}", uid or f"{kind}-{name}"
        self.objects[key] = (
            None if spec is None else PolicyObject(kind, namespace, name, uid, generation, spec)
        )
        self.engine.inboxes["observer"].append(ClusterDelta(resources={key: self.objects[key]}))
        return self

    def _record_call(self, call, time):
        if isinstance(call, WriteStatus):
            if self.refusing:
                return CallResult(call, "failed", "Not now.")
            self.writes.append((time, call))
        elif isinstance(call, PostEvent):
            self.posted.append(call)
        return self._apply(call, time)

    def status(self, kind, name):
        return json.loads(
            [call for _, call in self.writes if (call.kind, call.name) == (kind, name)][-1].status
        )

    def condition(self, kind, name, title):
        return next(each for each in self.status(kind, name)["conditions"] if each["type"] == title)

    def condition_state(self, kind, name, title):
        condition = self.condition(kind, name, title)
        return condition["status"], condition["reason"]

    def posted_events(self, kind, name):
        return [(each.reason, each.message) for each in self.posted if (each.kind, each.name) == (kind, name)]


class StoredPolicyScenario(StatusScenario):
    def __init__(self, *tenants, **grid):
        super().__init__(*tenants, **grid)
        spec = {"capacity": {"cpu": grid["capacity"]}} if "capacity" in grid else {}
        self.store("Grid", "main", spec | ({"flavors": grid["flavors"]} if "flavors" in grid else {}))
        for each in (each for group in tenants for each in group):
            self.store(each["kind"], each["metadata"]["name"], each["spec"])
