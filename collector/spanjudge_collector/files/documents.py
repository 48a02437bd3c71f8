"""Telling a JSON record's format from its content."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from spanjudge_collector.files import atif, flat, jaeger, langfuse, messages, mlflow, zipkin
from spanjudge_collector.files.conversation import Conversation, spans_of
from spanjudge_collector.files.fields import as_text, derived_id, parse
from spanjudge_collector.files.records import Record
from spanjudge_collector.otlp.from_json import decode_strict, decode_tree
from spanjudge_storage.errors import SpanjudgeError
from spanjudge_storage.telemetry import Telemetry

UNKNOWN = "not a known trace format"
EXPECTED = (
    "expected OTLP (JSON or protobuf), Jaeger, Tempo, Zipkin, a list of spans, a Langfuse or MLflow export, ATIF,"
    " or a list of chat messages"
)

_OTLP_OPENING = re.compile(rb'\{\s*"resource(Spans|Logs|Metrics)"')
_OTLP_KEYS = {"batches"} | {
    key for signal in ("spans", "logs", "metrics") for key in (f"resource_{signal}", f"resource{signal.title()}")
}
_ENVELOPES = ("data", "result", "trace", "traces", "spans", "observations", "simulations")
_MAX_ENVELOPES = 4


class NotJson(Exception):
    """The record is not one JSON value."""


def opens_otlp(body: bytes) -> bool:
    return bool(_OTLP_OPENING.match(body))


def is_empty(body: bytes) -> bool:
    """Whether the record is only an empty list or envelope."""
    with suppress(ValueError, RecursionError):
        return len(body) < 4096 and not any(_documents(parse(body), ""))
    return False


def decode(record: Record) -> Telemetry:
    """Strict OTLP, which is most of what is read, goes straight to its decoder."""
    if opens_otlp(record.body) and (strict := decode_strict(record.body)):
        return strict
    try:
        tree = parse(record.body)
    except (ValueError, RecursionError) as error:
        raise NotJson(error) from None
    telemetry = Telemetry()
    earlier: Counter[str] = Counter()
    for place, document in _documents(tree, ""):
        try:
            found = _read(document, record.copy, earlier)
        except (ValueError, SpanjudgeError) as fault:
            found = Telemetry(rejected=[str(fault)])
        except RecursionError:
            found = Telemetry(rejected=["the JSON is nested too deeply"])
        telemetry.spans += found.spans
        telemetry.logs += found.logs
        telemetry.rejected += (cause if cause == UNKNOWN else place + cause for cause in found.rejected)
    return telemetry


def _documents(tree: Any, place: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """What arrays and envelopes such as `{"data": [...]}` hold."""
    if depth < _MAX_ENVELOPES and isinstance(tree, list) and not messages.is_conversation(tree):
        for number, item in enumerate(tree, 1):
            yield from _documents(item, f"item {number}: ", depth + 1)
    elif depth < _MAX_ENVELOPES and (key := _envelope(tree)):
        yield from _documents(tree[key], place, depth + 1)
    else:
        yield place, tree


def _envelope(tree: Any) -> str | None:
    held = (key for key in _ENVELOPES if isinstance(tree, dict) and isinstance(tree.get(key), list | dict))
    key = next(held, None)
    return None if not key or _span_format(tree) or _conversation_format(tree) else key


def _read(document: Any, copy: int, earlier: Counter[str]) -> Telemetry:
    if isinstance(document, dict) and (read := _span_format(document)):
        return read(document)
    if read_conversation := _conversation_format(document):
        content = derived_id(16, as_text(document))
        earlier[content] += 1
        return Telemetry(spans_of(read_conversation(document), content, (copy, earlier[content])))
    return Telemetry(rejected=[UNKNOWN])


def _span_format(document: dict[str, Any]) -> Callable[[dict[str, Any]], Telemetry] | None:
    if document.keys() & _OTLP_KEYS:
        return decode_tree
    if document.keys() & {"scopeSpans", "scope_spans", "instrumentationLibrarySpans"}:
        return lambda resource: decode_tree({"resourceSpans": [resource]})
    return next((each.read for each in (jaeger, mlflow, langfuse, zipkin, flat) if each.matches(document)), None)


def _conversation_format(document: Any) -> Callable[[Any], Conversation] | None:
    return next((each.read for each in (atif, messages) if each.matches(document)), None)
