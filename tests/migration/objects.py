"""KEDA's objects for tests, and what the importer makes of them."""

from sublet.migration.conversion import convert
from sublet.migration.documents import ImportOptions


def manifest(version, kind, name, **rest):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **rest}


def trigger(kind, auth=None, **metadata):
    return {"type": kind, "metadata": metadata} | ({"authenticationRef": {"name": auth}} if auth else {})


def redis(**metadata):
    return trigger("redis", **{"address": "redis:6379", "listName": "jobs"} | metadata)


def kafka(**metadata):
    return trigger("kafka", **{"bootstrapServers": "a:9092", "consumerGroup": "g", "topic": "t"} | metadata)


def cron(start, end, replicas=2, timezone="UTC"):
    return trigger("cron", start=start, end=end, desiredReplicas=str(replicas), timezone=timezone)


def scaled(*triggers, name="work", annotations=None, **spec):
    spec = {"scaleTargetRef": {"name": name}, "triggers": list(triggers)} | spec
    document = manifest("keda.sh/v1alpha1", "ScaledObject", name, spec=spec)
    document["metadata"]["annotations"] = annotations
    return document


def authentication(name="login", spec=None, **keys):
    """Each of `keys` is a parameter, and its key in the Secret `theirs`."""
    references = [{"parameter": each, "name": "theirs", "key": key} for each, key in keys.items()]
    spec = {"secretTargetRef": references} | (spec or {})
    return manifest("keda.sh/v1alpha1", "TriggerAuthentication", name, spec=spec)


def deployment(**container):
    spec = {"template": {"spec": {"containers": [{"name": "worker"} | container]}}}
    return manifest("apps/v1", "Deployment", "work", spec=spec)


def imported(*documents, **options):
    return convert(documents, ImportOptions(**options))


def pool_from(*documents):
    result = imported(*documents)
    assert [str(each) for each in result.left_out] == []
    return result.policy[-1]["spec"]


def said(remarks):
    return "\n".join(map(str, remarks))
