"""`sublet demo`: three applications share 1,000 cores, and one lends its reservation and takes it back."""

from bisect import bisect_right
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from string import Template

from sublet.adapters.display.tables import Cell, table
from sublet.api.envelope import Envelope
from sublet.api.events import Eviction, Notice, TaskFinished
from sublet.simulation.results.model import RunResult

_RESERVED = {"app-a": 500, "app-b": 200, "app-c": 300}
_B_RUNS_FOR_S = 600
_B_RETURNS_AT_S = 1200
_B_RETURNS_WITH = 150

_GRID = """\
apiVersion: sublet.dev/v1alpha1
kind: Grid
metadata: {name: main}
spec: {capacity: {cpu: 1000}, grace: 3m}
"""
_APPLICATION = """\
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: $name}
spec: {reserved: {cpu: $cores}}
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata: {name: $name}
spec:
  tenant: $name
  targetRef: {kind: Deployment, name: $name}
  worker: {requests: {cpu: 1}}
"""


def write(folder: Path) -> tuple[Path, Path]:
    """Write the policy and the workload, as files that `sublet simulate` takes."""
    folder.mkdir(parents=True, exist_ok=True)
    policy = folder / "story.yaml"
    workload = folder / "story.csv"
    applications = (Template(_APPLICATION).substitute(name=name, cores=n) for name, n in _RESERVED.items())
    policy.write_text(_GRID + "".join(applications))
    workload.write_text("id,tenant,submit,duration\n" + "".join(f"{row}\n" for row in _rows()))
    return policy, workload


def _rows() -> Iterator[str]:
    for name, tasks in (("a", 1200), ("c", 800)):
        # Durations spread evenly from 21 to 51 minutes, so that only some tasks end within a grace window.
        yield from (f"{name}-{n},app-{name},0,{1260 + n * 617 % 1800}" for n in range(tasks))
    yield from (f"b-{n},app-b,0,{_B_RUNS_FOR_S}" for n in range(_RESERVED["app-b"]))
    yield from (f"b-again-{n},app-b,{_B_RETURNS_AT_S},900" for n in range(_B_RETURNS_WITH))


class Narrator:
    """Tells the story from what the controllers really did."""

    def __init__(self) -> None:
        self._notices = 0
        self._evictions: list[float] = []
        self._evicted: set[str] = set()
        self._ran_again = 0

    def on_event(self, envelope: Envelope) -> None:
        match envelope.event:
            case Notice(state="served"):
                self._notices += 1
            case Eviction(tasks=tasks):
                self._evictions.append(envelope.time)
                self._evicted.update(tasks)
            case TaskFinished(task=task, outcome="succeeded") if task in self._evicted:
                self._ran_again += 1

    def tell(self, run: RunResult) -> str:
        deadline_s = self._evictions[0] - run.start
        notices = self._notices
        evictions = len(self._evictions)
        done = notices - evictions
        evicted = len(self._evicted)
        scenes = {
            60: "All three are busy, each on its reserved cores.",
            _B_RUNS_FOR_S + 5: "B runs dry, and its cores go to A and C.",
            _B_RETURNS_AT_S: f"B submits {_B_RETURNS_WITH} tasks, and {notices} borrowed workers get notice.",
            deadline_s - 1: f"{done} workers have finished, and handed their cores over at once.",
            deadline_s: f"The grace is over, and the other {evictions} are evicted.",
            run.duration_s: f"All is done. {self._ran_again} of {evicted} evicted tasks ran again.",
        }
        rows: list[list[Cell]] = []
        for time_s, scene in scenes.items():
            held = (t.cores[bisect_right(t.cores, time_s, key=itemgetter(0)) - 1][1] for t in run.tenants)
            minutes, seconds = divmod(round(time_s), 60)
            rows.append([f"{minutes:4}:{seconds:02}", *held, f" {scene}"])
        return table(["time", *(tenant.name for tenant in run.tenants), ""], rows, align=">>>><")
