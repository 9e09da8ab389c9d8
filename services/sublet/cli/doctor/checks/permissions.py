"""Lists what each of Sublet's services must be allowed to do, and reports what it or the doctor may not."""

from collections import defaultdict
from collections.abc import Iterator
from http import HTTPStatus

from sublet.adapters.cluster.kubernetes.http.paths import POLICY_KINDS
from sublet.adapters.cluster.kubernetes.names import PLACEHOLDER_CLASS
from sublet.api.policy import Policy, Pool
from sublet.api.policy.sources import SourceSpec
from sublet.cli.doctor.findings import Finding, sentence
from sublet.cli.doctor.snapshot import ClusterSnapshot, Component, RbacRule, sources_of

Rules = dict[str, str]
"""By resource, the verbs with spaces between them. A test compares these tables with the chart's roles."""

_OWN_RESOURCES = [f"{kind.lower()}s.sublet.dev" for kind in POLICY_KINDS]
_WATCHED = (
    *("nodes", "pods", "podtemplates", "deployments.apps", "replicasets.apps"),
    *("persistentvolumeclaims", "persistentvolumes", "events", "poddisruptionbudgets.policy"),
)
_CLUSTER_WIDE: dict[str, Rules] = {
    "observer": dict.fromkeys((*_WATCHED, *_OWN_RESOURCES), "list watch")
    | {"nodes.metrics.k8s.io": "list", "pods.metrics.k8s.io": "list"},
    "gateway": {"tokenreviews.authentication.k8s.io": "create"},
    "actuator": {f"{resource}/status": "patch" for resource in _OWN_RESOURCES}
    | {"nodes": "get list patch", "events": "create"},
    "webhook": {"namespaces": "list watch"},
    "failsafe": {"deployments.apps": "list", "namespaces": "list"}
    | {f"{kind}.sublet.dev": "list" for kind in ("grids", "tenants", "pools")}
    | {f"{kind}.sublet.dev/status": "patch" for kind in ("grids", "tenants", "pools")},
}
_IN_POOL_NAMESPACES: dict[str, Rules] = {
    "actuator": {
        "pods": "get list patch delete",
        "pods/eviction": "create",
        "podtemplates": "get",
        "deployments.apps": "get patch",
        "deployments.apps/scale": "get patch",
        "replicasets.apps": "get list patch",
        "jobs.batch": "get create delete",
    },
    "failsafe": {
        "pods": "list patch",
        "deployments.apps": "get patch",
        "replicasets.apps": "get list patch",
        "namespaces": "patch",
    },
    "webhook": {"deployments.apps": "get", "jobs.batch": "get"},
}
_IN_OWN_NAMESPACE: dict[str, Rules] = {
    "actuator": {"deployments.apps": "create update delete", "pods/eviction": "create"},
    "failsafe": {"leases.coordination.k8s.io": "list create update patch delete"},
    "webhook": {"leases.coordination.k8s.io": "list watch"},
}
_MOVE_ANY_POD = RbacRule("create", "pods/eviction")
REVIEWING = "review Sublet's permissions"


def needed_by(component: Component, policy: Policy) -> Iterator[RbacRule]:
    services = {"observer"} if component.is_dry_run else component.services
    for service in sorted(services):
        yield from _each(_CLUSTER_WIDE.get(service, {}))
        yield from _each(_IN_OWN_NAMESPACE.get(service, {}), component.namespace)
        for namespace in sorted({pool.metadata.namespace for pool in policy.pools}):
            yield from _each(_IN_POOL_NAMESPACES.get(service, {}), namespace)
    for config_map in (component.setting("SUBLET_CA_CONFIG_MAP") or "").split():
        namespace, _, name = config_map.partition("/")
        yield RbacRule("patch", "configmaps", namespace, name)
    if "observer" in services:
        yield from sorted(secrets_needed(policy))
    if "actuator" in services:
        yield RbacRule("get", "priorityclasses.scheduling.k8s.io", name=PLACEHOLDER_CLASS)
        if policy.has_balance:
            yield _MOVE_ANY_POD


def secret_rule(pool: Pool, spec: SourceSpec) -> RbacRule | None:
    if spec.secret_ref is None:
        return None
    return RbacRule("get", "secrets", pool.metadata.namespace, spec.secret_ref.name)


def secrets_needed(policy: Policy) -> set[RbacRule]:
    """The chart grants none of these. Each namespace does so itself."""
    return {rule for pool, _, spec in sources_of(policy) if (rule := secret_rule(pool, spec))}


def check_permissions(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    with_pools = {pool.metadata.namespace for pool in snapshot.policy.pools}
    for (own_namespace, account), denied in sorted(snapshot.denied.items()):
        subject = f"ServiceAccount {own_namespace}/{account}"
        if _MOVE_ANY_POD in denied:
            message = "A Grid has `balance`, but this account may not evict pods in every namespace."
            fix = "Set the chart's rbac.moveAnyPod, or list the others in balance.excludedNamespaces."
            yield Finding("warning", "CannotMovePods", subject, message, fix)
        secrets = {each for each in denied if each.resource == "secrets"}
        for namespace in sorted({each.namespace for each in secrets}):
            names = sorted(each.name for each in secrets if each.namespace == namespace)
            yield _secrets_not_granted(own_namespace, account, namespace, names)
        verbs: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for each in sorted(denied - secrets - {_MOVE_ANY_POD}):
            verbs[each.namespace][each.resource].append(each.verb)
        for namespace, by_resource in verbs.items():
            what = "; ".join(f"{', '.join(each)} {resource}" for resource, each in by_resource.items())
            where = f"In the namespace {namespace}" if namespace else "Across the cluster"
            fix = "Run `helm upgrade` with rbac.create=true, or add these rules to the roles that you keep."
            if namespace in with_pools:
                fix = f"Add {namespace} to the chart's rbac.workerNamespaces, or grant these in a Role there."
            yield Finding("error", "PermissionMissing", subject, f"{where}, it may not: {what}.", fix)


def _secrets_not_granted(own_namespace: str, account: str, namespace: str, names: list[str]) -> Finding:
    message = f"In the namespace {namespace}, it may not get the Secrets of sources: {', '.join(names)}."
    create = f"kubectl -n {namespace} create"
    role = f"{create} role sublet-sources --verb=get --resource=secrets --resource-name={','.join(names)}"
    binding = f"{create} rolebinding sublet-sources --role=sublet-sources"
    fix = (
        f"As an admin there, run `{role}` and `{binding} --serviceaccount={own_namespace}:{account}`. "
        "If they exist, add these names and this account to them."
    )
    return Finding("error", "SecretNotGranted", f"ServiceAccount {own_namespace}/{account}", message, fix)


def check_refusals(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    """One finding for each status code. An unreadable policy is an error, since little was checked then."""
    refused = snapshot.refused
    for code in sorted({error.code for error in refused.values()}):
        actions = sorted(action for action, error in refused.items() if error.code == code)
        message = f"The doctor could not {'; '.join(actions)}. {sentence(refused[actions[0]])}"
        fix = "Run it as a user who may, such as a cluster administrator."
        if code != HTTPStatus.FORBIDDEN:
            fix = "Run it again once the API server answers those requests."
        yield Finding("skipped" if snapshot.has_policy else "error", "Refused", "Kubernetes", message, fix)


def _each(rules: Rules, namespace: str = "") -> Iterator[RbacRule]:
    for resource, verbs in rules.items():
        yield from (RbacRule(verb, resource, namespace) for verb in verbs.split())
