"""The telemetry conventions. Only this package knows attribute names.

A dialect is chosen for each span, because one trace can mix several. To add one, write a module with a table of
`Names` and a `read` function, and list the attribute that marks its spans in `_DIALECTS`.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from spanjudge_collector.dialects import (
    adk,
    claude_code,
    codex,
    genai,
    genkit,
    haystack,
    langchain4j,
    langfuse,
    langsmith,
    logfire,
    mastra,
    mcp,
    mlflow,
    monocle,
    openai_agents,
    openinference,
    openllmetry,
    spring_ai,
    strands,
    vercel,
)
from spanjudge_collector.dialects.failures import note_failure
from spanjudge_collector.dialects.in_house import InHouse
from spanjudge_collector.dialects.reading import OTHER, Reading
from spanjudge_collector.dialects.usage import mend_input_count
from spanjudge_storage.telemetry import STATUS_ERROR, Attributes, Event, Span

METADATA_ATTRIBUTE = "spanjudge.metadata"
UNTIMED_ATTRIBUTE = "spanjudge.untimed"
"""Marks a conversation from a file without times, whose spans' times give only the order."""
EARLIER_TURNS_ATTRIBUTE = "spanjudge.earlier_turns"
"""How many turns came before, in a conversation from a file, whose prompts hold only what is new."""
FILES_SCOPE = "spanjudge.files"
"""The instrumentation scope of the spans that are made from a recorded conversation."""
OWN_ATTRIBUTES = (METADATA_ATTRIBUTE, UNTIMED_ATTRIBUTE, EARLIER_TURNS_ATTRIBUTE)

STANDING_ATTRIBUTES = frozenset(
    name for each in (genai, mlflow, openinference, openllmetry, spring_ai, strands, vercel) for name in each.STANDING
)
"""Long attributes that repeat unchanged from call to call, which the store keeps once."""

SESSION_ATTRIBUTES = tuple(
    name
    for each in (
        *(genai, openinference, langfuse, langsmith, openllmetry, adk),
        *(mastra, mlflow, genkit, spring_ai, monocle, codex),
    )
    for name in each.SESSIONS
)
"""The conventions' own names for a conversation's id, the best first."""

# A framework's own marker comes before the general conventions that its spans also carry.
_DIALECTS: dict[str, Callable[[Span, Sequence[Event]], Reading | None]] = {
    mcp.MARKER: mcp.read,
    vercel.MARKER: vercel.read,
    **dict.fromkeys(adk.MARKERS, adk.read),
    openinference.MARKER: openinference.read,
    langsmith.MARKER: langsmith.read,
    mlflow.MARKER: mlflow.read,
    mastra.MARKER: mastra.read,
    genkit.MARKER: genkit.read,
    spring_ai.MARKER: spring_ai.read,
    strands.MARKER: strands.read,
    monocle.MARKER: monocle.read,
    claude_code.MARKER: claude_code.read,
    codex.MARKER: codex.read,
    **dict.fromkeys(openllmetry.MARKERS, openllmetry.read),
    logfire.MARKER: logfire.read,
}
_MARKERS = frozenset(_DIALECTS)
_READ_FURTHER = _MARKERS | {langfuse.MARKER, "error.type"}
_AGENT_SIGN = re.compile(
    r"(?:^|[._:])(?:tool[._]?(?:name|calls?|args|arguments|input)|(?:prompt|completion|input|output)[._]?tokens"
    r"|(?:in|out)put[._]messages|token_count|system_prompt)(?:$|[._:])|^llm[._](?:model|prompt|request|response)"
    r"|^gen_ai\.(?:prompt|completion)",
    re.IGNORECASE,
)


def is_agent(attributes: Attributes) -> bool:
    """Whether the span is an agent's or a workflow's run, which is a root even when its parent went elsewhere."""
    get = attributes.get
    return (
        get(genai.OPERATION) in ("invoke_agent", "invoke_workflow")
        or get(openinference.MARKER) == "AGENT"
        or get(openllmetry.MARKER) in ("agent", "workflow")
        or get(vercel.MARKER) in vercel.RUNS
        or get(genkit.SUBTYPE) == "flow"
        or get(langfuse.MARKER) == "agent"
        or get(mlflow.MARKER) in ('"AGENT"', "AGENT")
        or get(spring_ai.MARKER) == "chat_client"
        or get(claude_code.MARKER) == "interaction"
        or codex.TURN in attributes
        or logfire.RUN in attributes
    )


def needs_events(span: Span) -> bool:
    """False only when `read` will not look at the span's events, so that they need not be parsed."""
    attributes = span.attributes
    if strands.CYCLE not in attributes or span.status == STATUS_ERROR:
        return True
    return _READ_FURTHER.intersection(attributes) != {strands.MARKER}


def read(span: Span, logged: Sequence[Event], in_house: Sequence[InHouse]) -> Reading:
    """What the span and its log records say. The result may be shared when its kind is `other`."""
    attributes = span.attributes
    events = _merged(span.events, logged) if logged else span.events
    reading = None
    for convention in in_house:
        reading = reading or convention.read(span)
    if reading is None:
        if not _MARKERS.isdisjoint(attributes):
            reading = _read_marked(span, events)
        reading = reading or genai.read(span, events) or _read_by_name(span)
        if langfuse.MARKER in attributes:
            reading = langfuse.read(span, events, reading)
    if reading is None:
        looks_like_an_agent = any(map(_is_agent_sign, attributes)) or any(e.name.startswith("gen_ai.") for e in events)
        return Reading("unread", "") if looks_like_an_agent else OTHER
    if reading.cache_read_tokens or reading.cache_write_tokens:
        mend_input_count(reading)
    if span.status == STATUS_ERROR or "error.type" in attributes:
        reading = openai_agents.with_refusal(reading, span)
        if reading is not OTHER:
            note_failure(reading, span)
    return reading


def _read_marked(span: Span, events: Sequence[Event]) -> Reading | None:
    for marker in filter(span.attributes.__contains__, _DIALECTS):
        if reading := _DIALECTS[marker](span, events):
            return reading
    return None


def _read_by_name(span: Span) -> Reading | None:
    if span.name.startswith(haystack.PREFIX):
        return haystack.read(span)
    if span.status == STATUS_ERROR and (reading := genai.read_broken_off(span)):
        return reading
    return adk.read_unmarked(span) or langchain4j.read_unmarked(span)


def _merged(own: Sequence[Event], logged: Sequence[Event]) -> list[Event]:
    """An emitter may send the same events on the span and as log records."""
    names = {event.name for event in own}
    return [*own, *(event for event in logged if event.name not in names)]


@lru_cache(maxsize=4096)
def _is_agent_sign(name: str) -> bool:
    return _AGENT_SIGN.search(name) is not None
