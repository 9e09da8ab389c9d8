"""The Pool's validators once more, as CEL rules, so that `kubectl apply` refuses what Sublet would.

A rule refuses nothing that the model accepts. What no rule can say, such as another spelling of an address,
Sublet reports in the Pool's `Accepted` condition.
"""

from schemas.generate.rules import add_rules
from schemas.generate.structural import structural
from schemas.generate.traversal import Schema
from sublet.api.policy import PoolSpec, addresses
from sublet.api.policy.addresses import HTTP_URL, MANAGEMENT_URL, POSTGRES_URL, REDIS_URL
from sublet.api.policy.pool import NEEDS_ONE_SOURCE

_URLS = {
    "redis": ("url", REDIS_URL),
    "rabbitmq": ("url", MANAGEMENT_URL),
    "sqs": ("queueUrl", HTTP_URL),
    "postgres": ("url", POSTGRES_URL),
    "prometheus": ("url", HTTP_URL),
}
_KINDS = ("kafka", *_URLS)
_LINK_LOCAL = r"(169\.254\.[0-9]+\.[0-9]+|\[[fF][eE][89abAB][0-9a-fA-F]:[^\]]*\])"
_UNDER_100_MS = r"^(-.*|0*(\.(0[0-9]*)?)?s?|0*[0-9]{0,2}(\.[0-9]*)?ms)$"
_FOR_JOBS = "templateRef makes a Job for each task, so"
_FOR_PODS = "each pod of a selector is one task, so"
_UNSET_WITH_A_SELECTOR = {
    "sources": "!has(self.sources) || size(self.sources) == 0",
    "minReplicas": "!has(self.minReplicas) || self.minReplicas == 0",
    "tasksPerWorker": "!has(self.tasksPerWorker)",
    "kinds": "!has(self.kinds) || size(self.kinds) == 0",
    "drainsOnSigterm": "!has(self.drainsOnSigterm) || !self.drainsOnSigterm",
    "concurrency": "!has(self.worker) || !has(self.worker.concurrency) || self.worker.concurrency == 1",
    "a window's minReplicas": (
        "!has(self.schedule) || self.schedule.all(w, !has(w.minReplicas) || w.minReplicas == 0)"
    ),
}


def pool_schema() -> Schema:
    pool = structural(PoolSpec)
    add_rules(
        pool,
        {
            NEEDS_ONE_SOURCE: (
                "[has(self.targetRef), has(self.templateRef), has(self.selector)].exists_one(given, given)"
            ),
            **{
                f"{_FOR_PODS} {name} does not apply": f"!has(self.selector) || {rule}"
                for name, rule in _UNSET_WITH_A_SELECTOR.items()
            },
            **_within_maximum("minReplicas"),
            f"{_FOR_JOBS} minReplicas and concurrency do not apply": (
                "!has(self.templateRef) || ((!has(self.minReplicas) || self.minReplicas == 0)"
                " && (!has(self.worker) || !has(self.worker.concurrency) || self.worker.concurrency == 1))"
            ),
            f"{_FOR_JOBS} sources and tasksPerWorker do not apply": (
                "!has(self.templateRef)"
                " || ((!has(self.sources) || size(self.sources) == 0) && !has(self.tasksPerWorker))"
            ),
            f"{_FOR_JOBS} a window's minReplicas does not apply": (
                "!has(self.templateRef) || !has(self.schedule)"
                " || self.schedule.all(w, !has(w.minReplicas) || w.minReplicas == 0)"
            ),
            **_within_maximum("fallbackReplicas"),
            "fallbackReplicas is for a source that cannot be read, and there are no sources": (
                "!has(self.fallbackReplicas) || (has(self.sources) && size(self.sources) > 0)"
            ),
        },
    )
    sets_a_bound = {
        "needs minReplicas, maxReplicas or both": "has(self.minReplicas) || has(self.maxReplicas)"
    }
    add_rules(pool["properties"]["schedule"]["items"], sets_a_bound | _within_maximum("minReplicas"))
    add_rules(
        pool["properties"]["selector"]["properties"]["matchExpressions"]["items"],
        {
            "In and NotIn need values, and Exists and DoesNotExist take none": (
                "(has(self.values) && size(self.values) > 0) == (self.operator in ['In', 'NotIn'])"
            )
        },
    )
    sources = pool["properties"]["sources"]
    add_rules(sources, {f"names the same {kind} queue twice": _each_queue_once(kind) for kind in _KINDS})
    _check_source(sources["items"])
    return pool


def _check_source(source: Schema) -> None:
    blocks = source["properties"]
    is_one = f"[{', '.join(f'has(self.{kind})' for kind in _KINDS)}].exists_one(given, given)"
    add_rules(source, {f"needs exactly one of {', '.join(_KINDS[:-1])} and {_KINDS[-1]}": is_one})
    for kind, (name, url) in _URLS.items():
        add_rules(
            blocks[kind]["properties"][name],
            {
                url.wrong_scheme: " || ".join(f"self.startsWith('{prefix}')" for prefix in url.prefixes),
                addresses.HAS_PASSWORD: _never(addresses.PASSWORD_IN_URL),
                addresses.IS_LINK_LOCAL: _never(f"^[a-z]+://([^/?#]*[@,])?{_LINK_LOCAL}([:/?#,]|$)"),
            },
        )
        if name not in blocks[kind].get("required", ()):
            message = f"needs {kind}.url, or a secretRef whose Secret has the key url"
            add_rules(source, {message: f"!has(self.{kind}) || has(self.{kind}.url) || has(self.secretRef)"})
    add_rules(
        blocks["kafka"]["properties"]["servers"],
        {
            addresses.NOT_SERVERS: r"self.matches(r'^[^,/@]+:[0-9]+\s*(,[^,/@]+:[0-9]+\s*)*$')",
            addresses.IS_LINK_LOCAL: _never(f"(^|,) *{_LINK_LOCAL}:"),
        },
    )
    add_rules(
        blocks["redis"],
        {
            "needs either list or stream, and not both": "has(self.list) != has(self.stream)",
            "group is for a stream, and a list has none": "!has(self.group) || has(self.stream)",
        },
    )
    for kind in _KINDS:
        _refuse_misplaced(
            blocks[kind], "secretRef", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        )
        _refuse_misplaced(blocks[kind], "interval", {"x-kubernetes-int-or-string": True})
    # CEL cannot see a field that is a number or a string. A keyword ignores values of other types than its
    # own, and Kubernetes rounds a bound down before it compares a whole number with it.
    bounds = ({"maximum": 0}, {"maximum": 0.1, "exclusiveMaximum": True})
    blocks["interval"]["not"] = {"anyOf": [bound | {"pattern": _UNDER_100_MS} for bound in bounds]}


def _refuse_misplaced(block: Schema, name: str, schema: Schema) -> None:
    """The field is declared only to be refused. Helm would otherwise drop it, and the credentials with it."""
    message = f"{name} belongs beside this block, and not inside it"
    block["properties"][name] = schema | {"description": f"Not allowed: {message}."}
    add_rules(block, {message: f"!has(self.{name})"})


def _each_queue_once(kind: str) -> str:
    same_secret = "has(a.secretRef) ? has(b.secretRef) && a.secretRef == b.secretRef : !has(b.secretRef)"
    same = f"has(b.{kind}) && a.{kind} == b.{kind} && ({same_secret})"
    return f"self.all(a, !has(a.{kind}) || self.exists_one(b, {same}))"


def _within_maximum(name: str) -> dict[str, str]:
    rule = f"!has(self.{name}) || !has(self.maxReplicas) || self.{name} <= self.maxReplicas"
    return {f"{name} is above maxReplicas": rule}


def _never(pattern: str) -> str:
    return f"!self.matches(r'{pattern}')"
