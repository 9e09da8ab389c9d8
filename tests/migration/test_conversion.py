from datetime import UTC, datetime, timedelta

import pytest
from cronsim import CronSim

from sublet.api.policy import PoolSpec
from sublet.api.policy.cron import window_at
from tests.migration.objects import (
    authentication,
    cron,
    deployment,
    imported,
    kafka,
    manifest,
    pool_from,
    redis,
    said,
    scaled,
    trigger,
)

STREAM = {"address": "r:6379", "stream": "s", "consumerGroup": "g"}
STREAM_SOURCE = {"redis": {"url": "redis://r:6379/0", "stream": "s", "group": "g"}}
SQS = {"queueURL": "https://sqs.example/1/q", "awsRegion": "eu-west-1"}
PROMETHEUS = {"serverAddress": "http://p:9090", "query": "sum(x)", "threshold": "2.5"}
RABBIT = {"host": "amqp://rabbit:5672/shop", "queueName": "q"}


def test_keda_s_defaults_carry_over():
    result = imported(scaled(redis()))
    assert result.policy[-1]["spec"] == {
        "tenant": "default",
        "targetRef": {"name": "work"},
        "minReplicas": 0,
        "maxReplicas": 100,
        "idleAfter": "5m",
        "sources": [{"redis": {"url": "redis://redis:6379/0", "list": "jobs"}}],
        "tasksPerWorker": 5,
    }
    assert result.differences == result.left_out == result.secrets == []


@pytest.mark.parametrize(
    ("given", "source", "target"),
    [
        (kafka(), {"kafka": {"servers": "a:9092", "group": "g", "topics": ["t"]}}, 10),
        (
            kafka(bootstrapServers="a:1, b:2", topic="t,u", lagThreshold=7) | {"type": "apache-kafka"},
            {"kafka": {"servers": "a:1,b:2", "group": "g", "topics": ["t", "u"]}},
            7,
        ),
        (
            redis(address="", host="r", port="1", enableTLS="true", databaseIndex="3"),
            {"redis": {"url": "rediss://r:1/3", "list": "jobs"}},
            5,
        ),
        (trigger("redis-streams", **STREAM), STREAM_SOURCE, 5),
        (
            trigger("redis-streams", address="r:1", stream="s", streamLength="8"),
            {"redis": {"url": "redis://r:1/0", "stream": "s"}},
            8,
        ),
        (
            trigger("prometheus", **PROMETHEUS, customHeaders="X-Scope-OrgID=a"),
            {"prometheus": {"url": "http://p:9090", "waiting": "sum(x)", "orgId": "a"}},
            2,
        ),
        (trigger("redis-streams", **STREAM, pendingEntriesCount="2", lagCount="9"), STREAM_SOURCE, 9),
        (
            trigger("rabbitmq", **RABBIT),
            {"rabbitmq": {"url": "http://rabbit:15672", "vhost": "shop", "queue": "q"}},
            20,
        ),
        (
            trigger("rabbitmq", host="https://h/mq/%2F", queueName="q", mode="QueueLength", value="3"),
            {"rabbitmq": {"url": "https://h/mq", "queue": "q"}},
            3,
        ),
        (
            trigger("aws-sqs-queue", **SQS, awsEndpoint="http://local:4566"),
            {"sqs": {"queueUrl": "http://local:4566/1/q", "region": "eu-west-1"}},
            5,
        ),
        (
            trigger(
                "postgresql",
                host="db",
                port=5432,
                dbName="a b",
                sslmode="require",
                query="q",
                targetQueryValue=4,
            ),
            {"postgres": {"url": "postgresql://db:5432/a%20b?sslmode=require", "query": "q"}},
            4,
        ),
        (
            trigger("prometheus", **PROMETHEUS),
            {"prometheus": {"url": "http://p:9090", "waiting": "sum(x)"}},
            2,
        ),
    ],
)
def test_each_trigger_becomes_a_source(given, source, target):
    pool = pool_from(scaled(given))
    assert (pool["sources"], pool["tasksPerWorker"]) == ([source], target)
    assert "does not know" not in said(imported(scaled(given)).differences)


def test_several_triggers_never_get_fewer_workers_than_under_keda():
    document = scaled(redis(listLength="20"), redis(listName="other", listLength="3"), redis(listLength="20"))
    pool = pool_from(document)
    assert (len(pool["sources"]), pool["tasksPerWorker"]) == (2, 3)
    for words in ("adds them up", "targets differ (20, 3, 20)", "triggers[2]: An earlier trigger"):
        assert words in said(imported(document).differences)


@pytest.mark.parametrize(
    ("document", "field"),
    [
        (scaled(redis(), trigger("cpu", value="50")), "spec.triggers[1].type"),
        (scaled(cron("0 8 * * *", "0 9 * * *"), kafka(topic="")), "metadata.topic"),
        (scaled(redis(), cron("0 8 * *", "0 9 * * *")), "metadata.start"),
        (scaled(cron("0 8 * * *", "0 9 * * *", timezone="Mars")), "metadata.timezone"),
        (scaled(redis() | {"metricType": "Value"}), "metricType"),
        (scaled(redis(auth="absent")), "authenticationRef.name"),
        (scaled(redis(address="", addressFromEnv="HOST")), "addressFromEnv"),
        (scaled(redis(listLength="many")), "listLength"),
        (scaled(trigger("redis", address="r:1", listname="jobs")), 'Did you mean "listName"'),
        (scaled(kafka(sasl="gssapi")), "metadata.sasl"),
        (scaled(kafka(bootstrapServers="no-port")), "Its Pool would be refused"),
        (scaled(trigger("rabbitmq", **RABBIT, mode="MessageRate")), "metadata.mode"),
        (scaled(trigger("rabbitmq", **RABBIT, useRegex="true")), "useRegex"),
        (scaled(trigger("aws-sqs-queue", **SQS, scaleOnDelayed="true")), "scaleOnDelayed"),
        (scaled(trigger("prometheus", **PROMETHEUS | {"threshold": "0.5"})), "threshold"),
        (
            scaled(trigger("prometheus", **PROMETHEUS, customHeaders="X-Scope-OrgID=a,X-Team=b")),
            "customHeaders",
        ),
        (scaled(redis(), advanced={"scalingModifiers": {"formula": "a * 2"}}), "scalingModifiers"),
        (scaled(redis(), scaleTargetRef={"name": "db", "kind": "StatefulSet"}), "scaleTargetRef.kind"),
        (scaled(redis(), minReplicaCount=101), "minReplicaCount"),
        (scaled(), "spec.triggers: This is missing"),
        (scaled("redis"), "spec.triggers[0]: This should be a mapping"),
    ],
)
def test_incomplete_demand_yields_no_pool(document, field):
    result = imported(document)
    assert result.policy == []
    assert field in said(result.left_out)


def test_every_field_that_is_left_out_is_named():
    document = scaled(
        redis(activationListLength="2", novelty="x", auth="login") | {"extra": 1},
        annotations={"team": "a", "kubectl.kubernetes.io/last-applied-configuration": "{}"},
        maxReplicaCuont=3,
        idleReplicaCount=0,
        advanced={"horizontalPodAutoscalerConfig": {"behavior": {"scaleUp": {}}, "other": 1}},
    )
    result = imported(document, authentication(spec={"vault2": "x"}, password="password", sentinel="s"))
    assert sorted(each.path[-1] for each in result.differences) == [
        *("activationListLength", "annotations", "behavior", "extra", "idleReplicaCount"),
        *("maxReplicaCuont", "novelty", "other", "parameter", "vault2"),
    ]
    assert "These are not copied: team." in said(result.differences)
    assert 'Did you mean "maxReplicaCount"' in said(result.differences)


def test_every_object_is_accounted_for():
    kinds = {
        "ScaledJob": "keda.sh/v1alpha1",
        "TriggerAuthentication": "keda.sh/v1alpha1",
        "HTTPScaledObject": "http.keda.sh/v1alpha1",
        "AdmissionCheck": "kueue.x-k8s.io/v1beta1",
        "HorizontalPodAutoscaler": "autoscaling/v2",
        "Service": "v1",
    }
    others = (manifest(version, kind, "x") for kind, version in kinds.items())
    result = imported(scaled(kafka()), scaled(redis()), *others)
    assert [each.manifest.kind for each in result.left_out] == ["ScaledObject", *list(kinds)[:-1]]
    assert [each.kind for each in result.others] == ["Service"]
    assert "redis" in result.policy[-1]["spec"]["sources"][0]


def test_a_misspelt_kind_is_named():
    result = imported(scaled(redis()) | {"kind": "Scaledobject"})
    assert 'Did you mean "ScaledObject"' in said(result.left_out)


def test_two_scaled_objects_of_one_deployment_yield_no_pool():
    result = imported(scaled(redis()), scaled(kafka(), name="b", scaleTargetRef={"name": "work"}))
    assert result.policy == []
    assert said(result.left_out).count("the same target") == 2


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"annotations": {"autoscaling.keda.sh/paused": "true"}}, {"paused": True}),
        ({"annotations": {"autoscaling.keda.sh/paused-scale-in": "true"}}, {"paused": True}),
        ({"annotations": {"autoscaling.keda.sh/paused-replicas": "4"}}, {"minReplicas": 4, "maxReplicas": 4}),
        ({"fallback": {"failureThreshold": 3, "replicas": 6}}, {"fallbackReplicas": 6}),
        ({"fallback": {"replicas": 6, "behavior": "currentReplicas"}}, {"fallbackReplicas": None}),
        ({"cooldownPeriod": 0, "minReplicaCount": 2}, {"idleAfter": "0s", "minReplicas": 2}),
    ],
)
def test_the_scaled_object_s_own_fields(given, expected):
    pool = pool_from(scaled(redis(), **given))
    assert {key: pool.get(key) for key in expected} == expected


@pytest.mark.parametrize(
    "spans",
    [
        [
            ("0 8 * * 1-5", "30 18 * * 1-5", 2),
            ("0 12 * * *", "0 14 * * *", 7),
            ("0 0 * * *", "0 9 * * *", 50),
        ],
        [("0 20 * * MON-FRI", "0 6 * * MON-FRI", 3)],
        [("30 * * * ?", "0 * * * ?", 4)],
    ],
)
def test_the_floor_is_keda_s_at_every_time_of_a_week(spans):
    pool = PoolSpec.model_validate(pool_from(scaled(*(cron(*each) for each in spans), maxReplicaCount=9)))
    for step in range(7 * 8):
        now = datetime(2027, 3, 1, 0, 10, tzinfo=UTC) + timedelta(minutes=185 * step)
        # For KEDA, a trigger is active if its next end comes before its next start.
        active = [
            min(replicas, 9)
            for *times, replicas in spans
            for start, end in [[next(CronSim(each.replace("?", "*"), now)) for each in times]]
            if end < start
        ]
        floors = (
            each.min_replicas
            for each in pool.schedule
            if window_at(each.cron, each.time_zone, each.duration, now.timestamp())[0]
        )
        assert next(floors, 0) == max(active, default=0), now


@pytest.mark.parametrize(
    ("given", "duration", "words"),
    [
        (cron("0 0 25 * *", "0 0 1 * *"), "168h", "varies"),
        (cron("0 22 * * *", "0 6 * * *", timezone="Europe/Paris"), "8h", "clocks change"),
    ],
)
def test_a_window_whose_length_varies_is_named(given, duration, words):
    assert [each["duration"] for each in pool_from(scaled(given))["schedule"]] == [duration]
    assert words in said(imported(scaled(given)).differences)


def test_settings_come_from_the_deployment_s_environment():
    variables = [{"name": "A", "value": "old:1"}, {"name": "A", "value": "new:1"}]
    worker = deployment(env=variables, envFrom=[{"configMapRef": {"name": "c"}, "prefix": "P_"}])
    given = kafka(bootstrapServers="", bootstrapServersFromEnv="A", topic="", topicFromEnv="P_T")
    pool = pool_from(scaled(given), worker, manifest("v1", "ConfigMap", "c", data={"T": "frames"}))
    assert pool["sources"] == [{"kafka": {"servers": "new:1", "group": "g", "topics": ["frames"]}}]


def test_pod_identity_is_explained_for_sqs_and_refused_elsewhere():
    identity = authentication(spec={"podIdentity": {"provider": "aws"}})
    sqs = imported(scaled(trigger("aws-sqs-queue", auth="login", **SQS)), identity)
    assert "sourcesUseOwnIdentity" in said(sqs.differences)
    assert sqs.policy[0]["spec"] == {}
    assert "spec.podIdentity" in said(imported(scaled(redis(auth="login")), identity).left_out)


def test_nobody_reserves_in_a_new_grid_and_nobody_borrows_in_an_old_one():
    worker = deployment(resources={"requests": {"cpu": "250m"}, "limits": {"cpu": 1, "memory": "1Gi"}})
    documents = scaled(redis(), maxReplicaCount=10), worker
    assert imported(*documents).policy[1]["spec"] == {"grid": "main", "namespaces": ["default"]}
    tenant, _ = imported(*documents, grid="old", grid_spec=None).policy
    assert tenant["spec"]["reserved"] == {"cpu": "2500m", "memory": "10Gi"}
    assert tenant["spec"]["borrowLimit"] == {"cpu": 0, "memory": 0}
    assert imported(documents[0], grid_spec=None).policy == []
