"""Decoding OTLP JSON."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from spanjudge_collector.otlp import json_shape as shape
from spanjudge_collector.otlp.ids import from_text
from spanjudge_collector.otlp.values import MAX_DEPTH, TOO_DEEP, Signal, double, lenient_json
from spanjudge_collector.otlp.walking import Walker, checked_time
from spanjudge_storage.errors import SpanjudgeError, TooLarge
from spanjudge_storage.telemetry import Attributes, Event, Telemetry

_STRICT = msgspec.json.Decoder(shape.Request, strict=False)


def decode_json(signal: Signal | None, body: bytes) -> Telemetry:
    """An export request's records. Given a signal, refuses a request that holds only another. Metrics are not kept."""
    with _refusals():
        request = _strict(body) or _loose(lenient_json(body))
        held = {"traces": request.resource_spans, "logs": request.resource_logs, "metrics": request.resource_metrics}
        if signal and not held[signal] and (other := next((name for name in held if held[name]), None)):
            raise SpanjudgeError(f"this is not a {signal} request: it holds {other}, so check the path")
        return _telemetry(request)


def decode_strict(body: bytes) -> Telemetry | None:
    """As `decode_json` with no signal, but None for anything other than the strict form."""
    with _refusals():
        request = _strict(body)
        return _telemetry(request) if request else None


def decode_tree(tree: Any) -> Telemetry:
    """As `decode_json` with no signal, for a request that is already parsed."""
    with _refusals():
        return _telemetry(_loose(tree))


def attributes_of(pairs: list[Any]) -> Attributes:
    """A parsed list of OTLP keys and values. Raises ValueError for another shape."""
    strict = shape.strict_form(pairs, shape.Pair)
    return _attributes(msgspec.convert(strict, list[shape.Pair], strict=False))


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise TooLarge("the JSON is nested too deeply") from None
    except ValueError as fault:
        raise SpanjudgeError(f"not valid OTLP JSON: {fault}") from None


def _strict(body: bytes) -> shape.Request | None:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return _STRICT.decode(body)
    return None


def _loose(tree: Any) -> shape.Request:
    strict = shape.strict_form(tree)
    if tree and not strict and not any(key.startswith("resource") for key in tree):
        raise SpanjudgeError("not OTLP JSON: expected the key resourceSpans or resourceLogs")
    return msgspec.convert(strict, shape.Request, strict=False)


def _telemetry(request: shape.Request) -> Telemetry:
    return Walker(from_text, _attributes, _value, _events).telemetry(request.resource_spans, request.resource_logs)


def _events(events: Iterable[shape.Event]) -> list[Event]:
    return [
        Event(each.name, checked_time(each.time_unix_nano), _attributes(each.attributes), each.dropped_attributes_count)
        for each in events
    ]


def _attributes(pairs: Iterable[shape.Pair], depth: int = 0) -> Attributes:
    return {
        pair.key: (value := pair.value) and (value.string_value or value.int_value or _value(value, depth))
        for pair in pairs
    }


def _value(value: shape.Value | None, depth: int = 0) -> Any:
    if value is None:
        return None
    if value.int_value is not None:
        return value.int_value
    if value.double_value is not None:
        return double(value.double_value)
    if depth >= MAX_DEPTH and (value.array_value or value.kvlist_value):
        raise ValueError(TOO_DEEP)
    if value.array_value is not None:
        return [_value(item, depth + 1) for item in value.array_value.values]
    if value.kvlist_value is not None:
        return _attributes(value.kvlist_value.values, depth + 1)
    if value.string_value is not None:
        return value.string_value
    return value.bytes_value if value.bool_value is None else value.bool_value
