"""Builds events for tests, at minutes after 2026-03-02T00:00Z."""

from itertools import count

from sublet.api.envelope import Envelope
from sublet.api.events import EVENTS
from sublet.api.units import parse_time, to_datetime

START = parse_time("2026-03-02T00:00:00Z")

_IDS = count()


def policy_with(capacity=8, a="reserved: {cpu: 2}", b="reserved: {cpu: 6}", pool=""):
    """Tenants a and b, each with a pool p of workers that have 2 cores."""
    head = "apiVersion: sublet.dev/v1alpha1\nkind: "
    documents = [f"{head}Grid\nmetadata: {{name: main}}\nspec: {{capacity: {{cpu: {capacity}}}}}"]
    for name, spec in {"a": a, "b": b}.items():
        documents += [
            f"{head}Tenant\nmetadata: {{name: {name}}}\nspec: {{{spec}}}",
            f"{head}Pool\nmetadata: {{name: p, namespace: {name}}}\n"
            f"spec: {{tenant: {name}, targetRef: {{name: p}}, worker: {{requests: {{cpu: 2}}}}, {pool}}}",
        ]
    return "\n---\n".join(documents)


POLICY = policy_with()


def at(minute, name, source="test", **data):
    data = {"tenant": "a", "pool": "p", "reason": "Reason", "message": "It is so."} | data
    return Envelope(str(next(_IDS)), source, START + minute * 60, EVENTS[name].model_validate(data))


def worker(minute, name, state="ready", **data):
    return at(minute, "worker-changed", worker=name, state=state, **{"node": "n1"} | data)


def run(task, on, submit, start, finish=None, outcome="succeeded", **data):
    yield at(submit, "task-submitted", task=task, **data)
    yield at(start, "task-started", task=task, worker=on, **data)
    if finish is not None:
        yield at(finish, "task-finished", task=task, worker=on, outcome=outcome, **data)


def notice(minute, name, state="served"):
    deadline = to_datetime(START + (minute + 3) * 60)
    return at(minute, "notice", worker=name, claimant="b", deadline=deadline, state=state, reason="Reclaim")


def eviction(minute, name, *tasks):
    data = {"namespace": "a", "node": "n1", "claimant": "b", "tasks": tasks, "reason": "Reclaim"}
    return at(minute, "eviction", worker=name, **data)
