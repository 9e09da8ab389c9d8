from collections import Counter

import yaml

from loadtest.stack import manifests
from loadtest.stack.rigs.installation import LABEL, SERVICES, Layout
from tests.departments_story import EXAMPLE, STEPS, TEAMS

GPU = "nvidia.com/gpu"
GRID, *TENANTS_AND_POOLS = yaml.safe_load_all((EXAMPLE / "policy.yaml").read_text())


class Departments(Layout):
    def nodes(self, installation):
        return [{LABEL: installation, "gpu": flavor} for flavor in ("a100", "t4", "t4")]

    def allocatable(self):
        return {**manifests.ALLOCATABLE, GPU: "4"}

    def grids(self, installation):
        yield GRID | {"spec": GRID["spec"] | {"grace": self.grace_s, "nodeSelector": {LABEL: installation}}}

    def tenants_and_pools(self, namespace):
        for each in TENANTS_AND_POOLS:
            yield each | {"metadata": each["metadata"] | {"namespace": namespace}}


async def test_the_morning_gives_the_numbers_of_its_page(rig_up, control_plane):
    options = {"requests": {"cpu": "1", GPU: "1"}}
    layout = Departments(dict.fromkeys(TEAMS, 0), grace_s=2, pod_options=options, processes=[SERVICES])
    async with rig_up(layout) as rig:
        vision, speech, search, ads = rig.applications.values()
        actions = [
            lambda: search.submit(12),
            lambda: speech.submit(3),
            lambda: vision.submit(4),
            lambda: ads.submit(3),
            lambda: vision.finish(vision.running),
        ]
        evictions = 0
        for act, (workers, evicted) in zip(actions, STEPS, strict=True):
            act()
            await rig.until_busy({t: workers.get((t, "a100"), 0) + workers.get((t, "t4"), 0) for t in TEAMS})
            assert bound_pods(control_plane, rig.installation.name) == workers
            assert len(rig.recorder.events["eviction"]) == (evictions := evictions + evicted)
        assert rig.recorder.ended() == rig.recorder.chosen()


def bound_pods(plane, namespace):
    """By team and by the label of their node, as the API server has them."""
    nodes = plane.admin.request("GET", f"/api/v1/nodes?labelSelector={LABEL}={namespace}")["items"]
    flavors = {node["metadata"]["name"]: node["metadata"]["labels"]["gpu"] for node in nodes}
    pods = plane.admin.request("GET", f"/api/v1/namespaces/{namespace}/pods")["items"]
    bound = (pod for pod in pods if pod["spec"].get("nodeName"))
    return Counter((pod["metadata"]["labels"]["app"], flavors[pod["spec"]["nodeName"]]) for pod in bound)
