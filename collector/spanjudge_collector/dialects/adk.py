"""Google's Agent Development Kit. Its first schema holds whole Gemini requests and responses in attributes."""

import re
from collections.abc import Sequence

from spanjudge_collector.dialects import genai, openinference
from spanjudge_collector.dialects.names import Names
from spanjudge_collector.dialects.reading import OTHER, Kind, Reading
from spanjudge_collector.dialects.usage import add_usage
from spanjudge_collector.dialects.values import mapping, text
from spanjudge_storage.telemetry import Event, Span

SCOPE = "gcp.vertex.agent"
_REQUEST, _RESPONSE = f"{SCOPE}.llm_request", f"{SCOPE}.llm_response"
_ARGUMENTS, _RESULT = f"{SCOPE}.tool_call_args", f"{SCOPE}.tool_response"
MARKERS = (f"{SCOPE}.event_id", _REQUEST, _ARGUMENTS)

_NAMES = Names("adk", over=genai.NAMES)
# The models that ADK's own Gemini and Claude clients take. LiteLLM's names for the same begin with a provider.
_COUNTS_REASONING_APART = re.compile(
    r"(?:gemini|gemma|claude|model-optimizer)-|(?:projects|publishers|models|tunedModels)/"
    r"|apigee/(?!openai/)(?:.*/)?gemini-"
)
SESSIONS = (f"{SCOPE}.session_id",)


def read(span: Span, events: Sequence[Event]) -> Reading | None:
    attributes = span.attributes
    if attributes.get("gen_ai.tool.name") == "(merged tools)" or span.name.startswith("tool_response"):
        return OTHER
    kind: Kind | None = "tool" if _ARGUMENTS in attributes else genai.kind_of(attributes)
    if kind is None or openinference.MARKER in attributes:
        return None
    reading = genai.read_as(kind, span, events, _NAMES)
    if kind == "tool":
        reading.name = _in_brackets(span.name, "tool_call") or reading.name
        # With content capture off, both are "{}". A tool that ran never has an empty response.
        if attributes.get(_RESULT) != "{}" or attributes.get(_ARGUMENTS) != "{}":
            reading.input = attributes.get(_ARGUMENTS, reading.input)
            reading.output = attributes[_RESULT] if attributes.get(_RESULT, "{}") != "{}" else reading.output
    elif kind == "model":
        reading.detached = span.name == "call_llm"
        if reading.reasoning_tokens:
            _count_reasoning_once(reading, text(attributes.get("gen_ai.request.model")))
        if attributes.get(_REQUEST, "{}") != "{}":
            reading.input = mapping(attributes[_REQUEST]) or attributes[_REQUEST]
            reading.tools = reading.tools or mapping(mapping(reading.input).get("config")).get("tools")
        if attributes.get(_RESPONSE, "{}") != "{}":
            reading.output = mapping(attributes[_RESPONSE]) or attributes[_RESPONSE]
            add_usage(reading, mapping(reading.output).get("usage_metadata"))
    return reading


def _count_reasoning_once(reading: Reading, model: str | None) -> None:
    """ADK adds reasoning to the output count, as is right for Gemini. Through LiteLLM or OpenAI it is there already."""
    reasoning, output = reading.reasoning_tokens or 0, reading.output_tokens or 0
    if model and not _COUNTS_REASONING_APART.match(model) and output >= 2 * reasoning:
        reading.output_tokens = output - reasoning


def read_unmarked(span: Span) -> Reading | None:
    """Early versions tell a run and an agent only by the span's name."""
    if agent := _in_brackets(span.name, "agent_run"):
        return Reading("agent", _NAMES.dialect, agent=agent)
    is_run = span.name.startswith("invocation") and span.origin.scope_name == SCOPE
    return Reading("workflow", _NAMES.dialect) if is_run else None


def _in_brackets(name: str, prefix: str) -> str | None:
    return name[len(prefix) + 2 : -1] if name.startswith(f"{prefix} [") and name.endswith("]") else None
