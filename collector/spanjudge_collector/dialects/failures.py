"""Whether a step ended in a failure."""

import re

from spanjudge_collector.dialects.reading import Reading
from spanjudge_collector.dialects.values import text
from spanjudge_storage.telemetry import Span

_LONGEST_ERROR = 2000
_PAUSE = re.compile(
    r"(?:[\w.]+\.)?(?:GraphInterrupt|NodeInterrupt|Interrupt|InterruptException|ToolInterruptError|ApprovalRequired"
    r"|CallDeferred|WaitingForEvent|HumanFeedbackPending)\b|\(Interrupt\(|\[Interrupt\("
)
_JUMP = re.compile(r"(?:[\w.]+\.)?ParentCommand\b")
_REFUSAL = re.compile(
    r"Error: |Error:\nUnknown tool |Unknown tool(?: name)?: |Tool not found$|AI_(?:NoSuchTool|InvalidToolInput)Error: "
    r"|The tool call with name `[^`]*` is not part of the provided tools"
    r"|Failed to invoke Tool `|Tool '[^']*' not found\.(?: Available tools|$)"
)


def note_failure(reading: Reading, span: Span) -> None:
    """For a span with an error. Frameworks also raise to wait for a person or to jump, and neither is a failure."""
    thrown = next((event.attributes for event in reversed(span.events) if event.name == "exception"), {})
    kinds = [text(span.attributes.get("error.type")), text(thrown.get("exception.type"))]
    causes = [text(thrown.get("exception.message")), span.status_message, text(span.attributes.get("error.message"))]
    said = [each for each in (*causes, *kinds) if each]
    if any(_PAUSE.match(each) for each in said):
        reading.paused, reading.failed = True, False
    elif not any(_JUMP.match(each) for each in said):
        reading.failed = True
        reading.error = reading.error or (said[0][:_LONGEST_ERROR] if said else None)


def tells_of_failure(result: str) -> bool:
    """Whether a result is the text in which loops and frameworks tell the model that its call failed."""
    return _REFUSAL.match(result) is not None or result.endswith("\n\nFix the errors and try again.")
