"""A gang that reclaims its reservation keeps its claim across a restart of the scaler."""

import pytest

from tests.scenario import GRACE, KILL_AFTER, POD_START, Scenario, hosts, tenant


@pytest.mark.parametrize("placement", [{}, {"select": "node.name == 'n2'"}], ids=["any node", "select"])
def test_a_restart_does_not_begin_a_gangs_grace_again(placement):
    grid = Scenario(tenant("a", reserved=2), tenant("b"), capacity=4, nodes=hosts(2, size=2))
    grid.submit("b", 4).run(until=100).place("a", count=2, **placement).run(until=200)
    grid.restart_scaler().run(until=100 + GRACE + KILL_AFTER + POD_START)
    assert (len(grid.served), grid.withdrawn) == (2, [])
    assert len(grid.placed("a:1")) == 1
    assert not placement or grid.nodes_of("a") == {"n2": 2}
