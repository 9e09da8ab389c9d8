"""Log formatters for text and JSON. Both keep a message on one line, whatever names it quotes."""

import json
import logging
from textwrap import indent

from sublet.api.units import format_time


def about(traceparent: str | None = None, **fields: object) -> dict[str, object]:
    """Build a log call's `extra`: the fields that a JSON line adds, or overrides."""
    if traceparent:
        _, fields["trace_id"], fields["span_id"], _ = traceparent.split("-")
    return {"fields": fields}


class TextLines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return _printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        """A traceback is indented, so that none of its lines can pass for a record."""
        line, newline, traceback = super().format(record).partition("\n")
        return line + newline + indent("\n".join(map(_printable, traceback.split("\n"))), "    ")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_time(record.created),
            "level": record.levelname.lower(),
            "service": record.name.removeprefix("sublet.").partition(".")[0],
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, separators=(",", ":"))


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)
