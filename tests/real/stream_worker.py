"""A pod's consumer of a Redis stream. It holds each message until the test lets it finish."""

import os
import signal
import threading

from redis import Redis

name, stopping = os.environ["POD_NAME"], threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
with Redis.from_url(os.environ["QUEUE_URL"], decode_responses=True) as store:
    while not stopping.is_set():
        for _, [(entry, fields)] in store.xreadgroup("workers", name, {"jobs": ">"}, count=1, block=100):
            store.hset("begun", fields["body"], name)
            while not store.blpop([f"go:{name}"], timeout=0.1):
                if stopping.is_set():
                    store.sadd("stopping", name)
            store.hset("done", fields["body"], name)
            store.xack("jobs", "workers", entry)
