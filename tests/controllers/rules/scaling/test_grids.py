from loadtest.stack.documents import document
from sublet.adapters.files.cluster import ClusterFile
from sublet.adapters.files.workload import Workload, WorkloadTask
from sublet.api.events import TaskSubmitted
from sublet.api.policy import Policy
from sublet.simulation.simulate import SimulationOptions, simulate
from tests.scenario import tenant


def test_grids_share_nothing_and_keep_their_own_nodes_and_grace():
    grids = {"east": 10, "west": 100}
    objects = [
        *tenant("e1", grid="east"),
        *tenant("e2", grid="east", reserved=4),
        *tenant("w1", grid="west"),
        *tenant("w2", grid="west", reserved=4),
    ]
    policy = Policy.model_validate(
        {
            "grids": [
                document("Grid", name, grace=grace, nodeSelector={"side": name})
                for name, grace in grids.items()
            ],
            "tenants": [each for each in objects if each["kind"] == "Tenant"],
            "pools": [each for each in objects if each["kind"] == "Pool"],
        }
    )
    groups = [
        {"name": side, "min": 1, "max": 1, "allocatable": {"cpu": 4}, "labels": {"side": side}}
        for side in grids
    ]
    arrivals = {"e1": 0, "w1": 500, "e2": 1000, "w2": 1000}
    tasks = [
        WorkloadTask(at, 5000, None, TaskSubmitted(task=str(n), tenant=name))
        for name, at in arrivals.items()
        for n in range(6)
    ]
    log = []
    simulate(
        policy,
        Workload(0, tasks),
        SimulationOptions(ClusterFile.model_validate({"nodeGroups": groups})),
        [log.append],
    )

    placed = {(each.event.tenant[0], each.event.node) for each in log if each.event.name == "worker-changed"}
    evictions = [each for each in reversed(log) if each.event.name == "eviction"]
    first_evicted = {(each.event.tenant, each.event.claimant): each.time for each in evictions}
    assert placed == {("e", "east-1"), ("w", "west-1")}
    assert first_evicted == {("e1", "e2"): 1010, ("w1", "w2"): 1100}
