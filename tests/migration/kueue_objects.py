"""Kueue's objects for tests."""

from tests.migration.objects import manifest


def kueue(kind, name, version="v1beta2", **spec):
    return manifest(f"kueue.x-k8s.io/{version}", kind, name, spec=spec)


def flavor(name="default", **labels):
    return kueue("ResourceFlavor", name, nodeLabels=labels)


def groups(quotas):
    """`quotas` maps `RESOURCE FLAVOR` to a nominal quota, or to all the fields of one."""
    flavors = []
    for key, quota in quotas.items():
        resource, name = key.split()
        fields = quota if isinstance(quota, dict) else {"nominalQuota": quota}
        flavors.append({"name": name, "resources": [{"name": resource, **fields}]})
    return [{"coveredResources": ["cpu"], "flavors": flavors}]


def queue(name, quotas=None, **spec):
    by_name = {"matchLabels": {"kubernetes.io/metadata.name": name}}
    usual = {"namespaceSelector": by_name, "preemption": {"reclaimWithinCohort": "Any"}}
    return kueue("ClusterQueue", name, **usual | spec, resourceGroups=groups(quotas or {"cpu default": 10}))
