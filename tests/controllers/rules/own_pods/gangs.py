"""A `PodScenario` whose pods form gangs. The pods of the gang `g` are `g.0`, `g.1` and so on."""

from collections import Counter

from loadtest.stack.rigs.stores import SavedRows
from sublet.controllers.framework.cluster.objects import GANG
from sublet.controllers.framework.controller import Resync, Shard
from tests.own_pods import PodScenario, own_pods
from tests.scenario import tenant


class GangScenario(PodScenario):
    def __init__(self, *tenants, **grid):
        super().__init__(*tenants, **grid)
        self.engine.step_limit = 2000
        self._made = Counter()
        self._rows = {name: SavedRows() for name in ("observer", "actuator", "preemptor")}
        for name in self._rows:
            self._start(name)

    def gang(self, name, pods, *, of=None, pool="a", **pod):
        """Create so many pods of a gang whose size is `of`, or else that number."""
        for _ in range(pods):
            fields = {"gang_size": of or pods, "labels": {GANG: name}, **pod}
            self.create(pool, name=f"{name}.{self._made[name]}", **fields)
            self._made[name] += 1
        return self

    def restart(self, service):
        if service == "scaler":
            self.restart_scaler()
        else:
            self._rows[service].save()
            self._start(service)
            for inbox in self.engine.inboxes.values():
                inbox.append(Resync())
        if service == "observer":
            self.engine.inboxes[service] += [self._policy, self.cluster.everything()]
        return self

    def starts_of(self, gang):
        return sorted(at for name, at in self.started.items() if name.startswith(f"{gang}."))

    def why_waiting(self, name):
        scaler = self.engine.controllers["scaler"]
        seen = next(each for each in scaler.cache.worker_pods.values() if each.pod.name == name)
        return scaler._status.pod_waits.rows.get(seen.waits_as)

    def _start(self, service):
        controllers = self.engine.controllers
        controllers[service] = type(controllers[service])(self._rows[service].reopen(), Shard())


def two_tenants(a=4, b=4, **pool):
    return GangScenario(tenant("a", own_pods(**pool), reserved=a), tenant("b", reserved=b), capacity=a + b)
