"""Finds what a name refers to, and assembles its timeline and its current state into one answer."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import chain, islice

from sublet.adapters.display.text import counted, duration, listed, printable, timestamp
from sublet.api.envelope import OBSERVER_SOURCE, Envelope
from sublet.api.events import DeadLetter
from sublet.api.validation import closest, did_you_mean
from sublet.history.explain.current_state import describe_current_state
from sublet.history.explain.past_events import EventDescriber, Sentence, Subject, SubjectKind, subjects_of
from sublet.history.state.view import InstallationView

_MERGE_WITHIN_S = 60
_MERGE_LOOK_BACK = 6
_NAMES_AT_ONCE = 10_000


class UnresolvedNameError(Exception):
    """Nothing has the name, or several things have it."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


@dataclass(slots=True)
class _TimelineEntry:
    time: float
    sentence: Sentence
    workers: int
    until: float | None = None
    """The time of the last sentence that was merged into this line."""


@dataclass(slots=True)
class _Timeline:
    lines: deque[_TimelineEntry] = field(default_factory=deque)
    left_out: int = 0

    def add(self, time: float, sentence: Sentence, most: int) -> None:
        """Add a line, or count the sentence in a recent line that says the same of other workers."""
        for line in islice(reversed(self.lines), _MERGE_LOOK_BACK if sentence.plural else 0):
            if line.sentence.plural == sentence.plural and time - line.time < _MERGE_WITHIN_S:
                line.workers += sentence.workers
                line.until = time
                return
        self.lines.append(_TimelineEntry(time, sentence, sentence.workers))
        if len(self.lines) > most:
            self.lines.popleft()
            self.left_out += 1


@dataclass
class Explainer:
    """Collects a timeline for everything that has the `name`, and keeps the last `most_lines` of each."""

    view: InstallationView
    name: str
    kind: SubjectKind | None
    tenant: str | None
    zone: tzinfo
    most_lines: int

    def __post_init__(self) -> None:
        self._describer = EventDescriber(self.view, self.zone)
        self._pods: set[str] = set()
        self._dead_letter: Envelope | None = None
        self._timelines = {
            subject: _Timeline() for subject in self._subjects_in_reports() if self._matches(subject)
        }

    def on_event(self, envelope: Envelope) -> None:
        """Describe the event against the state before it, and then pass it on to the view."""
        for subject in filter(self._matches, subjects_of(envelope.event, self.view)):
            if (
                envelope.source == OBSERVER_SOURCE
                and subject.kind == "task"
                and subject.name == getattr(envelope.event, "task", None)
            ):
                self._pods.add(subject.key)
            timeline = self._timelines.setdefault(subject, _Timeline())
            if sentence := self._describer.describe(subject, envelope):
                timeline.add(envelope.time, sentence, self.most_lines)
        if isinstance(envelope.event, DeadLetter):
            self._dead_letter = envelope
        self.view.on_event(envelope)

    def answer(self, now: float, events: Iterable[Envelope]) -> str:
        """`events` repeats the events so far. They are read only to suggest a name after a typing error."""
        if not self._timelines and not self.kind and self.name in self.view.policy.children_of:
            raise UnresolvedNameError(
                f"{self.name} is a department, and has no pools. Name a pool of one of its teams, "
                "or see the whole tree with sublet status."
            )
        if not self._timelines:
            what = self.kind or "task, worker, pool or node"
            whose = f" in tenant {self.tenant}" if self.tenant else ""
            hint = did_you_mean(self._closest(events)) + self._dead_letter_hint()
            raise UnresolvedNameError(f'No event mentions a {what} named "{self.name}"{whose}.{hint}')
        # A tenant's own pod is both a task and its worker, and the task's timeline has the pod's whole life.
        for subject in [each for each in self._timelines if each.kind == "task" and each.key in self._pods]:
            self._timelines.pop(subject._replace(kind="worker"), None)
        if len(self._timelines) > 1:
            way = "Name the kind" if len({each.kind for each in self._timelines}) > 1 else "Add --tenant"
            raise UnresolvedNameError(f"The name fits {listed(sorted(map(str, self._timelines)))}. {way}.")
        [(subject, timeline)] = self._timelines.items()
        title = str(subject)
        lines = [title[0].upper() + title[1:], ""]
        if timeline.left_out:
            lines.append(f"({counted(timeline.left_out, 'earlier line')} left out: see --last.)")
        lines += [f"{timestamp(line.time, self.zone)}  {self._text_of(line)}" for line in timeline.lines]
        first, *others = describe_current_state(subject, self.view, now, self.zone)
        lines += [*[""] * bool(timeline.lines), f"At {timestamp(now, self.zone)}, {first}", *others]
        return "\n".join(map(printable, lines))

    def _dead_letter_hint(self) -> str:
        """A record that was skipped has no subject, so only its sender can tell whether it is the one."""
        if not self._dead_letter or not isinstance(letter := self._dead_letter.event, DeadLetter):
            return ""
        when = timestamp(self._dead_letter.time, self.zone)
        return (
            f" Its event may be a dead letter. The latest is from {letter.topic}, at {when}: {letter.message}"
        )

    def _text_of(self, line: _TimelineEntry) -> str:
        if line.until is None:
            return line.sentence.text
        over = f"Within {duration(line.until - line.time)}, " * (line.until - line.time >= 1)
        return f"{over}{line.workers:,} workers {line.sentence.plural}"

    def _subjects_in_reports(self) -> Iterator[Subject]:
        yield from (Subject("pool", pool.spec.tenant, pool.name) for pool in self.view.policy.pools)
        yield from (Subject("node", None, name) for name in self.view.cache.nodes)

    def _is_in_scope(self, subject: Subject) -> bool:
        return self.kind in (None, subject.kind) and self.tenant in (None, subject.tenant)

    def _matches(self, subject: Subject) -> bool:
        return subject.name == self.name and self._is_in_scope(subject)

    def _closest(self, events: Iterable[Envelope]) -> str | None:
        mentioned = (each for envelope in events for each in subjects_of(envelope.event, self.view))
        names = (
            each.name for each in chain(self._subjects_in_reports(), mentioned) if self._is_in_scope(each)
        )
        best = None
        while some := set(islice(names, _NAMES_AT_ONCE)):
            best = closest(self.name, some | {best} if best else some)
        return best
