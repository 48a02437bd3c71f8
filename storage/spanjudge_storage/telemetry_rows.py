"""Telemetry as rows of `internal.spans`, `internal.logs` and `internal.texts`, and back without loss."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from hashlib import blake2b
from itertools import compress
from operator import attrgetter
from typing import Any, NamedTuple

import orjson
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, convert, json, structs

from spanjudge_storage.columns import from_tuples
from spanjudge_storage.errors import TooLarge
from spanjudge_storage.telemetry import Attributes, Event, Link, LogRecord, Origin, Span, Telemetry

MAX_DEPTH = 200

_TEXT, _NUMBER, _TIME = pa.string(), pa.int64(), pa.uint64()
SPANS = pa.schema(
    {"trace_id": _TEXT, "span_id": _TEXT, "parent_span_id": _TEXT, "name": _TEXT, "start_ns": _TIME, "end_ns": _TIME}
    | {"service": _TEXT, "origin": _NUMBER, "kind": _NUMBER, "status": _NUMBER, "flags": _NUMBER, "size": _NUMBER}
    | {"attributes": _TEXT, "shared": _NUMBER, "extra": _TEXT}
)
LOGS = pa.schema(
    {"trace_id": _TEXT, "log_id": _TEXT, "traced": pa.bool_(), "span_id": _TEXT, "event_name": _TEXT, "time_ns": _TIME}
    | {"service": _TEXT, "origin": _NUMBER, "size": _NUMBER, "content": _TEXT, "shared": _NUMBER}
)
TEXTS = pa.schema({"id": _NUMBER, "text": _TEXT})


class _Extra(Struct, gc=False):
    """The column `extra`: the fields that few spans have, and then the paths that `_dumps` adds."""

    status_message: str = ""
    trace_state: str = ""
    dropped_attributes: int = 0
    dropped_events: int = 0
    dropped_links: int = 0
    events: Sequence[Event] = ()
    links: Sequence[Link] = ()
    exact: Sequence[list[Any]] = ()


_EXTRA = _Extra.__struct_fields__[:-1]
_extra_values = attrgetter(*_EXTRA)
_decode_extra = json.Decoder(_Extra).decode
_CONTENT = ("time_ns", "observed_ns", "body", "severity", "severity_text", "flags", "dropped_attributes")


class Packed(NamedTuple):
    """Rows of spans and log records, with every text that they refer to."""

    spans: pa.Table
    logs: pa.Table
    texts: pa.Table

    @property
    def holds_bytes(self) -> bool:
        """Whether any value is bytes, which the columns show only as base64."""
        columns = (self.spans["extra"], self.logs["content"], self.texts["text"])
        # `exact` is the last member, and a list of lists.
        inexact = (column.filter(pc.ends_with(column, "]]}")) for column in columns)
        return any(pc.any(pc.match_substring(column, '["bytes",')).as_py() for column in inexact)


def pack(telemetry: Telemetry, standing: frozenset[str] = frozenset()) -> Packed:
    """The attributes named in `standing` go to `texts`, so that a value which many records repeat is kept once."""
    texts = _Texts(standing)
    spans = [_span_row(span, texts) for span in telemetry.spans]
    logs = [_log_row(record, texts) for record in telemetry.logs]
    return Packed(from_tuples(SPANS, spans), from_tuples(LOGS, logs), from_tuples(TEXTS, list(texts.by_id.items())))


def unpack(packed: Packed, needs_events: Callable[[Span], bool] = lambda _: True) -> Telemetry:
    """The records again, in the rows' order. Records that share a text share its values, so do not change them.

    A span for which `needs_events` is false may come without its events.
    """
    texts = dict(zip(packed.texts["id"].to_pylist(), packed.texts["text"].to_pylist(), strict=True))
    origin = lru_cache(maxsize=None)(lambda key: Origin(**_loads(texts[key])))
    standing = lru_cache(maxsize=None)(lambda key: orjson.loads(f"{{{texts[key]}}}"))
    telemetry = Telemetry()
    names = "trace_id span_id parent_span_id name start_ns end_ns origin kind status flags attributes shared extra"
    for row in _rows(packed.spans, names, raw={"attributes", "extra"}):
        trace_id, span_id, parent, name, start, end, source, kind, status, flags, own, shared, extra = row
        attributes = orjson.loads(b"{%b}" % own) if own else {}
        if shared is not None:
            attributes.update(standing(shared))
        span = Span(trace_id, span_id, parent, name, start, end, attributes, origin(source), kind, status, "", flags)
        if extra and (needs_events(span) or not _holds_only_events(extra)):
            _add_extra(span, extra)
        telemetry.spans.append(span)
    names = "trace_id traced span_id event_name origin content shared"
    for trace_id, traced, span_id, event_name, source, content, shared in _rows(packed.logs, names, raw={"content"}):
        record = LogRecord(trace_id if traced else None, span_id, event_name, origin=origin(source), **_loads(content))
        if shared is not None:
            record.attributes.update(standing(shared))
        telemetry.logs.append(record)
    return telemetry


class _Texts:
    """The texts of one request. Records mostly share theirs, and each is encoded once."""

    def __init__(self, standing_names: frozenset[str]) -> None:
        self._standing_names = standing_names
        self.by_id: dict[int, bytes] = {}
        self._origin: Origin | None = None
        self._origin_columns: tuple[str | None, int] = (None, 0)
        self._standing: dict[tuple[tuple[str, str | int], ...], int] = {}

    def origin(self, origin: Origin) -> tuple[str | None, int]:
        if origin is not self._origin:
            text = _dumps({name: value for name, value in structs.asdict(origin).items() if value})
            self._origin, self._origin_columns = origin, (origin.service, self._add(text))
        return self._origin_columns

    def split(self, attributes: Attributes) -> tuple[Attributes, int | None]:
        """The record's own attributes, and the id of the text that holds the standing ones."""
        if not (names := self._standing_names.intersection(attributes)):
            return attributes, None
        own = attributes.copy()
        standing = {name: own.pop(name) for name in sorted(names)}
        # Only text is compared by value, since Python takes 1, 1.0 and True for equal.
        likeness = tuple([(name, value if type(value) is str else id(value)) for name, value in standing.items()])
        if (key := self._standing.get(likeness)) is None:
            try:
                key = self._standing[likeness] = self._add(orjson.dumps(standing)[1:-1])
            except TypeError:
                return attributes, None
        return own, key

    def _add(self, text: bytes) -> int:
        key = int.from_bytes(blake2b(text, digest_size=8).digest(), signed=True)
        self.by_id[key] = text
        return key


def _span_row(span: Span, texts: _Texts) -> tuple[Any, ...]:
    attributes, shared = texts.split(span.attributes)
    exact: list[list[Any]] = []
    own = _json(attributes, ["attributes"], exact)[1:-1]
    rare = _extra_values(span)
    extra = _extra_of(rare, exact) if any(rare) or exact else None
    service, origin = texts.origin(span.origin)
    return (
        span.trace_id,
        span.span_id,
        span.parent_span_id,
        span.name,
        span.start_ns,
        span.end_ns,
        service,
        origin,
        span.kind,
        span.status,
        span.flags,
        len(own) + len(extra or b""),
        own or None,
        shared,
        extra,
    )


def _extra_of(values: tuple[Any, ...], exact: list[list[Any]]) -> bytes:
    fields = dict(compress(zip(_EXTRA, values, strict=True), values))
    if events := fields.get("events"):
        fields["events"] = [
            each
            if each.dropped_attributes
            else {"name": each.name, "time_ns": each.time_ns, "attributes": each.attributes}
            for each in events
        ]
    return _dumps(fields, exact)


def _holds_only_events(extra: bytes) -> bool:
    """Members are in the order of `_Extra`. `exact` comes last, and is a list of lists."""
    return extra.startswith(b'{"events":') and b'],"links":' not in extra and extra.endswith(b"}]}")


def _add_extra(span: Span, extra: bytes) -> None:
    rare = _decode_extra(extra)
    if rare.exact:
        fields = orjson.loads(extra)
        _restore({**fields, "attributes": span.attributes}, rare.exact)
        rare = convert(fields, _Extra)
    span.status_message, span.trace_state = rare.status_message, rare.trace_state
    span.dropped_attributes, span.dropped_events = rare.dropped_attributes, rare.dropped_events
    span.dropped_links, span.events, span.links = rare.dropped_links, rare.events, rare.links


def _log_row(record: LogRecord, texts: _Texts) -> tuple[Any, ...]:
    attributes, shared = texts.split(record.attributes)
    content = _dumps({"attributes": attributes, **{name: getattr(record, name) for name in _CONTENT}})
    service, origin = texts.origin(record.origin)
    identity = orjson.dumps([record.trace_id, record.span_id, record.event_name, origin, shared])
    log_id = blake2b(identity + content, digest_size=16).hexdigest()
    place = (record.trace_id or log_id, log_id, record.trace_id is not None, record.span_id)
    time_ns = record.time_ns or record.observed_ns
    return (*place, record.event_name, time_ns, service, origin, len(content), content, shared)


def _rows(table: pa.Table, names: str, raw: set[str]) -> zip[tuple[Any, ...]]:
    columns = (table[name].cast(pa.large_binary()) if name in raw else table[name] for name in names.split())
    return zip(*(column.to_pylist() for column in columns), strict=True)


def _dumps(fields: dict[str, Any], exact: list[list[Any]] | None = None) -> bytes:
    """A JSON object, with a member `exact` that gives the type and path of each value that JSON cannot hold."""
    exact = exact or []
    text = _json(fields, [], exact)
    # What orjson returns holds on to kilobytes however short it is, and a copy does not.
    return orjson.dumps({**orjson.loads(text), "exact": exact}) if exact else bytes(memoryview(text))


def _loads(text: str | bytes) -> dict[str, Any]:
    fields: dict[str, Any] = orjson.loads(text)
    _restore(fields, fields.pop("exact", ()))
    return fields


def _restore(fields: dict[str, Any], exact: Iterable[list[Any]]) -> None:
    for kind, *path, last in exact:
        holder = fields
        for key in path:
            holder = holder[key]
        holder[last] = b64decode(holder[last]) if kind == "bytes" else Decimal(holder[last])


def _json(value: Any, path: list[Any], exact: list[list[Any]]) -> bytes:
    try:
        return orjson.dumps(value, structs.asdict)
    except TypeError:
        return orjson.dumps(_plain(value, path, exact))


def _plain(value: Any, path: list[Any], exact: list[list[Any]]) -> Any:
    if isinstance(value, Struct):
        value = structs.asdict(value)
    if len(path) > MAX_DEPTH:
        raise TooLarge(f"the value of {path[1]!r:.80} is nested more than {MAX_DEPTH} levels deep")
    match value:
        case dict():
            return {_plain(str(key), path, exact): _plain(item, [*path, key], exact) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item, [*path, index], exact) for index, item in enumerate(value)]
        case bytes():
            exact.append(["bytes", *path])
            return b64encode(value).decode()
        case Decimal():
            exact.append(["double", *path])
            return str(value)
        case str():
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        case int() if not -(2**63) <= value < 2**64:
            return str(value)
    return value
