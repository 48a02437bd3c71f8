"""OpenAI's Agents SDK: what its spans mean under any instrumentation, and what OpenTelemetry's first one prints."""

import re
from typing import Any

from spanjudge_collector.dialects.reading import OTHER, Reading
from spanjudge_collector.dialects.reprs import response_item
from spanjudge_collector.dialects.values import literal, mapping, parsed, text
from spanjudge_storage.telemetry import Span

SHARED_SCOPE = "opentelemetry.instrumentation.openai_agents"
"""Of both OpenLLMetry's package and OpenTelemetry's `-v2`."""
NEWER_SCOPE = "opentelemetry.instrumentation.genai.openai_agents"

_SCOPE = re.compile("openai[-_]agents")
_NOT_FOUND = re.compile(r"""(?:\{"message": ?")?Tool not found(?:.*?["']tool_name["']: ?["']([^"']+)["'])?""")
_NOT_IN_A_NAME = re.compile("[^a-zA-Z0-9_]")
_PRINTED_REPLY = re.compile(r"\{'(?:content|id)': .*'(?:role': 'assistant|object': 'response)'", re.DOTALL)


def is_own(span: Span) -> bool:
    return _SCOPE.search(span.origin.scope_name) is not None


def hides_handoffs(span: Span) -> bool:
    return span.origin.scope_name == NEWER_SCOPE


def handoff_tool(agent: str) -> str:
    """The tool through which the model asks for this agent, unless the application has renamed it."""
    return _NOT_IN_A_NAME.sub("_", f"transfer_to_{agent}").lower()


def with_refusal(reading: Reading, span: Span) -> Reading:
    """For a span with an error. A call of an unknown tool has no span, but marks the turn in which it was asked for."""
    # Logfire has the error in an attribute.
    refusal = _NOT_FOUND.match(span.status_message or text(span.attributes.get("error")) or "")
    if refusal is None or not is_own(span) or reading.kind not in ("agent", "workflow", "other"):
        return reading
    if reading is OTHER:
        reading = Reading("workflow", "")
    reading.refused = refusal[1] or ""
    return reading


def mend(reading: Reading, span: Span) -> None:
    if reading.agent == "OpenAI Agent" and reading.kind != "agent":
        reading.agent = None  # A placeholder that `-v2` puts on every step.
    if reading.kind == "tool" or type(reading.output) is not str:
        return
    reading.output = found = parsed(reading.output)
    for message in map(mapping, found) if type(found) is list else ():
        if len(found) > 1:
            # These are the items of one reply. With a finish reason each, they would be read as alternatives.
            message.pop("finish_reason", None)
        if span.name.startswith("openai.") or type(parts := message.get("parts")) is not list:
            continue
        if len(found) == len(parts) == 1 and (whole := _printed_reply(parts[0])):
            reading.output = whole
        else:
            message["parts"] = [response_item(part) for part in parts]
            # Of a reply that has text, `-v2` keeps only the text.
            reading.partial = message["parts"] == parts


def _printed_reply(part: Any) -> Any:
    """A chat message, or a streamed call's whole response, that was written as Python prints a dictionary."""
    said = mapping(part).get("content")
    if type(said) is not str or not _PRINTED_REPLY.match(said):
        return None
    whole = literal(said)
    return whole if type(whole) is dict else [{"role": "assistant", "parts": [{"type": "unread call"}]}]
