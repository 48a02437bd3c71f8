"""LangChain: what its spans mean under the instrumentations that do not say so themselves."""

import re

from spanjudge_storage.telemetry import Span

TOOLS_NODE = "tools"
"""The step of a graph in which calls are run."""

_CLASS_NAME = re.compile(r"[A-Z][A-Za-z0-9]*")
_OFFICIAL_SCOPE = "opentelemetry.instrumentation.genai.langchain"


def may_name_a_schema(tool: str) -> bool:
    """The tool through which a structured answer comes is named after the answer's class."""
    return _CLASS_NAME.fullmatch(tool) is not None


def cannot_resume(run: Span) -> bool:
    """Whether this run has no thread, without which LangGraph cannot go on after a pause."""
    return run.origin.scope_name == _OFFICIAL_SCOPE and "gen_ai.conversation.id" not in run.attributes
