"""Checks Sublet's events against the applications' own records and against a watch of the pods."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from pathlib import Path

from loadtest.stack.rigs.application import Application
from loadtest.stack.rigs.installation import Layout
from loadtest.stack.rigs.recorder import PodLifetime, Recorder
from loadtest.stack.rigs.topics import Json, Topics, seconds
from loadtest.stack.servers.sublet import SUBLET
from sublet.api.envelope import OBSERVER_SOURCE
from sublet.api.events import REMOVED_AS_IDLE
from sublet.controllers.framework.controller import STALE_AFTER_S


def breaches(layout: Layout, recorder: Recorder, applications: Mapping[str, Application]) -> Iterator[str]:
    if (most := most_bound(layout, recorder)) > layout.capacity:
        yield f"{most} workers were bound at once, and the capacity is {layout.capacity}."
    for uid in recorder.ended() - recorder.chosen():
        yield f"{recorder.lifetimes[uid].name} ended, and Sublet had neither evicted nor removed it."
    for worker, times in Counter(event["data"]["worker"] for event in evictions(recorder)).items():
        if times > 1:
            yield f"{worker} was evicted {times} times."
    for event in evictions(recorder):
        if lack := _lack_of_cause(event, layout, recorder):
            yield f"{event['data']['worker']} was evicted {lack}."
    for worker, known_s in removed_while_busy(recorder, applications).items():
        # Sublet never acts on input that is more out of date than this.
        if known_s > STALE_AFTER_S:
            yield f"{worker} was removed as idle, {known_s:.1f} s after Kafka had its task-started."
    for event in (*recorder.events["task-ended"], *recorder.events["dead-letter"]):
        # The task of an own pod ends with the pod, and the pods' ends are checked above.
        if event.get("source") != OBSERVER_SOURCE:
            yield f"Sublet gave up a task or an event: {event['data']['message']}"


def evictions(recorder: Recorder) -> list[Json]:
    """Return each eviction once. A new leader may publish one again, with the same ID.

    One that only announces a lost race with a scale-down is left to `removed_while_busy`.
    """
    once = {event["id"]: event for event in recorder.events["eviction"]}.values()
    return [event for event in once if event["data"]["reason"] != REMOVED_AS_IDLE]


def most_bound(layout: Layout, recorder: Recorder) -> int:
    lifetimes = [lifetime for lifetime in recorder.lifetimes.values() if lifetime.tenant in layout.reserved]
    steps = [
        step
        for lifetime in lifetimes
        for step in ((lifetime.bound_at, +1), (lifetime.gone_at or math.inf, -1))
    ]
    return max(accumulate(change for _, change in sorted(steps)), default=0)


def removed_while_busy(recorder: Recorder, applications: Mapping[str, Application]) -> dict[str, float]:
    """For each busy worker that was removed as idle, how long Kafka had had its `task-started` by then."""
    evicted = {event["data"]["worker"] for event in evictions(recorder)}
    stopped_at = {
        lifetime.name: lifetime.terminating_at or lifetime.gone_at for lifetime in recorder.lifetimes.values()
    }
    return {
        worker: time - application.start_published_at.get(worker, math.inf)
        for application in applications.values()
        for worker in application.cut_short
        if worker not in evicted and (time := stopped_at.get(worker))
    }


def _lack_of_cause(eviction: Json, layout: Layout, recorder: Recorder) -> str | None:
    data, time = eviction["data"], seconds(eviction["time"])
    notices = [
        event
        for event in sorted(recorder.events["notice"], key=lambda event: seconds(event["time"]))
        if event["data"]["worker"] == data["worker"] and seconds(event["time"]) <= time
    ]
    if not notices or notices[-1]["data"]["state"] != "served":
        return "without a notice in force"
    lifetime = recorder.lifetimes.get(data["uid"])
    if min(time, (lifetime and lifetime.terminating_at) or math.inf) < seconds(
        notices[-1]["data"]["deadline"]
    ):
        return "before its deadline"
    held = _held(recorder.lifetimes.values(), data["tenant"], time)
    if held <= layout.reserved[data["tenant"]]:
        return f"though {data['tenant']} held only {held} workers, which it has reserved"
    return None


def _held(lifetimes: Iterable[PodLifetime], tenant: str, time: float) -> int:
    """Sublet may not yet know that an own pod has just succeeded."""
    return sum(
        lifetime.tenant == tenant
        and lifetime.bound_at
        <= time
        < (lifetime.gone_at or math.inf) + STALE_AFTER_S * (lifetime.outcome == "Succeeded")
        for lifetime in lifetimes
    )


async def audit(topics: Topics, directory: Path) -> tuple[bool, str]:
    """Run `sublet record` and `sublet audit`. Return whether both passed, and the last one's output."""
    events = directory / "events.jsonl"
    for arguments in (
        ("record", f"--kafka={topics.servers}", f"--topic-prefix={topics.prefix}", events),
        # Every process here has the same clock, and the default skew is longer than the grace.
        ("audit", "--skew=1s", directory / "policy.yaml", events),
    ):
        command = await asyncio.create_subprocess_exec(
            *SUBLET, *arguments, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
        )
        text, _ = await command.communicate()
        if command.returncode:
            break
    return not command.returncode, f"sublet {arguments[0]}: {text.decode().strip()}"
