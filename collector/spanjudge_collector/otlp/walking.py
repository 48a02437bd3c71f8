"""From a parsed request to records. Protobuf's messages and the JSON shapes name their fields alike."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from spanjudge_collector.otlp.ids import SPAN_BYTES, TRACE_BYTES, required
from spanjudge_storage.errors import TooLarge
from spanjudge_storage.telemetry import Attributes, Event, Link, LogRecord, Origin, Span, Telemetry

MAX_RECORDS = 500_000


@dataclass(frozen=True, slots=True)
class Walker:
    """What differs between the encodings. Each may raise ValueError, which costs one record."""

    id: Callable[[Any, int], str | None]
    attributes: Callable[[Any], Attributes]
    value: Callable[[Any], Any]
    events: Callable[[Any], list[Event]]

    def telemetry(self, resource_spans: Sequence[Any] = (), resource_logs: Sequence[Any] = ()) -> Telemetry:
        telemetry = Telemetry()
        for records, origin in self._scopes(resource_spans, "scope_spans", "spans"):
            for span in records[:]:
                try:
                    telemetry.spans.append(self._span(span, origin))
                except ValueError as fault:
                    telemetry.rejected.append(f"span {span.name[:80]!r}: {fault}")
        for records, origin in self._scopes(resource_logs, "scope_logs", "log_records"):
            for record in records[:]:
                try:
                    telemetry.logs.append(self._log(record, origin))
                except ValueError as fault:
                    telemetry.rejected.append(f"log record {record.event_name[:80]!r}: {fault}")
        return telemetry

    def _scopes(self, resources: Sequence[Any], scopes: str, records: str) -> list[tuple[Any, Origin]]:
        _within_limit(resources, scopes, records)
        found = []
        for each in resources:
            resource = self.attributes(each.resource.attributes)
            for scoped in getattr(each, scopes):
                scope, urls = scoped.scope, (each.schema_url, scoped.schema_url)
                origin = Origin(resource, scope.name, scope.version, self.attributes(scope.attributes), *urls)
                found.append((getattr(scoped, records), origin))
        return found

    def _span(self, span: Any, origin: Origin) -> Span:
        status, events, links, id_of = span.status, span.events, span.links, self.id
        start, end = span.start_time_unix_nano, span.end_time_unix_nano
        checked_time(start | end)
        return Span(
            required(id_of(span.trace_id, TRACE_BYTES), "trace"),
            required(id_of(span.span_id, SPAN_BYTES), "span"),
            id_of(span.parent_span_id, SPAN_BYTES),
            span.name,
            start,
            end,
            self.attributes(span.attributes),
            origin,
            span.kind,
            status.code,
            status.message,
            span.flags,
            span.trace_state,
            span.dropped_attributes_count,
            span.dropped_events_count,
            span.dropped_links_count,
            self.events(events) if events else (),
            [self._link(link) for link in links] if links else (),
        )

    def _link(self, link: Any) -> Link:
        trace_id, span_id = self._context(link)
        attributes, dropped = self.attributes(link.attributes), link.dropped_attributes_count
        return Link(trace_id or "", span_id or "", attributes, link.trace_state, link.flags, dropped)

    def _log(self, record: Any, origin: Origin) -> LogRecord:
        return LogRecord(
            *self._context(record),
            record.event_name,
            checked_time(record.time_unix_nano),
            checked_time(record.observed_time_unix_nano),
            self.value(record.body),
            self.attributes(record.attributes),
            origin,
            record.severity_number,
            record.severity_text,
            record.flags,
            record.dropped_attributes_count,
        )

    def _context(self, record: Any) -> tuple[str | None, str | None]:
        """A link or a log record with an invalid id points to nothing, and is kept."""
        trace_id = span_id = None
        with suppress(ValueError):
            trace_id = self.id(record.trace_id, TRACE_BYTES)
            span_id = self.id(record.span_id, SPAN_BYTES)
        return trace_id, span_id


def _within_limit(resources: Sequence[Any], scopes: str, records: str) -> None:
    """Refuse a request from its lengths alone, before any record is read. Its resources and scopes count too."""
    counts = ([len(resources)], (len(getattr(each, scopes)) for each in resources))
    inner = (len(getattr(scope, records)) for each in resources for scope in getattr(each, scopes))
    if any(total > MAX_RECORDS for lengths in (*counts, inner) for total in accumulate(lengths)):
        raise TooLarge(f"a request may hold at most {MAX_RECORDS:,} records")


def checked_time(ns: int) -> int:
    if ns >> 64:
        raise ValueError("a time does not fit in 64 bits")
    return ns
