"""A policy with a department and two flavors of GPU, for the tests of what reports show."""

import json

from sublet.api.policy import API_VERSION, Policy

GPU = "nvidia.com/gpu"
A100 = f"{GPU}@a100"
T4 = f"{GPU}@t4"
FLAVORS = [{"name": name, "nodeSelector": {"gpu": name}} for name in ("a100", "t4")]
SIZES = {"plain": {"cpu": 1}, "gpu": {"cpu": 1, GPU: 1}}


def objects(grid=None, **tenants):
    """The department lab has the teams speech and vision, and ads stands alone. Each team has two pools."""
    grid = {"capacity": {"cpu": 16, A100: 2, T4: 4}, "flavors": FLAVORS} if grid is None else grid
    tenants = tenants or {
        "vision": {"parent": "lab", "reserved": {"cpu": 4, A100: 2}},
        "ads": {"reserved": {"cpu": 6, T4: 2}},
        "lab": {"reserved": {"cpu": 10, A100: 2, T4: 2}},
        "speech": {"parent": "lab", "reserved": {"cpu": 2, T4: 1}},
    }
    departments = {spec.get("parent") for spec in tenants.values()}

    def one(kind, spec, **metadata):
        return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}

    def pool(team, name):
        spec = {"tenant": team, "targetRef": {"name": name}, "worker": {"requests": SIZES[name]}}
        return one("Pool", spec, name=name, namespace=team)

    return {
        "grids": [one("Grid", grid, name="main")],
        "tenants": [one("Tenant", spec, name=name) for name, spec in tenants.items()],
        "pools": [pool(team, name) for team in tenants if team not in departments for name in SIZES],
    }


def policy(grid=None, **tenants):
    return Policy.model_validate(objects(grid, **tenants))


def policy_text(grid=None, **tenants):
    return "\n---\n".join(json.dumps(each) for kind in objects(grid, **tenants).values() for each in kind)
