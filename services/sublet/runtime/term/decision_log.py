"""Logs a leader's decisions and warnings, and when its input becomes stale or current again."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping

from sublet.api.events import DeadLetter, Event, HoldChanged, TaskEnded, TaskEvent, WorkerChanged
from sublet.controllers.framework.controller import Emit, Now, OperatorWarning, Output
from sublet.controllers.wiring import Service
from sublet.runtime.telemetry.logs import about

STALE = "Input is stale, so no decisions are made: %s"
RATE_LIMIT_WINDOW_S = 10
MAX_LINES_PER_REASON = 50
"""The limit in one window for lines that any producer can cause: refusals, dead letters and warnings."""


def log_of(service: Service) -> logging.Logger:
    return logging.getLogger(f"sublet.{service.name}")


class DecisionLog:
    def __init__(self, service: Service, began: float) -> None:
        self._log = log_of(service)
        self._began = began
        self._stale = False
        self._lines_by_reason: Counter[str] = Counter()
        self._window_began = began

    def on_watermarks(self, watermarks: Mapping[str, float], time: float) -> None:
        if time >= self._window_began + RATE_LIMIT_WINDOW_S:
            self._close_window(time)
        # No watermark can have arrived before the term began.
        silent = [source for source, at in watermarks.items() if Now(time, max(at, self._began)).stale]
        if silent and not self._stale:
            why = f"nothing current from {', '.join(silent)}."
            self._log.warning(STALE, why, extra=about(reason="Stale"))
        elif self._stale and not silent:
            self._log.info("Input is current again.", extra=about(reason="Current"))
        self._stale = bool(silent)

    def on_outputs(self, outputs: Iterable[Output]) -> None:
        for each in outputs:
            if (reason := _rate_limited_reason(each)) is not None:
                self._lines_by_reason[reason] += 1
                if self._lines_by_reason[reason] > MAX_LINES_PER_REASON:
                    continue
            if isinstance(each, OperatorWarning):
                self._log.warning("%s", each.message, extra=about(reason=each.reason))
            elif isinstance(each, Emit):
                self._on_event(each.event, each.cause.traceparent)

    def _close_window(self, time: float) -> None:
        for reason, count in self._lines_by_reason.items():
            if (more := count - MAX_LINES_PER_REASON) > 0:
                self._log.warning(
                    "%d more lines of %s were left out.", more, reason, extra=about(reason=reason)
                )
        self._lines_by_reason.clear()
        self._window_began = time

    def _on_event(self, event: Event, traceparent: str | None) -> None:
        if isinstance(event, TaskEnded) and event.outcome == "refused":
            about_task = event.task, event.tenant, event.message
            self._log.warning("Task %r of %r is refused: %r", *about_task, extra=_about(event, traceparent))
        elif _is_logged(event):
            data = event.model_dump_json(exclude={"original"}, exclude_none=True)
            self._log.info("%s %s", event.name, data, extra=_about(event, traceparent))


def _rate_limited_reason(output: Output) -> str | None:
    match output:
        case Emit(TaskEnded(outcome="refused") | HoldChanged(state="refused") | DeadLetter() as event):
            return event.reason
        case OperatorWarning(reason):
            return reason
    return None


def _about(event: Event, traceparent: str | None) -> dict[str, object]:
    """The event's own `reason` and `message` become those of the JSON line."""
    fields = event.model_dump(mode="json", exclude={"original"}, exclude_none=True)
    return about(traceparent, event=event.name, **fields)


def _is_logged(event: Event) -> bool:
    return isinstance(event, HoldChanged) or not isinstance(event, WorkerChanged | TaskEvent)
