"""Injects a fault into the services of a scenario, and audits what they then publish."""

from sublet.api.policy import Policy
from sublet.controllers.framework.controller import Emit
from sublet.history.audit import Auditor
from tests.scenario import Scenario, policy, tenant


class FaultInjection:
    """A scenario with a fault in it, or with none."""

    def __init__(self, patch):
        self._patch = patch
        self.changes = []
        """Each later policy, with its time."""

    def scenario(self, *tenants, nodes=None, **grid):
        self.policy, self.grid = policy(*tenants, **grid), Scenario(*tenants, nodes=nodes, **grid)
        return self.grid

    def lend(self, **a):
        """A has two cores reserved and B has two."""
        return self.scenario(tenant("a", reserved=2, **a), tenant("b", reserved=2), capacity=4)

    def reclaim(self):
        self.lend().submit("a", 4, seconds=1000).run(until=100).submit("b", 2, seconds=50).run(until=3000)

    def replace(self, owner, name, value):
        if self._patch:
            self._patch.setattr(owner, name, value)

    def wrap(self, owner, name, wrapper):
        original = getattr(owner, name)
        self.replace(owner, name, lambda *arguments: wrapper(original, *arguments))

    def garble(self, service, change):
        """The service puts out what `change` makes of each of its outputs."""
        controller = self.grid.engine.controllers[service]
        self.wrap(
            controller, "step", lambda step, *given: [new for old in step(*given) for new in change(old)]
        )

    def misread(self, *tenants, **grid):
        """The observer tells the other services of this policy, and not of the true one."""
        wrong = policy(*tenants, **grid)
        self.wrap(
            self.grid.engine.controllers["observer"],
            "step",
            lambda step, inputs, now: step([wrong if isinstance(i, Policy) else i for i in inputs], now),
        )


def emits(output, kind):
    return isinstance(output, Emit) and isinstance(output.event, kind)


def changed(output, kind, **fields):
    return output._replace(event=output.event.model_copy(update=fields)) if emits(output, kind) else output


def first_breach(fault, patch=None):
    fault(injection := FaultInjection(patch))
    return Auditor(injection.policy).read(injection.grid.log, injection.changes)
