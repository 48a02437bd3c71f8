"""Where an instrumentation departs from the GenAI conventions that it follows, by the name of its scope."""

from collections.abc import Callable

from spanjudge_collector.dialects import openai_agents, openlit
from spanjudge_collector.dialects.message_events import MessageEvents
from spanjudge_collector.dialects.reading import Reading
from spanjudge_collector.dialects.usage import include_cache
from spanjudge_storage.telemetry import Span


def _workflow_named_as_agent(reading: Reading, _: Span) -> None:
    if reading.kind == "workflow":
        reading.agent = None


def _text_lost_beside_calls(reading: Reading, _: Span) -> None:
    if type(reading.output) is MessageEvents:
        reading.output = reading.output.value()
    for choice in reading.output if type(reading.output) is list else ():
        if type(choice) is dict and choice.get("tool_calls") and not choice.get("content"):
            choice["content"] = [{"type": "text"}]


MENDS: dict[str, Callable[[Reading, Span], None]] = {
    "openlit.instrumentation.anthropic": lambda reading, _: include_cache(reading),
    "openlit.instrumentation.langchain": openlit.mend_langchain,
    "openlit.instrumentation.langgraph": openlit.mend_langgraph,
    "openlit.instrumentation.openai": openlit.mend_openai,
    "openlit.instrumentation.openai_agents": openlit.mend_openai_agents,
    openai_agents.SHARED_SCOPE: openai_agents.mend,
    openai_agents.NEWER_SCOPE: _workflow_named_as_agent,
    "semantic_kernel.utils.telemetry.model_diagnostics.decorators": _text_lost_beside_calls,
}
