"""What training jobs measure: the verdicts that later jobs follow, and the fleet's gain."""

import asyncio
import contextlib
import math

from google.protobuf.message import DecodeError
from prometheus_client import CollectorRegistry, Counter

from graphkiln.errors import InvalidInput
from graphkiln.options import check_choice
from graphkiln.service import submissions
from graphkiln.service.cache import Cache
from graphkiln.service.request_checks import check_counts
from graphkiln.store.digests import check_digest, key_of
from graphkiln.tasks import keys, records
from graphkiln_client._shared.choices import CALL_WAYS, ROUTES
from graphkiln_client.v1 import kiln_pb2

_LARGEST_FIGURE = 1e12
_LONGEST_MACHINE = 200
_MOST_MACHINES_SHOWN = 50


class JobMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, label: str, values: tuple[str, ...]) -> Counter:
            made = Counter(name, meaning, [label], "graphkiln", registry=registry)
            for value in values:
                made.labels(value)
            return made

        self.calls = counter("job_calls", "Calls that jobs have reported.", "way", CALL_WAYS)
        self.verdicts = counter("job_verdicts", "Timings that jobs finished.", "route", ROUTES)
        self.step_seconds = counter(
            "job_step_seconds",
            "The time of the calls whose routes were measured.",
            "route",
            ("plain", "chosen"),
        )


class JobReports:
    """One tenant's."""

    def __init__(self, cache: Cache, metrics: JobMetrics) -> None:
        self._cache = cache
        self._uploads = cache.store.uploads
        self._metrics = metrics

    async def verdict(self, key: str) -> kiln_pb2.GetVerdictResponse:
        check_digest(key)
        answer = kiln_pb2.GetVerdictResponse(toolchain=keys.toolchain())
        stored = await asyncio.to_thread(self._uploads.get_record, records.VERDICTS, _key(key))
        with contextlib.suppress(DecodeError):
            if stored:
                answer.verdict.CopyFrom(kiln_pb2.Verdict.FromString(stored))
        return answer

    async def verdicts_on(self, bare_id: str) -> list[kiln_pb2.Verdict]:
        def read() -> list[bytes | None]:
            table = _timings_of(bare_id)
            found = self._uploads.record_keys(table, since=0)[:_MOST_MACHINES_SHOWN]
            return self._uploads.map(lambda key: self._uploads.get_record(table, key), found)

        verdicts = []
        for stored in filter(None, await asyncio.to_thread(read)):
            with contextlib.suppress(DecodeError):
                verdicts.append(kiln_pb2.Verdict.FromString(stored))
        return sorted(verdicts, key=lambda each: each.machine)

    async def take(self, report: kiln_pb2.ReportStepsRequest) -> None:
        _check(report)
        if current := [each for each in report.verdicts if each.build == keys.build_key()]:
            async with self._cache.writing():
                await asyncio.to_thread(self._uploads.map, self._write, current)
        for verdict in report.verdicts:
            self._metrics.verdicts.labels(verdict.route).inc()
        for way, count in report.calls.items():
            self._metrics.calls.labels(way).inc(count)
        self._metrics.step_seconds.labels("plain").inc(report.plain_seconds)
        self._metrics.step_seconds.labels("chosen").inc(report.chosen_seconds)

    def _write(self, verdict: kiln_pb2.Verdict) -> None:
        for key in filter(None, (verdict.key, verdict.hint)):
            self._uploads.put_record(records.VERDICTS, _key(key), verdict.SerializeToString())
        for each in verdict.compilation_ids:
            if timed := submissions.read(self._cache.store, each):
                table = _timings_of(timed.bare_id)
                self._uploads.put_record(table, verdict.key, verdict.SerializeToString())


def _timings_of(bare_id: str) -> str:
    check_digest(bare_id)
    return f"{records.TIMINGS}/{bare_id}"


def _key(key: str) -> str:
    """Another build may compile the program better or worse."""
    return key_of(verdict=key, build=keys.build_key())


def _check(report: kiln_pb2.ReportStepsRequest) -> None:
    check_counts(report)
    report.DiscardUnknownFields()
    figures = [report.plain_seconds, report.chosen_seconds, *report.calls.values()]
    for way in report.calls:
        check_choice("way", way, CALL_WAYS)
    for verdict in report.verdicts:
        for digest in (verdict.key, *filter(None, [verdict.hint]), *verdict.compilation_ids):
            check_digest(digest)
        if len(verdict.machine) > _LONGEST_MACHINE:
            raise InvalidInput(f"A verdict's machine is longer than {_LONGEST_MACHINE} characters.")
        for route in (verdict.route, *verdict.step_seconds):
            check_choice("route", route, ROUTES)
        if verdict.route not in verdict.step_seconds or 0 in verdict.step_seconds.values():
            raise InvalidInput("A verdict needs a step time for its route, and none may be zero.")
        figures += verdict.step_seconds.values()
    if not all(math.isfinite(each) and 0 <= each <= _LARGEST_FIGURE for each in figures):
        raise InvalidInput(f"A report's times and counts lie between 0 and {_LARGEST_FIGURE:g}.")
