"""Admission control in the simulated API server: a hook for mutating webhooks, and ResourceQuotas."""

from collections.abc import Callable, Iterable

from sublet.controllers.framework.cluster import Failure, Pod
from sublet.controllers.framework.resources import ONE, Resources

FAILED_CREATE = "FailedCreate"
QUOTA_NAME = "quota"

Webhook = Callable[[Pod], Pod | Failure]


def quota_refusal(pod: Pod, hard: Resources, pods: Iterable[Pod]) -> Failure | None:
    """As in Kubernetes, gated and terminating pods count towards a ResourceQuota, and ended ones do not."""
    counted = [each for each in pods if each.namespace == pod.namespace and not each.ended]
    used = {name: sum(_charge(each, name) for each in counted) for name in hard}
    asked = {name: _charge(pod, name) for name in hard}
    exceeded = sorted(name for name in hard if asked[name] and used[name] + asked[name] > hard[name])
    if not exceeded:
        return None

    def listed(amounts: Resources) -> str:
        return ",".join(f"{_quota_key(name)}={_quantity(amounts[name])}" for name in exceeded)

    return Failure(
        FAILED_CREATE,
        f'pods "{pod.name}" is forbidden: exceeded quota: {QUOTA_NAME}, '
        f"requested: {listed(asked)}, used: {listed(used)}, limited: {listed(hard)}",
    )


def _charge(pod: Pod, resource: str) -> int:
    return ONE if resource == "pods" else pod.requests.get(resource, 0)


def _quota_key(resource: str) -> str:
    return resource if resource == "pods" else f"requests.{resource}"


def _quantity(thousandths: int) -> str:
    return f"{thousandths}m" if thousandths % ONE else str(thousandths // ONE)
