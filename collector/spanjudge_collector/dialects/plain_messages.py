"""A fast reader for the commonest content: messages that hold one text, calls or results, and nothing else.

They are GenAI messages, or message events whose content is a text, or Bedrock's blocks as JSON.
"""

from typing import Any, Literal

import msgspec

from spanjudge_collector.dialects.message_events import CHOICE, ROLES, MessageEvents
from spanjudge_collector.dialects.payloads import requested_arguments, result
from spanjudge_collector.dialects.reading import UNNAMED, Call, Message, Result
from spanjudge_collector.dialects.values import is_withheld
from spanjudge_storage.telemetry import Event


class _Text(msgspec.Struct, tag="text", gc=False):
    content: str


class _Call(msgspec.Struct, tag="tool_call", forbid_unknown_fields=True, gc=False):
    name: str
    id: str | None = None
    arguments: Any = None


class _Response(msgspec.Struct, tag="tool_call_response", forbid_unknown_fields=True, gc=False):
    id: str | None = None
    name: str | None = None
    response: Any = None
    result: Any = None


class _Message(msgspec.Struct, gc=False):
    role: Literal["system", "user", "assistant", "tool"]
    parts: list[_Text | _Call | _Response]
    finish_reason: str | None = None


class _ToolUse(msgspec.Struct, forbid_unknown_fields=True, rename="camel", gc=False):
    name: str
    tool_use_id: str
    input: Any


class _ToolResult(msgspec.Struct, forbid_unknown_fields=True, rename="camel", gc=False):
    tool_use_id: str
    content: list[Any]
    status: Literal["success", "error"] = "success"


class _Block(msgspec.Struct, forbid_unknown_fields=True, rename="camel", gc=False):
    text: str | msgspec.UnsetType = msgspec.UNSET
    tool_use: _ToolUse | msgspec.UnsetType = msgspec.UNSET
    tool_result: _ToolResult | msgspec.UnsetType = msgspec.UNSET


_MESSAGES = list[_Message]
_decode = msgspec.json.Decoder(_MESSAGES).decode
_decode_blocks = msgspec.json.Decoder(list[_Block]).decode


def plain_messages(value: Any) -> list[Message] | None:
    """What `messages` would find, or None when it takes that general reader to tell."""
    try:
        if type(value) is str and value[:1] == "[":
            sent = _decode(value)
        elif type(value) is list and value and type(value[0]) is dict and "parts" in value[0]:
            sent = msgspec.convert(value, _MESSAGES)
        elif type(value) is MessageEvents:
            return _of_events(value.events)
        else:
            return None
    except msgspec.DecodeError, msgspec.ValidationError, RecursionError:
        return None
    found = []
    for each in sent:
        role, said, calls, results = each.role, None, [], []
        for part in each.parts:
            if type(part) is _Call:
                calls.append(Call(part.name or UNNAMED, part.id or None, requested_arguments(part.arguments)))
            elif type(part) is _Response and role in ("user", "tool"):
                role = "tool"
                results.append(_result(part))
            elif type(part) is _Text and said is None and role != "tool" and _is_ordinary(part.content):
                said = part.content
            else:
                return None
        found.append(Message(role, said or None, calls, results, None, False, each.finish_reason or None))
    return found or None


def _of_events(events: list[Event]) -> list[Message] | None:
    found = []
    for event in events:
        body = event.attributes
        if event.name == CHOICE:
            role, content, finish = "assistant", body.get("message"), body.get("finish_reason")
        else:
            role, content, finish = ROLES[event.name], body.get("content"), None
        if type(content) is not str or len(body) != 1 + (type(finish) is str):
            return None
        if content[:2] == "[{":
            blocks = _decode_blocks(content)
        elif content.lstrip()[:1] == "{":
            return None
        else:
            blocks = [_Block(content)]
        if (message := _of_blocks(role, blocks)) is None:
            return None
        message.finish_reason = finish or None
        found.append(message)
    return found


def _of_blocks(role: str, blocks: list[_Block]) -> Message | None:
    said, calls, results = None, [], []
    for block in blocks:
        written, use, outcome = block.text, block.tool_use, block.tool_result
        if type(written) is str:
            if use or outcome or said is not None or role == "tool" or not _is_ordinary(written):
                return None
            said = written
        elif use and not outcome and role == "assistant":
            calls.append(Call(use.name or UNNAMED, use.tool_use_id or None, requested_arguments(use.input)))
        elif outcome and not use and role == "tool":
            results.append(found := result(outcome.content))
            found.id, found.failed = outcome.tool_use_id or found.id, outcome.status == "error" or found.failed
        else:
            return None
    return Message(role, said or None, calls, results)


def _result(part: _Response) -> Result:
    found = result(part.result if part.response is None else part.response)
    found.id, found.name = part.id or found.id, part.name or None
    return found


def _is_ordinary(said: str) -> bool:
    return not is_withheld(said) and "Observation:" not in said[:200]
