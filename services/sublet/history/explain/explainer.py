"""Gathers the story of whatever has a given name."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import chain, islice

from sublet.adapters.display.text import counted, duration, listed, printable, timestamp
from sublet.api.envelope import Envelope
from sublet.api.validation import closest, did_you_mean
from sublet.history.explain.current_state import describe_current_state
from sublet.history.explain.past_events import EventDescriber, Sentence, Subject, SubjectKind, subjects_of
from sublet.history.state.view import InstallationView

_TOGETHER_S = 60
_LOOK_BACK = 6
_NAMES_AT_ONCE = 10_000


class UnresolvedNameError(Exception):
    """Nothing has the name, or several things have."""


@dataclass(slots=True)
class _Line:
    time: float
    sentence: Sentence
    workers: int
    until: float | None = None
    """Of the last sentence that was joined to it."""


@dataclass(slots=True)
class _Story:
    lines: deque[_Line] = field(default_factory=deque)
    left_out: int = 0

    def add(self, time: float, sentence: Sentence, most: int) -> None:
        for line in islice(reversed(self.lines), _LOOK_BACK if sentence.plural else 0):
            if line.sentence.plural == sentence.plural and time - line.time < _TOGETHER_S:
                line.workers, line.until = line.workers + sentence.workers, time
                return
        self.lines.append(_Line(time, sentence, sentence.workers))
        if len(self.lines) > most:
            self.lines.popleft()
            self.left_out += 1


class Explainer:
    def __init__(
        self,
        view: InstallationView,
        name: str,
        kind: SubjectKind | None,
        tenant: str | None,
        zone: tzinfo,
        most: int,
    ) -> None:
        """It keeps the last `most` lines of each story."""
        self._view, self._name, self._kind, self._tenant = view, name, kind, tenant
        self._zone, self._most, self._teller = zone, most, EventDescriber(view, zone)
        self._stories = {subject: _Story() for subject in self._reported() if self._is_meant(subject)}

    def on_event(self, envelope: Envelope) -> None:
        """The chronicle hears it too."""
        for subject in filter(self._is_meant, subjects_of(envelope.event, self._view)):
            story = self._stories.setdefault(subject, _Story())
            if sentence := self._teller.tell(subject, envelope):
                story.add(envelope.time, sentence, self._most)
        self._view.on_event(envelope)

    def answer(self, now: float, events: Iterable[Envelope]) -> str:
        """`events` are those that it has heard, and are read again only to suggest another name."""
        if not self._stories:
            what = self._kind or "task, worker, pool or node"
            whose = f" in tenant {self._tenant}" if self._tenant else ""
            hint = did_you_mean(self._closest(events))
            raise UnresolvedNameError(
                printable(f'No event speaks of a {what} named "{self._name}"{whose}.{hint}')
            )
        if len(self._stories) > 1:
            way = "Name the kind" if len({each.kind for each in self._stories}) > 1 else "Add --tenant"
            raise UnresolvedNameError(
                printable(f"The name fits {listed(sorted(map(str, self._stories)))}. {way}.")
            )
        [(subject, story)] = self._stories.items()
        title = str(subject)
        lines = [title[0].upper() + title[1:], ""]
        if story.left_out:
            lines.append(f"({counted(story.left_out, 'earlier line')} left out: see --last.)")
        lines += [f"{timestamp(line.time, self._zone)}  {self._wording(line)}" for line in story.lines]
        first, *others = describe_current_state(subject, self._view, now, self._zone)
        lines += [*[""] * bool(story.lines), f"At {timestamp(now, self._zone)}, {first}", *others]
        return "\n".join(map(printable, lines))

    def _wording(self, line: _Line) -> str:
        if line.until is None:
            return line.sentence.text
        over = f"Within {duration(line.until - line.time)}, " * (line.until - line.time >= 1)
        return f"{over}{line.workers:,} workers {line.sentence.plural}"

    def _reported(self) -> Iterator[Subject]:
        yield from (Subject("pool", pool.spec.tenant, pool.name) for pool in self._view.policy.pools)
        yield from (Subject("node", None, name) for name in self._view.cache.nodes)

    def _is_in_scope(self, subject: Subject) -> bool:
        return self._kind in (None, subject.kind) and self._tenant in (None, subject.tenant)

    def _is_meant(self, subject: Subject) -> bool:
        return subject.name == self._name and self._is_in_scope(subject)

    def _closest(self, events: Iterable[Envelope]) -> str | None:
        mentioned = (each for envelope in events for each in subjects_of(envelope.event, self._view))
        names = (each.name for each in chain(self._reported(), mentioned) if self._is_in_scope(each))
        best = None
        while some := set(islice(names, _NAMES_AT_ONCE)):
            best = closest(self._name, some | {best} if best else some)
        return best
