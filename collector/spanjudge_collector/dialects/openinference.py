"""OpenInference: LangChain, LlamaIndex, OpenAI's Agents SDK, CrewAI, smolagents, DSPy and the providers' clients."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from spanjudge_collector.dialects import crewai, dspy, genai, langchain
from spanjudge_collector.dialects.flattened import Flattened
from spanjudge_collector.dialects.names import Names
from spanjudge_collector.dialects.reading import OTHER, Kind, Reading
from spanjudge_collector.dialects.values import mapping, text
from spanjudge_storage.telemetry import Attributes, Event, Span

MARKER = "openinference.span.kind"

_NAMES = Names(
    "openinference",
    over=genai.NAMES,
    agent="agent.name",
    input="input.value",
    output="output.value",
    prompt="llm.input_messages",
    reply="llm.output_messages",
    model="llm.model_name",
    provider=("llm.provider", "llm.system"),
    finish_reason="llm.finish_reason",
    input_tokens="llm.token_count.prompt",
    output_tokens="llm.token_count.completion",
    cache_read_tokens="llm.token_count.prompt_details.cache_read",
    cache_write_tokens="llm.token_count.prompt_details.cache_write",
    reasoning_tokens="llm.token_count.completion_details.reasoning",
    tool="tool.name",
    call_id=("tool.id", "tool_call.id"),
)
_TOOL_SCHEMAS = [f"llm.tools.{index}.tool.json_schema" for index in range(128)]
STANDING = (
    *_TOOL_SCHEMAS,
    "llm.input_messages.0.message.content",
    "llm.input_messages.0.message.contents.0.message_content.text",
    "tool.description",
    "tool.parameters",
)
SESSIONS = ("session.id",)

_KINDS: dict[str, Kind] = {
    "LLM": "model",
    "TOOL": "tool",
    "AGENT": "agent",
    "CHAIN": "workflow",
    "RETRIEVER": "retrieval",
    **dict.fromkeys(("EMBEDDING", "RERANKER", "PROMPT", "UNKNOWN"), "other"),
    **dict.fromkeys(("GUARDRAIL", "EVALUATOR"), "aside"),
}
_LANGCHAIN_AGENT = re.compile(r'"lc_agent_name": ?"([^"\\]+)"')
_LANGCHAIN_CALL = re.compile(r'"lc_tool_call_id": ?"([^"\\]+)"')
_PREVIOUS_RESPONSE = re.compile(r'"previous_response_id": ?"([^"]+)"')
_LLAMAINDEX_AGENT = re.compile(r"current_agent_name='([^'\\]+)'")
_AGENT_IN_SPAN_NAME = re.compile(r"(?:agent_run \[|invoke_agent )?(.*?)(?:\]|\.a?run|\._?execute\w*)?", re.DOTALL)


def read(span: Span, events: Sequence[Event]) -> Reading:
    attributes = span.attributes
    kind = _KINDS.get(str(attributes[MARKER]).upper(), "unread")
    if kind == "other" or (kind == "model" and span.name.endswith("._prepare_chat_with_tools")):
        return OTHER
    reading = _NAMES.read(kind, attributes)
    for event in events:
        if event.name == span.origin.scope_name:
            reading.input = reading.input or _moved_content(event, "input")
            reading.output = reading.output or _moved_content(event, "output")
    metadata = text(attributes.get("metadata")) or ""
    if named := _LANGCHAIN_AGENT.search(metadata):
        reading.agent = named[1]
        if kind == "workflow" and span.name == reading.agent:
            reading.kind = "agent"
    if kind == "model":
        sent, returned, scope = reading.input, reading.output, span.origin.scope_name
        _add_messages(reading, attributes)
        if scope == dspy.SCOPE:
            dspy.add_exchange(reading, sent, returned)
        # Anthropic's client makes spans of its own, which a stream's span does not hold.
        reading.detached = "langchain" in scope or (span.parent_span_id is None and "anthropic" in scope)
    elif kind == "tool":
        _name_tool(reading, span, metadata)
    elif kind == "retrieval":
        reading.name, reading.output = span.name, Flattened(attributes, "retrieval.documents.", reading.output)
    elif kind == "agent":
        # LangChain's instrumentation gives this kind to any node with "agent" in its name.
        if '"langgraph_node"' not in metadata:
            reading.agent = reading.agent or text(attributes.get("graph.node.id"))
            reading.name = (_AGENT_IN_SPAN_NAME.fullmatch(span.name) or ("", None))[1]
    elif span.name.endswith(".run_agent_step") and (named := _LLAMAINDEX_AGENT.search(str(reading.input))):
        reading.agent = named[1]
    elif span.name.startswith("Agent.run") and span.origin.scope_name.endswith(".haystack"):
        reading.kind = "agent"
    elif span.name == langchain.TOOLS_NODE:
        reading.runs_tools = "langchain" in span.origin.scope_name
    elif not crewai.MARKERS.isdisjoint(attributes):
        crewai.add_task(reading, attributes)
    return reading


def _moved_content(event: Event, side: str) -> Any:
    """AWS's distribution moves a span's content to an event that is named after the scope, as messages."""
    moved = mapping(event.attributes.get(side)).get("messages")
    return mapping(moved[0]).get("content") if type(moved) is list and len(moved) == 1 else moved


def _add_messages(reading: Reading, attributes: Attributes) -> None:
    sent, returned = reading.input, reading.output
    reading.input = Flattened(attributes, "llm.input_messages.", sent)
    reading.output = Flattened(attributes, "llm.output_messages.", returned)
    if continued := _PREVIOUS_RESPONSE.search(text(attributes.get("llm.invocation_parameters")) or ""):
        reading.continues = continued[1]
    if type(returned) is str and returned.startswith('{"finish_reason": "function_calls"'):
        # AutoGen's own result, which alone has the text beside the calls.
        result = mapping(returned)
        reading.output = {"role": "assistant", "content": result.get("thought"), "tool_calls": result.get("content")}
    if _TOOL_SCHEMAS[0] in attributes:
        reading.tools = [attributes[name] for name in takewhile(attributes.__contains__, _TOOL_SCHEMAS)]


def _name_tool(reading: Reading, span: Span, metadata: str) -> None:
    if reading.name is None and span.name.startswith("handoff"):
        reading.kind, reading.input, reading.output = "handoff", None, None
    reading.name = reading.name or span.name
    if span.origin.scope_name == dspy.SCOPE:
        reading.name = reading.name.removesuffix(".__call__").removesuffix(".acall")
    if reading.call_id is None and (call := _LANGCHAIN_CALL.search(metadata)):
        reading.call_id = call[1]
    if "autogen" in span.origin.scope_name and str(reading.output).endswith("not found in any workbench"):
        reading.failed, reading.error = True, text(reading.output)
