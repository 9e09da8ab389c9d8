"""Turns each kind of KEDA trigger into a source. The names and defaults are those of KEDA's scalers."""

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

from sublet.migration.keda.secrets import Stored
from sublet.migration.keda.settings import TriggerSettings
from sublet.migration.manifest import Fields

_KEEP_KEDA = "Keep KEDA for this, or use a prometheus trigger that gives the same number."
_TIMEOUT = (
    "Sublet has its own time limit for a reading. If DemandKnown says TimedOut, mend the server's delay."
)
_KAFKA_MECHANISMS = ("plaintext", "scram_sha256", "scram_sha512", "oauthbearer")
_KAFKA_SWITCHES = {
    "allowIdleConsumers": "Sublet runs no more workers than there are partitions. Add partitions for more.",
    "excludePersistentLag": "Sublet counts lag that does not move. Skip a record that cannot be handled.",
    "scaleToZeroOnInvalidOffset": "A group with no commit wakes on its first record. There is nothing to do.",
    "ensureEvenDistributionOfPartitions": (
        "Sublet does not round to a divisor of the partitions. Make maxReplicas one, for an even peak."
    ),
}


class ImportedSource(NamedTuple):
    spec: dict[str, Any]
    target: int
    """How many tasks justify one worker."""


def _target(metadata: Fields, name: str, default: float | None, activation: str) -> int:
    if metadata.number(activation, 0):
        advice = "Sublet starts a worker for the first task. Expect the pool to leave zero sooner."
        metadata.remark(activation, advice)
    target = metadata.number(name, default)
    if target < 1:
        advice = (
            "Sublet needs a target of at least 1. Multiply both it and what is measured, and import again."
        )
        raise metadata.refusal(name, advice)
    if target % 1:
        metadata.remark(name, "This is rounded down, so the pool may be larger. Check tasksPerWorker.")
    return int(target)


def _split(metadata: Fields, name: str, url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        parts = urlsplit("")
    # A slash in a password ends the host early, and would bring the rest of the password into the path.
    if not parts.hostname or "@" in parts.path + parts.query + parts.fragment:
        raise metadata.refusal(name, "This should be a whole URL, with a scheme and a host.")
    return parts


def _public_url(settings: TriggerSettings, name: str) -> SplitResult:
    parts = _split(settings.metadata, name, settings.plain(name))
    if "@" in parts.netloc or parts.query:
        advice = "A Pool's URL holds no login or query. Move credentials to a TriggerAuthentication."
        raise settings.metadata.refusal(name, advice)
    return parts


def _commas(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]


def _kafka(settings: TriggerSettings) -> ImportedSource:
    metadata = settings.metadata
    if not settings.find("topic"):
        raise metadata.refusal("topic", "Sublet needs the group's topics. Name them here, and import again.")
    queue: dict[str, Any] = {
        "servers": ",".join(_commas(settings.plain("bootstrapServers"))),
        "group": settings.plain("consumerGroup"),
        "topics": _commas(settings.plain("topic")),
    }
    _kafka_login(settings)
    if not metadata.flag("limitToPartitionsWithLag"):
        advice = "Sublet adds workers only for the partitions that lag. Set minReplicas if you want more."
        metadata.remark("limitToPartitionsWithLag", advice)
    for name, advice in _KAFKA_SWITCHES.items():
        if metadata.flag(name):
            metadata.remark(name, advice)
    advice = "Sublet counts all partitions of the topics. Lower maxReplicas if that gives too many workers."
    metadata.remark_if_set("partitionLimitation", advice)
    if metadata.text("offsetResetPolicy", "earliest") != "earliest":
        advice = (
            "Until the group first commits, Sublet counts all records. Commit its offsets before the move."
        )
        metadata.remark("offsetResetPolicy", advice)
    metadata.remark_if_set("version", "Sublet asks the brokers for their version. There is nothing to do.")
    return ImportedSource({"kafka": queue}, _target(metadata, "lagThreshold", 10, "activationLagThreshold"))


def _kafka_login(settings: TriggerSettings) -> None:
    """Sublet takes these two switches from the Secret, in KEDA's own words."""
    if tls := settings.choice("tls", ("enable",), off="disable"):
        settings.secret_keys["tls"] = [tls]
        settings.certificates()
    if mechanism := settings.choice("sasl", _KAFKA_MECHANISMS, off="none"):
        settings.secret_keys["sasl"] = [mechanism]
        for key in ("username", "password", "oauthTokenEndpointUri", "scopes"):
            settings.credential(key)
    settings.choice("saslTokenProvider", ("bearer",), off="")
    for name in ("keytab", "kerberosConfig", "oauthExtensions"):
        settings.refuse(name, "Sublet has neither Kerberos nor OAuth extensions. Use another login, or KEDA.")


def _redis_server(settings: TriggerSettings) -> dict[str, str]:
    tls = settings.choice("tls", ("enable",), off="disable")
    scheme: str | Stored = "rediss" if settings.metadata.flag("enableTLS") or tls else "redis"
    if isinstance(tls, Stored):
        scheme = tls.edited("s/^enable$/rediss/p; s/^disable$/redis/p")
    address = settings.find("address", "addresses")
    host, port = settings.find("host", "hosts"), settings.find("port", "ports")
    server: list[str | Stored]
    if address:
        server = [address]
    elif host and port:
        server = [host, ":", port]
    else:
        raise settings.metadata.missing("port" if host else "address")
    settings.credential("username")
    settings.credential("password")
    settings.certificates()
    return settings.url(scheme, "://", *server, f"/{settings.metadata.count('databaseIndex', 0)}")


def _redis_list(settings: TriggerSettings) -> ImportedSource:
    metadata = settings.metadata
    queue = _redis_server(settings) | {"list": metadata.required("listName")}
    return ImportedSource({"redis": queue}, _target(metadata, "listLength", 5, "activationListLength"))


def _redis_stream(settings: TriggerSettings) -> ImportedSource:
    metadata = settings.metadata
    queue = _redis_server(settings) | {"stream": metadata.required("stream")}
    # KEDA uses only one of these, and ignores the others.
    metadata.skip("streamLength", "pendingEntriesCount", "lagCount")
    if not metadata.has("consumerGroup"):
        return ImportedSource({"redis": queue}, _target(metadata, "streamLength", 5, "activationLagCount"))
    measure = "lagCount" if metadata.number("lagCount", 0) else "pendingEntriesCount"
    advice = "Sublet counts both unread and pending entries, so the pool may be larger. Check tasksPerWorker."
    metadata.remark(measure, advice)
    target = _target(metadata, measure, 5, "activationLagCount")
    return ImportedSource({"redis": queue | {"group": metadata.text("consumerGroup")}}, target)


def _rabbitmq(settings: TriggerSettings) -> ImportedSource:
    metadata = settings.metadata
    if metadata.text("mode", "QueueLength") != "QueueLength":
        raise metadata.refusal("mode", f"Sublet reads a queue's length, and no rate. {_KEEP_KEDA}")
    if metadata.flag("useRegex"):
        advice = "Sublet reads queues by name. Write a trigger for each queue, and import again."
        raise metadata.refusal("useRegex", advice)
    # The first two matter only with useRegex, and the host's scheme tells the protocol.
    metadata.skip("operation", "pageSize")
    settings.find("protocol")
    if metadata.flag("excludeUnacknowledged"):
        advice = "Sublet counts unacknowledged messages too, so the pool may be larger. Check tasksPerWorker."
        metadata.remark("excludeUnacknowledged", advice)
    metadata.remark_if_set("timeout", _TIMEOUT)
    queue = _rabbitmq_server(settings) | {"queue": settings.plain("queueName")}
    settings.credential("username")
    settings.credential("password")
    settings.certificates()
    # The scheme of the management API decides whether Sublet uses TLS.
    settings.find("tls")
    name, default = ("value", None) if metadata.has("value") else ("queueLength", 20)
    return ImportedSource({"rabbitmq": queue}, _target(metadata, name, default, "activationValue"))


def _rabbitmq_server(settings: TriggerSettings) -> dict[str, str]:
    metadata, host = settings.metadata, settings.required("host")
    vhost = settings.plain("vhostName") if settings.find("vhostName") else None
    parts = None if host.text is None else _split(metadata, "host", host.text)
    if parts is None or parts.scheme.startswith("amqp"):
        advice = (
            "Sublet reads the management API, not AMQP, and counts unacknowledged messages too. For an AMQP "
            "host it tries port 15672, or 15671 with TLS. Enable the plugin, and tag the user as monitoring."
        )
        metadata.remark("host", advice)
    if parts is not None:
        prefix, _, last = parts.path.rpartition("/")
        vhost = vhost or unquote(last) or "/"
    if parts is None or "@" in parts.netloc:
        # The path of a Secret's URL names the virtual host, unless the Pool names one other than the default.
        path, kept = ("(/[^/?]*)?", "") if vhost == "/" else ("(/[^?]*)?", r"\5")
        server = r"(([^/]*@)?(\[[^]]*\]|[^/:@]+))(:[0-9]+)?"
        rules = (
            rf"s#^http://{server}{path}$#http://\1\4{kept}#p",
            rf"s#^https://{server}{path}$#https://\1\4{kept}#p",
            rf"s#^amqp://{server}{path}([?].*)?$#http://\1:15672{kept}#p",
            rf"s#^amqps://{server}{path}([?].*)?$#https://\1:15671{kept}#p",
        )
        url = settings.url(host.edited("; ".join(rules)))
    elif parts.scheme.startswith("amqp"):
        name = parts.netloc.removesuffix(f":{parts.port}")
        url = {"url": f"https://{name}:15671" if parts.scheme == "amqps" else f"http://{name}:15672"}
    else:
        url = {"url": f"{parts.scheme}://{parts.netloc}{prefix.rstrip('/')}"}
    return url | ({"vhost": vhost} if vhost and vhost != "/" else {})


def _sqs(settings: TriggerSettings) -> ImportedSource:
    metadata = settings.metadata
    url = _public_url(settings, "queueURL")
    if metadata.has("awsEndpoint"):
        url = _public_url(settings, "awsEndpoint")._replace(path=url.path)
    if metadata.flag("scaleOnDelayed"):
        advice = "Sublet counts a delayed message only once it is due. Remove this, and import again."
        raise metadata.refusal("scaleOnDelayed", advice)
    if not metadata.flag("scaleOnInFlight", True):
        advice = "Sublet counts messages in flight too, so the pool may be larger. Check tasksPerWorker."
        metadata.remark("scaleOnInFlight", advice)
    settings.credential("accessKeyId", "awsAccessKeyID", "awsAccessKeyId")
    settings.credential("secretAccessKey", "awsSecretAccessKey")
    settings.credential("sessionToken", "awsSessionToken")
    has_role = bool(settings.find("awsRoleArn"))
    if (
        metadata.text("identityOwner") == "operator"
        or has_role
        or settings.identity
        or not settings.secret_keys
    ):
        advice = (
            "Sublet takes on neither KEDA's pod identity nor the workload's role. Allow Sublet's own role "
            "sqs:GetQueueAttributes and set the Grid's sourcesUseOwnIdentity, or give the source a Secret "
            "with accessKeyId and secretAccessKey. Until it can read the queue, the pool keeps its size."
        )
        metadata.remark(None, advice)
        settings.identity = None
    if url.path.endswith(".fifo"):
        advice = "A FIFO queue's pool grows in steps, as its workers get messages. Set minReplicas for more."
        metadata.remark("queueURL", advice)
    queue = {"queueUrl": url.geturl(), "region": settings.plain("awsRegion")}
    return ImportedSource({"sqs": queue}, _target(metadata, "queueLength", 5, "activationQueueLength"))


def _postgres(settings: TriggerSettings) -> ImportedSource:
    metadata = settings.metadata
    url: dict[str, str] = {}
    if connection := settings.find("connection"):
        settings.secret_keys["url"] = [connection]
        advice = "Sublet takes few options in it, and no file names. Try the source with sublet doctor."
        metadata.remark("connection", advice)
    else:
        host, port, database = (settings.required(name) for name in ("host", "port", "dbName"))
        mode = settings.find("sslmode")
        path = database if database.text is None else quote(database.text, safe="")
        query = ("?sslmode=", mode) if mode else ()
        url = settings.url("postgresql://", host, ":", port, "/", path, *query)
        settings.credential("username", "userName")
        settings.credential("password")
    settings.certificates()
    advice = "Sublet runs this read-only, and by default far more often. If it is costly, set an interval."
    metadata.remark("query", advice)
    target = _target(metadata, "targetQueryValue", None, "activationTargetQueryValue")
    return ImportedSource({"postgres": url | {"query": metadata.required("query")}}, target)


def _prometheus(settings: TriggerSettings) -> ImportedSource:
    metadata = settings.metadata
    # Without these, the same query could succeed with the figures of another tenant.
    for name in ("queryParameters", "namespace"):
        advice = "Sublet sends no extra parameter. Use the address of a proxy that adds it."
        settings.refuse(name, advice)
    modes = _commas(settings.plain("authModes")) if settings.find("authModes") else []
    if set(modes) - {"basic", "bearer", "tls"}:
        advice = "Sublet can do only basic, bearer and tls. Use one, or the address of a proxy that logs in."
        raise metadata.refusal("authModes", advice)
    if "basic" in modes:
        settings.credential("username")
        settings.credential("password")
    if "bearer" in modes:
        settings.credential("token", "bearerToken", "token")
    settings.certificates()
    if metadata.flag("ignoreNullValues", True):
        advice = (
            "KEDA takes an empty result for 0, while Sublet keeps the pool's size. "
            'If the series vanishes when there is no work, add "or vector(0)" to the query.'
        )
        metadata.remark("ignoreNullValues", advice)
    metadata.remark_if_set("timeout", _TIMEOUT)
    queue = {"url": _public_url(settings, "serverAddress").geturl(), "waiting": metadata.required("query")}
    if organization := _organization(metadata):
        queue["orgId"] = organization
    return ImportedSource({"prometheus": queue}, _target(metadata, "threshold", None, "activationThreshold"))


def _organization(metadata: Fields) -> str:
    organization = metadata.text("cortexOrgID")
    for header in _commas(metadata.text("customHeaders")):
        name, _, organization = (part.strip() for part in header.partition("="))
        if name.lower() not in ("x-scope-orgid", "thanos-tenant"):
            advice = "Sublet sends only the tenant's header. Use the address of a proxy that adds the others."
            raise metadata.refusal("customHeaders", advice)
    return organization


CONVERTERS: dict[str, Callable[[TriggerSettings], ImportedSource]] = {
    "kafka": _kafka,
    "apache-kafka": _kafka,
    "redis": _redis_list,
    "redis-streams": _redis_stream,
    "rabbitmq": _rabbitmq,
    "aws-sqs-queue": _sqs,
    "postgresql": _postgres,
    "prometheus": _prometheus,
}
