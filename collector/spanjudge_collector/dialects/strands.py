"""Strands Agents: the GenAI conventions, with a tool's arguments and result in message events on its span."""

from collections.abc import Sequence

from spanjudge_collector.dialects import genai
from spanjudge_collector.dialects.messages import messages
from spanjudge_collector.dialects.names import Names
from spanjudge_collector.dialects.reading import OTHER, Reading
from spanjudge_storage.telemetry import Event, Span

MARKER = "gen_ai.event.start_time"
CYCLE = "event_loop.cycle_id"
"""On the span of one round of the loop, whose events only repeat those of the calls below it."""

_ANSWER_TOOL = "IMPORTANT: This StructuredOutputTool "
_NAMES = Names("strands", over=genai.NAMES, tools="gen_ai.agent.tools", instructions="system_prompt")
STANDING = ("system_prompt", "gen_ai.tool.json_schema")


def read(span: Span, events: Sequence[Event]) -> Reading:
    if CYCLE in span.attributes:
        return OTHER
    reading = genai.read_as(genai.kind_of(span.attributes) or "other", span, events, _NAMES)
    if reading.kind == "model":
        reading.traces_tools = True
    elif reading.kind == "tool":
        if str(span.attributes.get("gen_ai.tool.description")).startswith(_ANSWER_TOOL):
            return OTHER
        reading.failed = span.attributes.get("gen_ai.tool.status", span.attributes.get("tool.status")) == "error"
        for event in events:
            _add_payload(reading, event)
    return reading


def _add_payload(reading: Reading, event: Event) -> None:
    fields = event.attributes
    if event.name == "gen_ai.tool.message":
        reading.input = fields.get("content")
    elif event.name == "gen_ai.choice":
        reading.output = fields.get("message")
    sent = fields.get("gen_ai.input.messages") or fields.get("gen_ai.output.messages")
    for message in (sent and messages(sent, "tool")) or ():
        if message.calls:
            reading.input = message.calls[0].arguments
        elif message.results:
            reading.output = message.results[0].text
