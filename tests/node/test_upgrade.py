"""A rolling `helm upgrade`, seen by callers that never repeat a request."""

import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count
from urllib.parse import urlsplit

PAUSE_S = 0.1
CALLERS = {"kept-1": True, "kept-2": True, "new-1": False, "new-2": False}
"""Whether each keeps its connection open between requests."""


@contextmanager
def submitting(team, tenant):
    """Yields the answer so far to each task: `accepted`, or what went wrong."""
    answers, stopped = {}, threading.Event()
    address = urlsplit(team.release.gateway).netloc
    headers = {"Authorization": f"Bearer {team.token}", "Content-Type": "application/json"}

    def submit(connection, task):
        body = json.dumps({"tenant": team.named(tenant), "task": task, "payload": "true"})
        try:
            connection.request("POST", "/v1/tasks", body, headers)
            response = connection.getresponse()
            text = response.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            return repr(error)
        return "accepted" if response.status < 300 else f"{response.status}: {text}"

    def call(caller, keeps_open):
        with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            for number in count():
                answers[f"{caller}-{number}"] = submit(connection, f"{caller}-{number}")
                if not keeps_open:
                    connection.close()
                if stopped.wait(PAUSE_S):
                    return

    with ThreadPoolExecutor(len(CALLERS)) as threads:
        callers = [threads.submit(call, *each) for each in CALLERS.items()]
        try:
            yield answers
        finally:
            stopped.set()
    for caller in callers:
        caller.result()


def test_an_upgrade_under_load_refuses_no_request_and_loses_no_task(team):
    def sublet_pods():
        return {pod["metadata"]["uid"] for pod in team.release.pods()}

    team.grid(cpu=2)
    team.tenant("alice", cpu=2)
    team.deployment_pool("alice", tenant="alice", worker={"concurrency": 4})
    team.submit("alice", "first", "true")
    team.wait("alice", "first")
    old = sublet_pods()

    with submitting(team, "alice") as answers:
        team.until(lambda: len(answers) >= 20)
        team.release.upgrade(podAnnotations={"upgraded-for": team.namespace})
        team.until(lambda: not old & sublet_pods())
        during = len(answers)
        team.until(lambda: len(answers) >= during + 20)

    print(f"{len(answers)} requests were sent.")
    assert {task: answer for task, answer in answers.items() if answer != "accepted"} == {}
    team.until(lambda: len(team.events("task-ended", "alice")) > len(answers))
    outcomes = {each["task"]: each["outcome"] for each in team.events("task-ended", "alice")}
    assert outcomes == dict.fromkeys(["first", *answers], "succeeded")
