"""Authorizes requests to the ledger. A gateway has already authenticated the caller.

A service account does not identify a tenant, since several tenants' workers can share one, such as a
namespace's `default`. So a pool's pod is identified by its name and UID. Any other caller is identified by
its service account, which counts only if no other tenant's pool runs as that account.
"""

from sublet.api.gateway import Refusal
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Identity
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.observer import WorkerPod


def check_submitter(caller: Identity | None, tenant: str, cache: Cache) -> Refusal | None:
    """A tenant's own workers and its `submitters` may act for it. Another tenant's workers never may."""
    known = cache.policy.tenant_named.get(tenant)
    if known is None:
        return Refusal(reason="UnknownTenant", message=f"There is no Tenant named {tenant}.")
    if message := cache.policy.why_no_tasks(tenant):
        return Refusal(reason="UnknownTenant", message=message)
    if caller is None or _is_pod_of(caller, tenant, cache):
        return None
    neighbours = {pool.spec.tenant for pool in cache.policy.pools_in.get(caller.namespace, ())}
    if any(_is_pod_of(caller, other, cache) for other in neighbours):
        message = f"Pod {caller.pod} is another tenant's worker, so it may not act for Tenant {tenant}."
        return Refusal(reason="Forbidden", message=message)
    account, users = _account_of(caller), _tenants_running_as(caller, cache)
    is_listed, is_shared = account in known.spec.submitters, bool(users - {tenant})
    if not is_shared and (is_listed or (tenant in users and caller.pod is None)):
        return None
    if tenant in users and caller.pod is not None:
        # It may be a worker that the observer has yet to report, so its client should ask again.
        message = (
            f"Pod {caller.pod} is in no Pool of Tenant {tenant}, or not yet. A pod that is not a worker "
            "needs a service account listed under spec.submitters, which no other tenant's workers use."
        )
        return Refusal(reason="UnknownPod", message=message)
    if is_listed or tenant in users:
        return _shared_account(account, tenant)
    message = f"Service account {account} may not act for Tenant {tenant}: list it under spec.submitters."
    return Refusal(reason="Forbidden", message=message)


def check_worker(caller: Identity | None, worker: str, cache: Cache) -> Refusal | None:
    """A token that is bound to a pod is valid for that pod alone."""
    name, worker_pod = name_of(worker), cache.worker_pods.get(worker)
    if caller is not None and caller.pod not in (None, name):
        return Refusal(reason="Forbidden", message=f"The token is pod {caller.pod}'s, and not {name}'s.")
    if worker_pod is None or not worker_pod.is_worker:
        message = f"Pod {name} is not a worker of that tenant, or not yet."
        return Refusal(reason="UnknownWorker", message=message)
    if caller is None:
        return None
    if not is_token_of(caller, worker_pod):
        message = f"This token of {_account_of(caller)} is not worker {name}'s."
        return Refusal(reason="Forbidden", message=message)
    if caller.pod is None and _tenants_running_as(caller, cache) - {tenant := tenant_of(worker_pod.pool)}:
        return _shared_account(_account_of(caller), tenant)
    return None


def is_token_of(caller: Identity, worker_pod: WorkerPod) -> bool:
    pod = worker_pod.pod
    same_account = (caller.namespace, caller.service_account) == (pod.namespace, pod.service_account)
    return same_account and caller.pod_uid in (None, pod.uid)


def _is_pod_of(caller: Identity, tenant: str, cache: Cache) -> bool:
    worker_pod = cache.worker_pods.get(key_of(tenant, caller.pod)) if caller.pod else None
    return worker_pod is not None and is_token_of(caller, worker_pod)


def _tenants_running_as(caller: Identity, cache: Cache) -> set[str]:
    return {
        pool.spec.tenant
        for pool in cache.policy.pools_in.get(caller.namespace, ())
        if (target := cache.targets.get(pool.key)) and target.service_account == caller.service_account
    }


def _account_of(caller: Identity) -> str:
    return key_of(caller.namespace, caller.service_account)


def _shared_account(account: str, tenant: str) -> Refusal:
    message = (
        f"Another tenant's workers run as service account {account}, so it may not act for Tenant {tenant}. "
        "Use a worker's own token, or list a separate service account under spec.submitters."
    )
    return Refusal(reason="Forbidden", message=message)
