"""Where OpenLIT departs from the GenAI conventions."""

import re

from spanjudge_collector.dialects.flattened import Flattened
from spanjudge_collector.dialects.reading import Reading
from spanjudge_collector.dialects.reprs import python_object
from spanjudge_collector.dialects.values import count, parsed, text
from spanjudge_storage.telemetry import Attributes, Span

_TOOL_MESSAGE = re.compile(r"""(content=.*?) (?:name='[^']*' )?(?:id='[^']*' )?(tool_call_id='[^']*')""", re.DOTALL)
_BUILT_IN_NODE = re.compile(r"model|.+\.(?:before|after)_(?:model|agent)")


def mend_openai(reading: Reading, span: Span) -> None:
    if reading.kind == "model":
        _add_named_calls(reading, span.attributes)
        # Of a Responses API reply it keeps the last call, and none that follows text.
        is_response = reading.finish_reason == "completed" or (reading.response_id or "").startswith("resp_")
        reading.partial = is_response and span.attributes.get("gen_ai.request.stream") is not True


def mend_langchain(reading: Reading, span: Span) -> None:
    if reading.kind == "model":
        _add_named_calls(reading, span.attributes)
    elif reading.kind == "tool" and type(said := reading.output) is str and (held := _TOOL_MESSAGE.match(said)):
        status = "error" if said.endswith(" status='error'") else "success"
        reading.output = python_object(f"ToolMessage({held[1]}, {held[2]}, status='{status}')") or said


def mend_langgraph(reading: Reading, span: Span) -> None:
    """Every node is given as an agent, although those that `create_agent` builds are only steps of one."""
    attributes = span.attributes
    if reading.kind == "agent" and _BUILT_IN_NODE.fullmatch(reading.agent or ""):
        reading.kind, reading.agent = "workflow", None
    elif reading.kind == "workflow":
        name = text(attributes.get("gen_ai.workflow.name"))
        reading.agent = reading.agent or (name if name != "LangGraph" else None)
        # A response is described only when the state ends in one.
        if attributes.keys().isdisjoint(("gen_ai.response.model", "gen_ai.response.finish_reasons")):
            reading.closing_messages = count(attributes.get("gen_ai.graph.message_count"))


def mend_openai_agents(reading: Reading, span: Span) -> None:
    """A handoff is given as an empty run of the agent that receives it."""
    if (
        reading.kind == "agent"
        and "gen_ai.agent.source" in span.attributes
        and "gen_ai.agent.id" not in span.attributes
    ):
        reading.kind, reading.agent = "handoff", None


def _add_named_calls(reading: Reading, attributes: Attributes) -> None:
    """With content capture off, a model's span still lists the reply's calls, joined by commas."""
    if type(reading.output) is not Flattened or not (listed := text(attributes.get("gen_ai.tool.name"))):
        return
    names = listed.split(", ")
    ids = (text(attributes.get("gen_ai.tool.call.id")) or "").split(", ")
    given = parsed(f"[{attributes.get('gen_ai.tool.call.arguments') or attributes.get('gen_ai.tool.args') or ''}]")
    calls = [{"type": "tool_call", "name": name} for name in names]
    for key, values in (("id", ids), ("arguments", given)):
        if type(values) is list and len(values) == len(calls):
            for call, value in zip(calls, values, strict=True):
                call[key] = value
    reading.output = [{"role": "assistant", "parts": [{"type": "text"}, *calls]}]
