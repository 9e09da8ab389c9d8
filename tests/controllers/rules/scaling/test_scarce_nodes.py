"""Workers that can run elsewhere fill scarce nodes last."""

from tests.scenario import GPU, POD_START, Scenario, node, pool, tenant


def nodes(plain=32):
    return [node("gpu", {"cpu": 8, GPU: 2}), node("plain", plain)]


def test_reserved_gpus_do_not_wait_for_plain_workers():
    trainer = tenant("a", pool(size={"cpu": 4, GPU: 1}), reserved={"cpu": 8, GPU: 2})
    grid = Scenario(trainer, tenant("b", reserved=32), nodes=nodes())
    grid.submit("b", 8).run(until=100).submit("a", 2).run(until=200)
    assert grid.nodes_of("b") == {"plain": 8}
    assert grid.starts("a") == [100 + POD_START] * 2


def test_a_gpu_node_is_filled_last_before_any_pool_requests_gpus():
    grid = Scenario(tenant("b"), nodes=nodes(10)).submit("b", 12).run(until=100)
    assert grid.nodes_of("b") == {"plain": 10, "gpu": 2}


def test_a_pool_that_has_spilled_onto_a_gpu_node_goes_back_to_plain_ones():
    grid = Scenario(tenant("a"), tenant("b"), nodes=nodes(4))
    grid.submit("a", 4, seconds=50).run(until=10).submit("b").run(until=200).submit("b", 3).run(until=300)
    assert grid.nodes_of("b") == {"gpu": 1, "plain": 3}


def test_the_only_node_that_a_pool_selects_is_filled_last():
    picky = tenant("a", pool(node_selector={"disk": "ssd"}))
    grid = Scenario(picky, tenant("b"), nodes=[node("fast", 2, labels={"disk": "ssd"}), node("slow", 4)])
    assert grid.submit("b", 5).run(until=100).nodes_of("b") == {"slow": 4, "fast": 1}


def test_the_only_node_that_is_big_enough_for_a_pool_is_filled_last():
    big, small = node("big", {"cpu": 4, "memory": 64}), node("small", {"cpu": 8, "memory": 8})
    grid = Scenario(tenant("a", pool(size={"cpu": 4, "memory": 32})), tenant("b"), nodes=[big, small])
    assert grid.submit("b", 8).run(until=100).nodes_of("b") == {"small": 8}


def test_a_claim_under_the_grids_capacity_is_booked_on_a_plain_node_though_its_victim_is_not():
    borrower = tenant("b", pool(size={"cpu": 1, GPU: 1}))
    grid = Scenario(tenant("a", reserved=2), borrower, nodes=nodes(), capacity=2)
    grid.submit("b", 2).run(until=100).submit("a", 2).run(until=1000)
    assert grid.nodes_of("a") == {"plain": 2}
    assert [eviction.node for eviction in grid.evictions] == ["gpu", "gpu"]


def test_a_pools_own_order_of_flavors_comes_before_scarcity():
    labelled = [node("gpu", {"cpu": 2, GPU: 2}, labels={"kind": "a"}), node("plain", 4, labels={"kind": "b"})]
    flavors = [{"name": name, "nodeSelector": {"kind": name}} for name in "ba"]
    grid = Scenario(tenant("b", pool(flavors=["a", "b"])), nodes=labelled, flavors=flavors)
    assert grid.submit("b", 3).run(until=100).nodes_of("b") == {"gpu": 2, "plain": 1}


def test_filling_scarce_nodes_does_not_take_a_search_for_each_worker():
    kinds = {"plain": 16, "gpu": {"cpu": 16, GPU: 2}}
    grid = Scenario(tenant("b"), nodes=[node(f"{k}{n}", size) for k, size in kinds.items() for n in range(4)])
    assert grid.submit("b", 128).run(until=100).workers == {"b": 128}
    [planner] = grid.engine.controllers["scaler"].planners
    assert planner.grid.state.nodes_searched <= 2 * 8
