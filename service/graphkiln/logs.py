"""Logs for a person or for a collector, each line with the id of the request that caused it."""

import json
import logging
import re
import sys
import uuid
from contextvars import ContextVar
from datetime import UTC, datetime

from graphkiln_client._shared.wording import printable

request_id: ContextVar[str] = ContextVar("request_id", default="")
"""Empty outside a request."""

_PLAIN_ID = re.compile(r"[A-Za-z0-9._:-]{1,64}")


def new_request_id(given: str) -> str:
    """The caller's own id if it can go into a header and a log as it is, or else a fresh one."""
    return given if _PLAIN_ID.fullmatch(given) else uuid.uuid4().hex


def configure(log_format: str | None = None) -> None:
    """Logs to standard error as `text` or `json`; with neither, a terminal alone gets text."""
    as_text = log_format == "text" or (log_format != "json" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_TextFormatter() if as_text else _JsonFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)


class _JsonFormatter(logging.Formatter):
    """`extra={"fields": {...}}` adds to an entry."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_id.get(),
            "exception": self.formatException(record.exc_info) if record.exc_info else "",
        }
        present = {name: value for name, value in entry.items() if value}
        return json.dumps(present | getattr(record, "fields", {}), default=str)


class _TextFormatter(logging.Formatter):
    """Only an entry starts at the margin, so a user's text cannot pass for one."""

    def format(self, record: logging.LogRecord) -> str:
        request = f" [{request_id.get()}]" if request_id.get() else ""
        source = f"{self.formatTime(record)} {record.levelname} {record.name}{request}"
        stack = self.formatException(record.exc_info).split("\n") if record.exc_info else []
        return "\n  ".join(map(printable, [f"{source}: {record.getMessage()}", *stack]))
