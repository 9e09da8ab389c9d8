"""Parts of a Pool's spec, in YAML, that the model and the API server must both accept or both refuse."""

KAFKA = "kafka: {servers: 'broker:9092', group: render, topics: [frames]}"
REDIS = "redis: {url: 'redis://redis:6379/0', list: celery}"
WINDOW = "cron: '0 8 * * MON-FRI', duration: 10h"


def sources(*entries):
    return f"sources: [{', '.join(f'{{{entry}}}' for entry in entries)}]"


def prometheus(url):
    return sources(f"prometheus: {{url: '{url}', waiting: up}}")


RIGHT = [
    sources(
        KAFKA,
        REDIS,
        "redis: {url: 'rediss://user@redis', stream: jobs, group: workers}",
        "rabbitmq: {url: 'http://rabbit:15672', queue: work, vhost: shop}",
        "sqs: {queueUrl: 'https://sqs.eu-west-1.amazonaws.com/1/work', region: eu-west-1}",
        "postgres: {url: 'postgresql://db/app', query: select 1}",
        "prometheus: {url: 'http://prometheus:9090', waiting: a, running: b}",
    )
    + ", tasksPerWorker: 10, fallbackReplicas: 2"
    + f", schedule: [{{{WINDOW}, timeZone: Europe/Paris, minReplicas: 5, maxReplicas: 50}}]",
    sources(*(f"redis: {{list: work}}, secretRef: {{name: {name}}}" for name in ("one", "two"))),
    sources("kafka: {servers: 'a:9092, [::1]:9092', group: g, topics: [t]}"),
    sources(*(f"redis: {{url: 'redis://redis', list: queue-{number}}}" for number in range(20))),
    *(
        sources(f"{REDIS}, interval: {each}")
        for each in ("0.1", "100ms", "0.1s", "1", "'1'", "10s", "1m50ms")
    ),
    *map(prometheus, ("http://127.0.0.1:9090", "http://[::1]/a:b@c", "http://169.254.0.1.example.com")),
    f"maxReplicas: 2, schedule: [{{{WINDOW}, minReplicas: 5}}, {{{WINDOW}, maxReplicas: 0}}]",
]

WRONG = [
    ("sources: [{}]", "sources[0]", "needs exactly one of kafka"),
    (sources(f"{KAFKA}, {REDIS}"), "sources[0]", "needs exactly one of kafka"),
    (sources("redis: {url: 'redis://r', list: a, stream: b}"), "sources[0].redis", "either list or stream"),
    (sources("redis: {url: 'redis://r'}"), "sources[0].redis", "either list or stream"),
    (sources("redis: {url: 'redis://r', list: a, group: b}"), "sources[0].redis", "group is for a stream"),
    (sources("rabbitmq: {url: 'amqp://r', queue: a}"), "sources[0].rabbitmq.url", "the management API"),
    (
        sources("redis: {url: 'unix:///run/redis', list: a}"),
        "sources[0].redis.url",
        "must begin with redis://",
    ),
    (sources("sqs: {queueUrl: work, region: r}"), "sources[0].sqs.queueUrl", "must begin with http://"),
    (sources("redis: {url: 'redis://:hunter2@r', list: a}"), "sources[0].redis.url", "holds a password"),
    *(
        (sources(f"postgres: {{url: '{url}', query: q}}"), "sources[0].postgres.url", "holds a password")
        for url in ("postgresql://me:hunter2@db/app", "postgres://db/app?password=hunter2")
    ),
    (sources(KAFKA, "postgres: {query: q}"), "sources[1]", "needs postgres.url, or a secretRef"),
    *(
        (prometheus(f"http://{host}/"), "sources[0].prometheus.url", "link-local")
        for host in ("169.254.1.2", "me@169.254.1.2:80", "[FE80::1]:80")
    ),
    (sources(KAFKA.replace("broker", "a:1,169.254.1.2")), "sources[0].kafka.servers", "link-local"),
    (sources(KAFKA.replace("broker", "SSL://broker")), "sources[0].kafka.servers", "must be HOST:PORT"),
    (sources(REDIS.replace("}", ", secretRef: {name: s}}")), "sources[0].redis", "secretRef belongs beside"),
    (sources(KAFKA.replace("}", ", interval: 5s}")), "sources[0].kafka", "interval belongs beside"),
    *((sources(f"{REDIS}, interval: {each}"), "sources[0].interval", "") for each in (0, 0.05, "99ms", "0s")),
    (sources(REDIS, KAFKA, f"{REDIS}, interval: 5s"), "sources", "the same"),
    (f"{sources(REDIS)}, fallbackReplicas: 3, maxReplicas: 2", "spec", "fallbackReplicas"),
    ("fallbackReplicas: 3", "spec", "there are no sources"),
    ("tasksPerWorker: 0", "tasksPerWorker", ""),
    (f"schedule: [{{{WINDOW}, minReplicas: 3, maxReplicas: 2}}]", "schedule[0]", "is above maxReplicas"),
    (f"schedule: [{{{WINDOW}}}]", "schedule[0]", "needs minReplicas, maxReplicas or both"),
]
"""Each with the field that the error names, and a part of its message."""

WRONG_FOR_JOBS = [sources(REDIS), "tasksPerWorker: 2", f"schedule: [{{{WINDOW}, minReplicas: 1}}]"]
