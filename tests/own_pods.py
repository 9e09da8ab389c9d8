"""A `Scenario` in which tenants create pods of their own, as a Job's controller would.

    grid = PodScenario(tenant("a", own_pods(), reserved=4), tenant("b", reserved=4), capacity=8)
    grid.create("a", 6).run(until=100)
    assert len(grid.running("a")) == 6

All Pools are in one namespace, and `own_pods` selects by the label `pool`.
"""

from collections import Counter, defaultdict
from itertools import count

from sublet.controllers.framework.cluster import Pod, PodProfile
from sublet.controllers.framework.resources import thousandths
from tests.scenario import LONG, Scenario


def own_pods(name="a", **spec):
    return name, {"selector": {"matchLabels": {"pool": name}}, **spec}


class PodScenario(Scenario):
    def __init__(self, *tenants, **grid):
        super().__init__(*tenants, **grid)
        self._jobs = _Jobs(self.cluster, self.applications)
        self.started = self._jobs.started
        """When each pod began to run, by its name, in that order."""
        self.finished = self._jobs.finished

    def run(self, *, until):
        self.engine.run(self._jobs, until)
        self.engine.time = until
        self.cluster.advance(until)
        return self

    def create(self, pool, pods=1, *, name=None, size=1, seconds=LONG, gated=True, labels=None, **profile):
        """The pods are `a-1`, `a-2` and so on. A preemptible one that is lost comes back as `a-1-2`."""
        requests = thousandths({"pods": 1} | (size if isinstance(size, dict) else {"cpu": size}))
        profile = PodProfile(**{"workload": "Job/x", **profile}, labels={"pool": pool, **(labels or {})})
        for _ in range(pods):
            pod = Pod("default", "", "", requests, gated=gated, profile=profile)
            self._jobs.create(
                name or f"{pool}-{next(self._jobs.numbers[pool])}", pod, seconds, self.engine.time
            )
        return self

    def delete(self, name):
        """Delete the pod with its Job, so that it is not made again."""
        self._jobs.forget(name)
        self.cluster.delete(f"default/{name}", self.engine.time)
        return self

    def running(self, pool):
        return sorted(pod.name for pod in self._own(pool) if pod.node)

    def gated(self, pool):
        return sorted(pod.name for pod in self._own(pool) if pod.gated)

    def cores(self, pool):
        return sum(pod.requests["cpu"] for pod in self._own(pool) if pod.node) / 1000

    def why_waiting(self, name):
        """What the pod is told. This needs `watch`."""
        scaler = self.engine.controllers["scaler"]
        seen = next(each for each in scaler.cache.worker_pods.values() if each.pod.name == name)
        return scaler._status.pod_waits.rows.get(seen.planned_as)

    def _own(self, pool):
        return [p for p in self.cluster.pods.values() if p.profile and p.profile.labels.get("pool") == pool]


class _Jobs:
    """Runs each pod for its seconds, beside the scenario's applications."""

    def __init__(self, cluster, applications):
        self.numbers = defaultdict(lambda: count(1))
        self.started, self.finished = {}, {}
        self._cluster, self._applications = cluster, applications
        self._open = {}
        self._ends = {}
        self._attempts = Counter()
        self._uids = count(1)

    def create(self, job, pod, seconds, time):
        self._attempts[job] += 1
        name = job if self._attempts[job] == 1 else f"{job}-{self._attempts[job]}"
        self._open[name] = job, pod, seconds
        self._cluster.put_pod(pod.changed(name=name, uid=f"own-{next(self._uids)}", created_at=time), time)

    def forget(self, name):
        del self._open[name]
        self._ends.pop(name, None)

    def next_time(self):
        return min(filter(None, [*self._ends.values(), self._applications.next_time()]), default=None)

    def advance(self, time):
        for name in [name for name, end in self._ends.items() if end <= time]:
            if (pod := self._cluster.pods.get(f"default/{name}")) and pod.killed_at is None:
                self.forget(name)
                self.finished[name] = time
                self._cluster.kill(f"default/{name}", time)
        self._applications.advance(time)

    def dispatch(self, time):
        has_created = False
        for name, (job, template, seconds) in list(self._open.items()):
            pod = self._cluster.pods.get(f"default/{name}")
            if pod is None or pod.killed_at is not None:
                self.forget(name)
                if template.profile.preemptible:
                    self.create(job, template, seconds, time)
                    has_created = True
            elif pod.ready and name not in self.started:
                self.started[name], self._ends[name] = time, time + seconds
        return self._applications.dispatch(time) or has_created
