"""OpenTelemetry's GenAI conventions, old and new, with content in attributes, span events or log records.

Pydantic AI, Microsoft's Agent Framework, Semantic Kernel, AutoGen, Koog and Vercel's AI SDK 7 all speak them.
"""

from collections.abc import Sequence

from spanjudge_collector.dialects import crewai
from spanjudge_collector.dialects.flattened import Flattened
from spanjudge_collector.dialects.message_events import prompt_in, reply_in
from spanjudge_collector.dialects.names import Names
from spanjudge_collector.dialects.quirks import MENDS
from spanjudge_collector.dialects.reading import OTHER, UNNAMED, Kind, Reading
from spanjudge_collector.dialects.values import mapping, parsed, text
from spanjudge_storage.telemetry import Attributes, Event, Span

OPERATION = "gen_ai.operation.name"

NAMES = Names(
    "genai",
    agent="gen_ai.agent.name",
    model=("gen_ai.response.model", "gen_ai.request.model"),
    provider=("gen_ai.provider.name", "gen_ai.system"),
    prompt=("gen_ai.input.messages", "gen_ai.prompt", "gen_ai.request.messages", "request_data"),
    reply=("gen_ai.output.messages", "gen_ai.completion", "response_data"),
    request="gen_ai.input.messages",
    answer=("gen_ai.output.messages", "final_result"),
    instructions="gen_ai.system_instructions",
    tools="gen_ai.tool.definitions",
    finish_reason=("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason", "anthropic.message.stop_reason"),
    response_id="gen_ai.response.id",
    continues="gen_ai.request.previous_response.id",
    input_tokens=("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
    output_tokens=("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
    cache_read_tokens=("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
    cache_write_tokens=(
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
    ),
    reasoning_tokens=("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens"),
    tool="gen_ai.tool.name",
    call_id="gen_ai.tool.call.id",
    arguments=(
        "gen_ai.tool.call.arguments",
        "tool_arguments",
        "gen_ai.tool.arguments",
        "gen_ai.tool.input",
        "input.value",
    ),
    result=("gen_ai.tool.call.result", "tool_response", "gen_ai.tool.result", "gen_ai.tool.output", "output.value"),
    source="gen_ai.data_source.id",
    query="gen_ai.retrieval.query.text",
    documents="gen_ai.retrieval.documents",
)
STANDING = ("gen_ai.system_instructions", "gen_ai.tool.definitions", "model_request_parameters", "logfire.json_schema")
SESSIONS = ("gen_ai.conversation.id",)

_MODEL_OPERATIONS = (
    *("chat", "generate_content", "text_completion", "realtime_inference"),
    *("chat.completions", "chat.streaming_completions", "text.completions", "completion", "responses"),
)
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(_MODEL_OPERATIONS, "model"),
    **dict.fromkeys(("retrieval", "retrieve", "vector_db_retrieve"), "retrieval"),
    **dict.fromkeys(("handoff", "agent_handoff"), "handoff"),
    **dict.fromkeys(("create_agent", "embeddings", "fetch_response", "agent_step", "rerank"), "other"),
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "plan": "plan",
}
_UNMISTAKABLE = ("invoke_agent", "invoke_workflow", "execute_tool")
_DETAILS = {"gen_ai.client.inference.operation.details", "gen_ai.content.prompt", "gen_ai.content.completion"}
_SIGNS_OF_A_STEP = ("gen_ai.tool.name", "gen_ai.tool.call.id", "gen_ai.output.messages", "gen_ai.usage.input_tokens")


def read(span: Span, events: Sequence[Event]) -> Reading | None:
    kind = kind_of(span.attributes)
    if kind is None:
        return None
    reading = read_as(kind, span, events, NAMES)
    if kind == "agent" and not crewai.MARKERS.isdisjoint(span.attributes):
        crewai.add_task(reading, span.attributes)
    elif span.origin.scope_name in MENDS and reading is not OTHER:
        MENDS[span.origin.scope_name](reading, span)
    return reading


def read_broken_off(span: Span) -> Reading | None:
    """Some emitters set attributes only on success. The conventions' name for the span still tells its operation."""
    operation, _, target = span.name.partition(" ")
    if not target or not (operation in _UNMISTAKABLE or span.origin.scope_name.startswith("openlit.")):
        return None
    kind = kind_of({OPERATION: operation})
    return None if kind is None or kind == "other" else read_as(kind, span, (), NAMES)


def kind_of(attributes: Attributes) -> Kind | None:
    operation = attributes.get(OPERATION)
    if type(operation) is str and operation in _KINDS:
        return _KINDS[operation]
    if not operation or type(operation) is not str:
        if "gen_ai.tool.name" in attributes:
            return "tool"
        if "agent_name" in attributes and "model_name" in attributes:
            return "agent"
        if "gen_ai.request.model" not in attributes:
            return None
        return "other" if "embed" in str(attributes["gen_ai.request.model"]) else "model"
    if operation.startswith("invoke_"):
        return "workflow"
    if operation.endswith(("_memory", "_memory_store")):
        return "other"
    return "unread" if attributes.keys() & _SIGNS_OF_A_STEP else "other"


def read_as(kind: Kind, span: Span, events: Sequence[Event], names: Names) -> Reading:
    """Read a span by a table that extends `NAMES`, with the content wherever these conventions allow it."""
    if kind == "other":
        return OTHER
    attributes = span.attributes
    for event in events:
        if event.name in _DETAILS:
            attributes = {**attributes, **event.attributes}
    reading = names.read(kind, attributes)
    if kind == "tool":
        reading.name = reading.name or f"{span.name} ".removeprefix("execute_tool ").strip() or UNNAMED
        reading.hands_over = attributes.get("gen_ai.transfer.mode") == "pass_control"
    elif kind == "agent" and reading.agent is None:
        reading.agent = text(attributes.get("agent_name")) or span.name.partition("invoke_agent ")[2] or None
    if kind != "tool" and (reading.input is None or reading.output is None):
        _add_older_content(reading, attributes, events)
    return reading


def _add_older_content(reading: Reading, attributes: Attributes, events: Sequence[Event]) -> None:
    """Each message is an event. Some emitters list those in an attribute, or number them as attributes instead."""
    if "events" in attributes and type(listed := parsed(attributes["events"])) is list:
        events = [*events, *(Event(text(body.get("event.name")) or "", 0, body) for body in map(mapping, listed))]
    numbered = reading.kind == "model"
    if reading.input is None:
        reading.input = prompt_in(events) or (Flattened(attributes, "gen_ai.prompt.") if numbered else None)
    if reading.output is None:
        reading.output = reply_in(events) or (Flattened(attributes, "gen_ai.completion.") if numbered else None)
