import json
from pathlib import Path

from loadtest.stack.documents import document


def validate(sublet, *namespaces, **spec):
    pools = [document("Pool", each, each, tenant="a", targetRef={"name": "work"}) for each in namespaces]
    objects = [document("Grid", "main"), document("Tenant", "a", **spec), *pools]
    Path("own.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    return sublet("validate own.yaml").stderr


def test_cores_that_override_another_reservation_are_named(sublet):
    warning = validate(sublet, reserved={"cpu": 5}, cores=3)
    assert "Tenant a: spec.cores (3), which kubectl scale sets, overrides spec.reserved.cpu (5)." in warning
    assert validate(sublet, reserved={"cpu": 3}, cores=3) == validate(sublet, cores=3) == ""


def test_pools_that_a_cluster_would_refuse_if_they_came_later_are_named(sublet):
    assert "set spec.namespaces to [one, two]" in validate(sublet, "one", "two")
    assert validate(sublet, "one") == validate(sublet, "one", "two", namespaces=["one", "two"]) == ""


def test_a_misspelt_extended_resource_is_named(sublet):
    def warning(resource):
        grid = document("Grid", "main", capacity={"nvidia.com/gpu": 4})
        objects = [grid, document("Tenant", "a", reserved={resource: 1})]
        Path("own.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
        return sublet("validate own.yaml").stderr

    assert 'name nvidia.com/gpus. Did you mean "nvidia.com/gpu"?' in warning("nvidia.com/gpus")
    assert warning("nvidia.com/gpu") == warning("amd.com/gpu") == ""


def test_a_selector_whose_pods_all_go_to_an_earlier_pool_is_named(sublet):
    labels = {"all-ml": {"team": "ml"}, "training": {"team": "ml", "stage": "train"}}
    pools = [
        document("Pool", name, "x", tenant="a", selector={"matchLabels": it}) for name, it in labels.items()
    ]
    objects = [document("Grid", "main"), document("Tenant", "a"), *pools]
    Path("own.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    assert "Pool x/training: Pool all-ml comes first by name" in sublet("validate own.yaml").stderr
