"""Two nodes with the same load in the metrics API, of which one has all the prod pods."""

from collections import Counter

from loadtest.stack import manifests
from loadtest.stack.kubernetes.metrics_server import metrics_api
from loadtest.stack.rigs.installation import LABEL, SERVICES, Layout, installed
from loadtest.stack.servers.sublet import sublet_server

CORES_A_POD, PODS_A_NODE, QUIET_ROUNDS = 10, 6, 10
BALANCE = {
    "lowThresholds": {"cpu": 85},
    "highThresholds": {"cpu": 95},
    "prodLowThresholds": {"cpu": 30},
    "prodHighThresholds": {"cpu": 45},
    "samples": 2,
    "interval": 0.5,
}


def layout(*processes):
    """Two nodes of 100 cores, and a pool that has no work."""
    return Layout(
        {"idle": 100}, 1, processes=processes, recorded=("node-metric", "eviction"), balance=BALANCE
    )


class UnbalancedNodes:
    def __init__(self, plane, name):
        self.plane = plane
        self.name = name
        self.hot = f"{name}-0"
        self.cool = f"{name}-1"
        # By requests, the cool node looks much emptier to the scheduler, so moved pods land there.
        self._start("batch", 1, self.cool)
        self._cordon(True)
        self._start("prod", 10, None, **{"koordinator.sh/priority-class": "koord-prod"})
        self._cordon(False)
        self.first = self.uids()

    def _start(self, app, cores, node, **labels):
        selector = {"kubernetes.io/hostname": node} if node else {LABEL: self.name}
        made = manifests.deployment(
            self.name, app, PODS_A_NODE, gated=False, requests={"cpu": str(cores)}, nodeSelector=selector
        )
        made["spec"]["template"]["metadata"]["labels"] |= labels
        self.plane.create(made)
        self.plane.api_server.wait_until(lambda: self.spread(app).total() == PODS_A_NODE)

    def _cordon(self, cordoned):
        self.plane.admin.request("PATCH", f"/api/v1/nodes/{self.cool}", {"spec": {"unschedulable": cordoned}})
        path = f"/api/v1/nodes/{self.cool}"
        self.plane.api_server.wait_until(
            lambda: ("taints" in self.plane.admin.request("GET", path)["spec"]) == cordoned
        )

    def listed(self, kind, query=""):
        return self.plane.admin.request("GET", f"/api/v1/namespaces/{self.name}/{kind}?{query}")["items"]

    def spread(self, app):
        running = self.listed("pods", f"labelSelector=app={app}&fieldSelector=status.phase=Running")
        return Counter(pod["spec"]["nodeName"] for pod in running)

    def uids(self):
        return {pod["metadata"]["uid"] for pod in self.listed("pods")}

    def measured(self):
        return metrics_api(self.plane, lambda pod: CORES_A_POD)


def log_of(rig):
    return rig.installation.processes["actuator"].log.read_text()


async def quiet_rounds(rig):
    readings = rig.recorder.events["node-metric"]

    def of_hot_node():
        return sum(each["data"]["node"] == f"{rig.installation.name}-0" for each in readings)

    enough = of_hot_node() + QUIET_ROUNDS
    await rig.until("many more readings have come", lambda: of_hot_node() >= enough)


async def test_prod_load_is_evened_out_once_there_is_a_metrics_api_and_then_nothing_moves(
    rig_up, control_plane
):
    async with rig_up(layout(SERVICES)) as rig:
        nodes = UnbalancedNodes(control_plane, rig.installation.name)
        await rig.until("the log says why", lambda: "The cluster has no metrics API" in log_of(rig))
        assert (nodes.uids(), rig.recorder.events["node-metric"]) == (nodes.first, [])

        with nodes.measured():
            await rig.until("two have moved", lambda: nodes.spread("prod") == {nodes.hot: 4, nodes.cool: 2})
            settled = nodes.uids()
            await quiet_rounds(rig)

        assert nodes.uids() == settled
        moved = nodes.first - settled
        assert len(moved) == 2
        evictions = [each["data"] for each in rig.recorder.events["eviction"]]
        assert sorted((each["uid"], each["reason"]) for each in evictions) == [
            (uid, "ProdOverloaded") for uid in sorted(moved)
        ]
        told = nodes.listed("events", "fieldSelector=reason=ProdOverloaded")
        assert {each["involvedObject"]["uid"] for each in told} == moved


async def test_a_disruption_budget_keeps_a_node_hot(rig_up, control_plane):
    async with rig_up(layout(SERVICES)) as rig:
        nodes = UnbalancedNodes(control_plane, rig.installation.name)
        control_plane.create(manifests.disruption_budget(nodes.name, "budget", "prod"))

        with nodes.measured():
            await rig.until("the log says why", lambda: "disruption budget" in log_of(rig))
            await quiet_rounds(rig)

        assert f"stays on {nodes.hot}" in log_of(rig)
        assert nodes.uids() == nodes.first


def test_a_dry_run_shows_the_moves_and_makes_none(kafka, control_plane, tmp_path):
    with installed(kafka, control_plane, layout(), tmp_path) as installation:
        nodes = UnbalancedNodes(control_plane, installation.name)
        sublet = sublet_server("run", "--dry-run", *installation.flags, log=tmp_path / "dry-run.log")
        why = f"Node {nodes.hot} is over its high mark for prod pods, and {nodes.cool} has room for this pod."

        with nodes.measured(), sublet:
            sublet.wait_until(lambda: sublet.log.read_text().count(why) >= 2)

        assert f"Would evict pod {nodes.name}/prod-" in sublet.log.read_text()
        assert nodes.uids() == nodes.first
