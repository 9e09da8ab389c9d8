"""The demo: three applications share 1,000 cores, and one lends its part and takes it back."""

from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path

from sublet.api.envelope import Envelope
from sublet.api.events import Eviction, Notice, TaskFinished
from sublet.simulation.results.model import RunResult

_RESERVED = {"app-a": 500, "app-b": 200, "app-c": 300}
_B_RUNS_FOR_S, _B_RETURNS_AT_S, _B_RETURNS_WITH = 600, 1200, 150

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
metadata: {name: NAME}
spec: {reserved: {cpu: CORES}}
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata: {name: NAME}
spec:
  tenant: NAME
  targetRef: {kind: Deployment, name: NAME}
  worker: {requests: {cpu: 1}}
"""


def write(folder: Path) -> tuple[Path, Path]:
    """The policy and the workload, as files that `sublet simulate` takes."""
    folder.mkdir(parents=True, exist_ok=True)
    policy, workload = folder / "story.yaml", folder / "story.csv"
    applications = (
        _APPLICATION.replace("NAME", name).replace("CORES", str(n)) for name, n in _RESERVED.items()
    )
    policy.write_text(_GRID + "".join(applications))
    workload.write_text("id,tenant,submit,duration\n" + "".join(f"{row}\n" for row in _rows()))
    return policy, workload


def _rows() -> Iterator[str]:
    for name, tasks in (("a", 1200), ("c", 800)):
        # From 21 to 51 minutes, evenly spread, so that only some end within a grace window.
        yield from (f"{name}-{n},app-{name},0,{1260 + n * 617 % 1800}" for n in range(tasks))
    yield from (f"b-{n},app-b,0,{_B_RUNS_FOR_S}" for n in range(_RESERVED["app-b"]))
    yield from (f"b-again-{n},app-b,{_B_RETURNS_AT_S},900" for n in range(_B_RETURNS_WITH))


class Narrator:
    """Tells the story from what the services really did."""

    def __init__(self) -> None:
        self._notices: list[float] = []
        self._evictions: list[float] = []
        self._evicted: set[str] = set()
        self._ran_again = 0

    def on_event(self, envelope: Envelope) -> None:
        match envelope.event:
            case Notice(state="served"):
                self._notices.append(envelope.time)
            case Eviction(tasks=tasks):
                self._evictions.append(envelope.time)
                self._evicted.update(tasks)
            case TaskFinished(task=task, outcome="succeeded") if task in self._evicted:
                self._ran_again += 1

    def tell(self, run: RunResult) -> str:
        deadline_s, notices, evictions = (
            self._evictions[0] - run.start,
            len(self._notices),
            len(self._evictions),
        )
        scenes = [
            (60, "All three are busy, each on its reserved cores."),
            (_B_RUNS_FOR_S + 5, "B runs dry, and its cores go to A and C."),
            (
                _B_RETURNS_AT_S,
                f"B submits {_B_RETURNS_WITH} tasks, and {notices} borrowed workers get notice.",
            ),
            (
                deadline_s - 1,
                f"{notices - evictions} workers have finished, and handed their cores over at once.",
            ),
            (deadline_s, f"The grace is over, and the other {evictions} are evicted."),
            (
                run.duration_s,
                f"All is done. {self._ran_again} of {len(self._evicted)} evicted tasks ran again.",
            ),
        ]
        lines = ["   time" + "".join(f"{tenant.name:>7}" for tenant in run.tenants)]
        for time_s, scene in scenes:
            held = (
                t.cores[bisect_right(t.cores, time_s, key=lambda step: step[0]) - 1][1] for t in run.tenants
            )
            minutes, seconds = divmod(round(time_s), 60)
            lines.append(f"{minutes:4}:{seconds:02}{''.join(f'{cores:7.0f}' for cores in held)}   {scene}")
        return "\n".join(lines)
