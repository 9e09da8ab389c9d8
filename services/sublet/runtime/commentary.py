"""What a leader logs: its decisions, and when its input turns stale or current."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping

from sublet.api.events import DeadLetter, Event, Hold, TaskEnded, TaskEvent, WorkerChanged
from sublet.controllers.framework.controller import Emit, Now, OperatorWarning, Output
from sublet.controllers.wiring import Service
from sublet.runtime.telemetry.logs import about

STALE = "Input is stale, so holding still: %s"
MOST_COMPLAINTS, COMPLAINTS_WINDOW_S = 50, 10
"""Lines with one reason about what anyone can cause at will: refusals, dead letters and remarks."""


def log_of(service: Service) -> logging.Logger:
    return logging.getLogger(f"sublet.{service.name}")


class Commentary:
    def __init__(self, service: Service, began: float) -> None:
        self._log, self._began, self._stale = log_of(service), began, False
        self._complaints: Counter[str] = Counter()
        self._window_began = began

    def on_sources(self, heard: Mapping[str, float], time: float) -> None:
        if time >= self._window_began + COMPLAINTS_WINDOW_S:
            self._close_window(time)
        # A source has had no chance to speak before the term began.
        silent = [source for source, at in heard.items() if Now(time, max(at, self._began)).stale]
        if silent and not self._stale:
            why = f"nothing current from {', '.join(silent)}."
            self._log.warning(STALE, why, extra=about(reason="Stale"))
        elif self._stale and not silent:
            self._log.info("Input is current again.", extra=about(reason="Current"))
        self._stale = bool(silent)

    def on_outputs(self, outputs: Iterable[Output]) -> None:
        for each in outputs:
            if (reason := _complaint_in(each)) is not None:
                self._complaints[reason] += 1
                if self._complaints[reason] > MOST_COMPLAINTS:
                    continue
            if isinstance(each, OperatorWarning):
                self._log.warning("%s", each.message, extra=about(reason=each.reason))
            elif isinstance(each, Emit):
                self._on_event(each.event, each.cause.traceparent)

    def _close_window(self, time: float) -> None:
        for reason, count in self._complaints.items():
            if (more := count - MOST_COMPLAINTS) > 0:
                self._log.warning(
                    "%d more lines of %s were left out.", more, reason, extra=about(reason=reason)
                )
        self._complaints.clear()
        self._window_began = time

    def _on_event(self, event: Event, traceparent: str | None) -> None:
        if isinstance(event, TaskEnded) and event.outcome == "refused":
            words = "Task %r of %r is refused: %r"
            self._log.warning(
                words, event.task, event.tenant, event.message, extra=_about(event, traceparent)
            )
        elif _is_worth_a_line(event):
            data = event.model_dump_json(exclude={"original"}, exclude_none=True)
            self._log.info("%s %s", event.name, data, extra=_about(event, traceparent))


def _complaint_in(output: Output) -> str | None:
    match output:
        case Emit(TaskEnded(outcome="refused") | Hold(state="refused") | DeadLetter() as event):
            return event.reason
        case OperatorWarning(reason):
            return reason
    return None


def _about(event: Event, traceparent: str | None) -> dict[str, object]:
    """The event's own `reason` and `message` become the line's."""
    fields = event.model_dump(mode="json", exclude={"original"}, exclude_none=True)
    return about(traceparent, event=event.name, **fields)


def _is_worth_a_line(event: Event) -> bool:
    return isinstance(event, Hold) or not isinstance(event, WorkerChanged | TaskEvent)
