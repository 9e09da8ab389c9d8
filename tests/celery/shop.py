"""A Celery application with the manual's settings. Its broker is `SHOP_REDIS`."""

import json
import os
import signal
import socket

from celery import Celery
from celery.exceptions import Reject
from kombu import Exchange, Queue
from redis import Redis

import sublet.celery

app = Celery("shop", broker=os.environ["SHOP_REDIS"])
app.conf.update(task_reject_on_worker_lost=True, worker_prefetch_multiplier=1)
app.conf.task_queues = [Queue("celery"), Queue("mail", Exchange("post", "topic"), "out.mail"), Queue("other")]
sublet.celery.report(app, **json.loads(os.environ["SHOP_REPORT"]))

store = Redis.from_url(os.environ["SHOP_REDIS"], socket_timeout=None)


@app.task(bind=True)
def pack(self):
    """Takes until the list `go` has something in it."""
    worker = os.environ.get("SUBLET_WORKER") or socket.gethostname()
    store.hset("begun", self.request.id, worker)
    store.brpoplpush("go", "go")
    store.hset("done", self.request.id, worker)


@app.task(bind=True)
def act(self, how):
    is_first = store.incr(self.request.id) == 1
    if how == "fail":
        raise ValueError(how)
    if is_first and how == "retry":
        raise self.retry(countdown=0)
    if is_first and how == "requeue":
        raise Reject(requeue=True)
    if is_first and how == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "replace":
        raise self.replace(act.s("fail"))
    if how == "nest":
        act.apply(["succeed"], task_id="eager")


@app.task(acks_late=False)
def crash():
    os.kill(os.getpid(), signal.SIGKILL)
