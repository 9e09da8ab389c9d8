"""A gang that only borrows never keeps a tenant from its reservation."""

from tests.scenario import GRACE, POD_START, Scenario, node, pool, tenant

SSD = {"disk": "ssd"}


def test_a_pool_that_makes_way_for_a_gang_claims_that_node_if_it_has_no_other():
    grid = Scenario(
        tenant("a", pool(node_selector=SSD), reserved=3),
        tenant("c"),
        tenant("g", pool(size=2)),
        nodes=[node("large", 2, labels=SSD)],
    )
    grid.submit("a").submit("c").run(until=60)
    for each in (node("spare", 1, labels=SSD), *(node(f"plain-{number}", 1) for number in range(4))):
        grid.cluster.put_node(each)
    grid.place("g", topology="SingleHost").run(until=70)

    grid.submit("a", 2).run(until=70 + GRACE + 2 * POD_START)

    assert grid.nodes_of("a") == {"large": 2, "spare": 1}
