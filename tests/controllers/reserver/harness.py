"""A reserver that is given scripted reports, and whose state goes through JSON when it restarts."""

from loadtest.stack.rigs.stores import SavedRows
from sublet.api.envelope import Cause, Envelope
from sublet.api.events import NodeMetric, Placement
from sublet.controllers.framework.controller import Emit, Now, OperatorWarning, Resync, Shard
from sublet.controllers.framework.messages.gangs import Gang, ReserverReport
from sublet.controllers.framework.messages.ledger import Demand, DemandReport
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.reserver.service import Reserver


def gang(**placement):
    return Gang("a/a", Placement(**placement), None, 0, 0, 1, Cause("submit"), 0)


def gangs(**rows):
    pools = {"a/a": Demand(0, False, Cause("submit"))}
    return DemandReport(0, demand=pools, gangs={f"a/{task}": row for task, row in rows.items()})


def allocations(**rows):
    return PlanReport(allocations={f"a/{task}": row for task, row in rows.items()})


def nodes(*rows):
    return ClusterReport(nodes={node.name: node for node in rows})


def metric(node, at, usage=None, **values):
    return Envelope("id", "probe", at, NodeMetric(node=node, usage=usage or {}, values=values))


class ReserverHarness:
    def __init__(self, *reports):
        self.time, self.saved, self.holds, self.warnings = 0, SavedRows(), [], []
        self.restart(*reports)

    def restart(self, *reports):
        self.controller = Reserver(self.saved.reopen(), Shard())
        return self.step(*reports, Resync())

    def step(self, *inputs, at=None, watermark=None):
        """Returns the report, or an empty one."""
        self.time = self.time if at is None else at
        outputs = self.controller.step(inputs, Now(self.time, self.time if watermark is None else watermark))
        self.saved.save()
        self.holds += [(each.event.state, each.event.reason) for each in outputs if isinstance(each, Emit)]
        self.warnings += [each.message for each in outputs if isinstance(each, OperatorWarning)]
        return next((each for each in outputs if isinstance(each, ReserverReport)), ReserverReport())
