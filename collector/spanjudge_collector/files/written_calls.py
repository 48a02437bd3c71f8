"""Calls and results that a chat template has written into a message's text, as fine-tuning sets keep them."""

import re
from typing import Any

from spanjudge_collector.dialects.reading import UNNAMED
from spanjudge_collector.dialects.values import literal, mapping, parsed, text
from spanjudge_collector.files.conversation import Call, Result
from spanjudge_collector.files.fields import as_text

# Hermes and Qwen, Glaive, and Mistral. In the middle of a line, a mark without JSON after it is only being mentioned.
_MARK = r"(?:<tool_call>|<functioncall>|\[TOOL_CALLS\])"
_CALL = re.compile(rf"(?:^{_MARK}|{_MARK}(?=\s*+[\[{{]))(.*?)(?:</tool_call>|(?={_MARK})|\Z)", re.DOTALL | re.MULTILINE)
_RESULT = re.compile(r"<tool_response>(.*?)(?:</tool_response>|\Z)", re.DOTALL)


def calls_of(written: Any) -> list[Call]:
    """One call or a list of them, as JSON or its text. What cannot be read is a call that has no name."""
    if isinstance(written := parsed(written), str):
        written = literal(written.strip())
    each = [
        mapping(mapping(item).get("function") or item) for item in (written if type(written) is list else [written])
    ]
    return [
        Call(text(call.get("name")) or UNNAMED, call.get("arguments", call.get("parameters")), text(call.get("id")))
        for call in each
    ]


def split_calls(said: str) -> tuple[str, list[Call]]:
    """The text without its calls, and those."""
    calls = [call for written in _CALL.findall(said) for call in calls_of(written)]
    return _CALL.sub("", said).strip() if calls else said, calls


def results_in(said: str) -> list[Result]:
    """Empty unless the text opens with a result."""
    return list(map(_result, _RESULT.findall(said))) if said.lstrip().startswith("<tool_response>") else []


def _result(written: str) -> Result:
    fields = mapping(written)
    if fields.keys() == {"name", "content"}:
        return Result(as_text(fields["content"]), name=text(fields["name"]))
    return Result(written.strip())
