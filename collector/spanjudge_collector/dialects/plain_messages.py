"""A fast reader for the commonest content: GenAI messages that hold one text, calls or results, and nothing else."""

from typing import Any, Literal

import msgspec

from spanjudge_collector.dialects.payloads import requested_arguments, result
from spanjudge_collector.dialects.reading import UNNAMED, Call, Message, Result
from spanjudge_collector.dialects.values import is_withheld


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


_MESSAGES = list[_Message]
_decode = msgspec.json.Decoder(_MESSAGES).decode


def plain_messages(value: Any) -> list[Message] | None:
    """What `messages` would find, or None when it takes that general reader to tell."""
    try:
        if type(value) is str and value[:1] == "[":
            sent = _decode(value)
        elif type(value) is list and value and type(value[0]) is dict and "parts" in value[0]:
            sent = msgspec.convert(value, _MESSAGES)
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


def _result(part: _Response) -> Result:
    found = result(part.result if part.response is None else part.response)
    found.id, found.name = part.id or found.id, part.name or None
    return found


def _is_ordinary(said: str) -> bool:
    return not is_withheld(said) and "Observation:" not in said[:200]
