"""OpenLLMetry (Traceloop): its decorators' spans, and the numbered attributes of its older model spans."""

from collections.abc import Sequence

from spanjudge_collector.dialects import genai, langchain
from spanjudge_collector.dialects.flattened import Flattened
from spanjudge_collector.dialects.names import Names
from spanjudge_collector.dialects.reading import Kind, Reading
from spanjudge_collector.dialects.values import text
from spanjudge_storage.telemetry import Event, Span

MARKER = "traceloop.span.kind"
MARKERS = (MARKER, "llm.request.type", "traceloop.workflow.name")

_PROPERTY = "traceloop.association.properties."
_NAMES = Names(
    "openllmetry",
    over=genai.NAMES,
    agent=f"{_PROPERTY}lc_agent_name",
    request="traceloop.entity.input",
    answer="traceloop.entity.output",
    tool=("gen_ai.tool.name", "traceloop.entity.name"),
    call_id=("gen_ai.tool.call.id", f"{_PROPERTY}lc_tool_call_id"),
    arguments=("gen_ai.tool.call.arguments", "traceloop.entity.input"),
    result=("gen_ai.tool.call.result", "traceloop.entity.output"),
    source="traceloop.entity.name",
    query="traceloop.entity.input",
    documents=("gen_ai.retrieval.documents", "traceloop.entity.output"),
    finish_reason=("llm.response.finish_reason", "gen_ai.completion.0.finish_reason"),
    reasoning_tokens="llm.usage.reasoning_tokens",
)
STANDING = (
    "gen_ai.prompt.0.content",
    *(f"llm.request.functions.{index}.{field}" for index in range(128) for field in ("description", "parameters")),
)
SESSIONS = tuple(_PROPERTY + name for name in ("session_id", "thread_id", "conversation_id", "chat_id"))

_KINDS: dict[str | None, Kind] = {"agent": "agent", "tool": "tool", "workflow": "workflow", "handoff": "handoff"}
_REQUESTS: dict[str | None, Kind] = {"chat": "model", "completion": "model", "embedding": "other", "rerank": "other"}


def read(span: Span, events: Sequence[Event]) -> Reading | None:
    attributes = span.attributes
    own = text(attributes.get(MARKER))
    kind = _REQUESTS.get(text(attributes.get("llm.request.type"))) or genai.kind_of(attributes)
    if own in ("agent", "tool") or (own and kind in (None, "other")):
        kind = _KINDS.get(own, "other")
    if kind == "other" and attributes.get("gen_ai.task.name") == langchain.TOOLS_NODE:
        return Reading("workflow", _NAMES.dialect, runs_tools=True)
    if kind is None:
        return None
    reading = genai.read_as(kind, span, events, _NAMES)
    if kind == "agent":
        reading.agent = (own == "agent" and text(attributes.get("traceloop.entity.name"))) or reading.agent
    elif kind == "model" and reading.tools is None and "llm.request.functions.0.name" in attributes:
        reading.tools = Flattened(attributes, "llm.request.functions.")
    return reading
