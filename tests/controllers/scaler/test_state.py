"""Each part of the scaler's state has one writer, and the recount notices when a count has drifted."""

import ast
from pathlib import Path

import pytest

from sublet.controllers import scaler
from sublet.controllers.scaler.sizes import plus
from tests.controllers.scaler.recount import RecountedScaler, recount
from tests.scenario import Scenario, tenant

WRITERS = {
    "cache/state.py": "scopes busy idle_since departure stage departures idle replicas staying dedicated",
    "cache/grid.py": "demand template ready activity revision told_to_drain budgeted killed_at grace_s",
    "cache/departures.py": "protected_until budget_refused_until overrides_budgets_until",
    "cache/nodes.py": "nodes max_workers",
    "pod_health/remedies.py": "pod_limit",
    "scheduling/moves.py": "hot move_targets",
    "scheduling/node_search.py": "last_node",
    "scheduling/pod_queues.py": "wanted place most_workers",
    "scheduling/shares.py": "minimum needed share awaited",
}


def assigned_fields(path):
    """The attributes that a module assigns on any object other than `self` or a report."""
    nodes = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute))
    assigned = (node for node in nodes if isinstance(node.ctx, ast.Store))
    return {node.attr for node in assigned if ast.unparse(node.value) not in ("self", "report")}


def test_each_field_is_assigned_in_one_module():
    root = Path(scaler.__file__).parent
    assigned = {path.relative_to(root).as_posix(): assigned_fields(path) for path in root.rglob("*.py")}
    expected = {field: [module] for module, fields in WRITERS.items() for field in fields.split()}
    # Only `TenantQuota` changes these, on `self`.
    expected |= {field: [] for field in ("usage", "usage_after_notices", "entitlement", "withheld")}
    expected["committed"] = ["quota/tenant.py"]
    assert {field: [name for name in assigned if field in assigned[name]] for field in expected} == expected


DRIFTS = {
    "a count": lambda state, pool: setattr(pool.workers, "busy", pool.workers.busy - 1),
    "an index": lambda state, pool: pool.workers.noticed.pop(),
    "a quota": lambda state, pool: setattr(
        pool.tenant.quota.usage, "total", plus(pool.tenant.quota.used, pool.size)
    ),
    "a node": lambda state, pool: state.nodes["only"].add(500, pool.size, +1),
    "the capacity": lambda state, pool: state.capacity.add(500, pool.size, +1),
    "a booking": lambda state, pool: state.pools[1].claims.pop(),
}


@pytest.mark.parametrize("drift", DRIFTS)
def test_the_recount_notices_a_drift(drift):
    grid = Scenario(tenant("a"), tenant("b", reserved=2), capacity=4)
    grid.submit("a", 4).run(until=100).submit("b", 2).run(until=110)
    controller = grid.engine.controllers["scaler"]
    assert isinstance(controller, RecountedScaler)
    state = controller.planners[0].grid.state
    recount(state)
    DRIFTS[drift](state, state.pools[0])
    with pytest.raises(AssertionError):
        recount(state)
