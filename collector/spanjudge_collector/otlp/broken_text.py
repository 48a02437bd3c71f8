"""Mending strings that are not UTF-8, for which protobuf would refuse a whole request.

Senders produce them when they cut a long attribute in the middle of a character.
"""

import re
from functools import cache
from typing import Any

from google.protobuf.message import Message

from spanjudge_collector.otlp.schemas import Declaration, Field, as_bytes, redeclared

_HALF_PAIR = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")


def mended(name: str, body: bytes) -> bytes:
    """The same message, of the type that is named, with U+FFFD for what is broken. Raises DecodeError otherwise."""
    classes, texts = _without_strings()
    root: Message = classes[name].FromString(body)
    messages = [root]
    while messages:
        message = messages.pop()
        for field, value in message.ListFields():
            if field.message_type:
                messages += [value] if isinstance(value, Message) else value
            elif (message.DESCRIPTOR.name, field.name) in texts and isinstance(value, bytes):
                setattr(message, field.name, _HALF_PAIR.sub(b"\xff", value).decode(errors="replace").encode())
    return root.SerializeToString()


@cache
def _without_strings() -> tuple[dict[str, Any], set[tuple[str, str]]]:
    """OTLP's messages with every string field declared as bytes, and the names of those fields."""
    texts = set()

    def change(message: Declaration) -> None:
        for field in message.field:
            if field.type == Field.TYPE_STRING:
                as_bytes(field)
                texts.add((message.name, field.name))

    return redeclared(change), texts
