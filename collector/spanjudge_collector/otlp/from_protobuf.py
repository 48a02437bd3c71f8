"""Decoding OTLP protobuf."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from spanjudge_collector.otlp.broken_text import mended
from spanjudge_collector.otlp.ids import from_bytes
from spanjudge_collector.otlp.protobuf_events import Events
from spanjudge_collector.otlp.protobuf_values import MESSAGES, Values
from spanjudge_collector.otlp.values import Signal
from spanjudge_collector.otlp.walking import Walker
from spanjudge_storage.errors import SpanjudgeError
from spanjudge_storage.telemetry import Telemetry

_REQUESTS = {"traces": "TracesData", "logs": "LogsData"}
_SCOPES_CHECKED = 1000


def decode_protobuf(signal: Signal, body: bytes) -> Telemetry:
    """An export request's records. Metrics are not kept. Equal values may be one object, so do not change them."""
    if signal not in _REQUESTS:
        return Telemetry()
    try:
        try:
            return _telemetry(signal, body)
        except DecodeError:
            return _telemetry(signal, mended(_REQUESTS[signal], body))
    except DecodeError:
        cause = "it is cut off, nested too deeply, or another kind of message"
        raise SpanjudgeError(f"not an OTLP {signal} request in protobuf: {cause}") from None


def _telemetry(signal: Signal, body: bytes) -> Telemetry:
    request, values, events = MESSAGES[_REQUESTS[signal]].FromString(body), Values(), Events()
    walker = Walker(from_bytes, values.attributes, values.value, events.listed)
    if signal == "traces":
        resources = request.resource_spans
        _expect(signal, (scope.spans for each in resources for scope in each.scope_spans))
        telemetry = walker.telemetry(resource_spans=resources)
    else:
        resources = request.resource_logs
        _expect(signal, (scope.log_records for each in resources for scope in each.scope_logs))
        telemetry = walker.telemetry(resource_logs=resources)
    events.fill(values)
    values.fill()
    return telemetry


def _expect(signal: Signal, scopes: Iterable[Sequence[Message]]) -> None:
    """One signal's bytes parse as another's, but leave known fields with the wrong wire type."""
    for record in (records[0] for records in islice(scopes, _SCOPES_CHECKED) if records):
        unknown: Any = UnknownFieldSet(record)
        if any(field.field_number in record.DESCRIPTOR.fields_by_number for field in unknown):
            raise SpanjudgeError(f"this is not a {signal} request: it holds another signal, so check the path")
