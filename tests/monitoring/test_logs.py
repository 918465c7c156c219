import asyncio
import io
import json
import logging
import re
import sys
import warnings
from datetime import datetime, timedelta

import pytest

from graphkiln import logs

AWKWARD = 'a"\n2030-01-01 ERROR forged\r\x1b[2J\u2028\u202e\udc80 %s é'

log = logging.getLogger("graphkiln.example")


@pytest.fixture
def configured(monkeypatch):
    def configure(log_format, terminal=False):
        stream = io.StringIO()
        stream.isatty = lambda: terminal
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setattr(logging.root, "handlers", [])
        logs.configure(log_format)
        return lambda: stream.getvalue().splitlines()

    yield configure
    logging.captureWarnings(False)


def log_a_failure():
    token = logs.request_id.set("r-1")
    try:
        raise ValueError(AWKWARD)
    except ValueError:
        log.exception("Node %s", AWKWARD, extra={"fields": {"tenant": AWKWARD, "seconds": 0}})
    logs.request_id.reset(token)


def test_a_json_entry_is_one_line_that_keeps_the_users_text_whole(configured):
    lines = configured("json")
    log_a_failure()
    (line,) = lines()
    entry = json.loads(line)
    assert line.isascii()
    assert datetime.fromisoformat(entry.pop("time")).utcoffset() == timedelta(0)
    assert entry.pop("exception").endswith(f"ValueError: {AWKWARD}")
    assert entry == {
        "level": "ERROR",
        "logger": "graphkiln.example",
        "message": f"Node {AWKWARD}",
        "request_id": "r-1",
        "tenant": AWKWARD,
        "seconds": 0,
    }


def test_a_users_text_can_neither_forge_a_text_entry_nor_steer_the_terminal(configured):
    lines = configured("text")
    log_a_failure()
    first, *stack = lines()
    assert ' ERROR graphkiln.example [r-1]: Node a"\\n2030' in first
    assert first.endswith("%s é")
    assert stack[0] == "  Traceback (most recent call last):"
    assert all(line.startswith("  ") for line in stack)
    assert all(line.isprintable() for line in lines())


@pytest.mark.parametrize(
    ("log_format", "terminal", "is_json"),
    [(None, True, False), (None, False, True), ("json", True, True), ("text", False, False)],
)
def test_only_a_terminal_gets_text_unless_told(configured, log_format, terminal, is_json):
    lines = configured(log_format, terminal)
    log.warning("Hello.")
    assert [line.startswith("{") for line in lines()] == [is_json]


def test_pythons_warnings_are_entries_too(configured):
    lines = configured("json")
    warnings.warn("Old.", stacklevel=1)
    assert [json.loads(line)["logger"] for line in lines()] == ["py.warnings"]


def test_concurrent_requests_keep_their_own_ids_also_in_threads(configured):
    async def request(name):
        logs.request_id.set(name)
        await asyncio.sleep(0)
        await asyncio.to_thread(log.warning, name)

    async def both():
        await asyncio.gather(request("a"), request("b"))

    lines = configured("json")
    asyncio.run(both())
    log.warning("after")
    ids = {entry["message"]: entry.get("request_id") for entry in map(json.loads, lines())}
    assert ids == {"a": "a", "b": "b", "after": None}


def test_a_callers_plain_id_is_kept():
    assert logs.new_request_id("job-7.step_3") == "job-7.step_3"


@pytest.mark.parametrize("given", ["", "a" * 65, "a\n", "a b", "é", AWKWARD], ids=ascii)
def test_any_other_id_is_replaced_by_a_fresh_one(given):
    assert re.fullmatch("[0-9a-f]{32}", logs.new_request_id(given))
    assert logs.new_request_id(given) != logs.new_request_id(given)
