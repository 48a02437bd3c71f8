"""Attribute values of any type, read as the type that a field needs."""

import ast
import json
import re
import warnings
from collections.abc import Iterable
from typing import Any

import msgspec

from spanjudge_storage.columns import Json

MAX_TOKENS = 2**40
"""A larger count is no measurement, and sums of such counts would overflow their column."""

_LONGEST_LITERAL = 100_000
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_OPENERS = frozenset('[{"')
_BRACKETED_TEXT = re.compile(r'\[[^\s\[\]{"\d\-tfnNI]')
"""Such as a citation. No JSON value begins so."""
_JSON_START = re.compile(r'\s*(?:\[\s*)*\{\s*"')
_ENVELOPE = re.compile(
    r'\[\{"(?:text|toolUse|toolResult|reasoningContent|json)":|\[\{"type": ?"(?:text|reasoning|thinking|tool_use)"'
    r'|\{"role": ?"assistant"|\{"tool_calls":'
)
_HALF_PAIR = re.compile("[\ud800-\udfff]")
_REDACTION = r"__REDACTED__|[\[<](?:REDACTED|[Rr]edacted)[^\]>]{0,40}[\]>]|\[Scrubbed due to [^\]]{0,80}\]"
_REDACTED = re.compile(rf"{_REDACTION}|REDACTED|HIDDEN:non-empty|<elided>|<not specified>|\*{{3,}}")
_REDACTED_MEMBER = re.compile(rf"{_REDACTION}|\[MaxDepth\]|\[(?:truncated|TRUNCATED)")
_CUT = re.compile(r"[\[<(][^\[<(]{0,30}(?:truncated|TRUNCATED)[^\]>)]{0,60}[\]>)]$")
_ASKS_FOR_TOOLS = re.compile("tool|function", re.IGNORECASE)
_MARK_ENDINGS = frozenset("_]>)Dy*")


def text(value: Any) -> str | None:
    """A name or an id. Of a list, the first."""
    if type(value) is str:
        return value or None
    if type(value) is list and value:
        value = value[0]
    if type(value) is bytes:
        return value.decode(errors="replace") or None
    return str(value) or None if type(value) in (str, int) else None


def finish_reason(value: Any) -> str | None:
    """Of several, which some emitters give for the items of one reply, the one that asks for tools."""
    if type(value) is list:
        if len(value) == 1 and type(value[0]) is str:
            return value[0] or None
        return next(filter(asks_for_tools, map(text, value)), None) or text(value)
    return text(value)


def asks_for_tools(reason: str | None) -> bool:
    return reason is not None and _ASKS_FOR_TOOLS.search(reason) is not None


def count(value: Any) -> int | None:
    if type(value) is not int:
        try:
            value = int(float(value))
        except TypeError, ValueError, OverflowError:
            return None
    return value if 0 <= value <= MAX_TOKENS else None


def parsed(value: Any) -> Any:
    """The object, list or string that JSON text spells. Anything else comes back as it is, with bytes as text."""
    if type(value) is not str:
        if type(value) is not bytes:
            return value
        value = value.decode(errors="replace")
    if value.lstrip()[:1] not in _OPENERS:
        return value
    try:
        return _decode(value)
    except msgspec.DecodeError, RecursionError:
        if _BRACKETED_TEXT.match(value):
            return value
    # Python writes NaN, and JavaScript cuts strings between the halves of a surrogate pair.
    try:
        lenient = json.loads(value, strict=False, parse_constant=str)
        return _decode(_HALF_PAIR.sub("\ufffd", json.dumps(lenient, ensure_ascii=False)))
    except ValueError, RecursionError:
        return value


def literal(value: str) -> Any:
    """The JSON value that a Python repr spells, or else the text."""
    if len(value) > _LONGEST_LITERAL:
        return value
    try:
        with warnings.catch_warnings(action="ignore"):
            return _decode(_encode(ast.literal_eval(value)))
    except ValueError, TypeError, SyntaxError, MemoryError, RecursionError:
        return value


def mapping(value: Any) -> dict[str, Any]:
    """The object that `value` is or spells; an empty one otherwise."""
    found = value if type(value) is dict or value is None else parsed(value)
    return found if type(found) is dict else {}


def first_given(fields: dict[str, Any], keys: Iterable[str]) -> Any:
    """The value of the first of these keys that has one which is not empty."""
    return next(filter(None, map(fields.get, keys)), None)


def as_json(value: Any) -> Json:
    return _encode(value).decode()


def canonical(value: Any) -> Json:
    """JSON with sorted keys, so that equal values have equal text."""
    return _encode_sorted(value).decode()


def is_withheld(value: str) -> bool:
    """Whether the text is a placeholder for content, or ends in a note that the rest was cut."""
    if value[-1:] not in _MARK_ENDINGS:
        return False
    end = value[-120:]
    return bool(_REDACTED.fullmatch(value) or (("truncated" in end or "TRUNCATED" in end) and _CUT.search(end)))


def is_plain_text(value: Any) -> bool:
    """A quick test that the value is text which is neither JSON nor withheld. Some such text fails it."""
    return type(value) is str and value[:1].isalnum() and value[-1] not in _MARK_ENDINGS


def has_placeholder(value: Json) -> bool:
    return ("[" in value or "<" in value or "REDACTED" in value) and _REDACTED_MEMBER.search(value) is not None


def is_cut_envelope(value: str) -> bool:
    """Whether the text is the start of a message or of its blocks, as a length limit leaves it, and no one's words."""
    if not _ENVELOPE.match(value):
        return False
    try:
        json.JSONDecoder(strict=False).raw_decode(value)
    except ValueError, RecursionError:
        return True
    return False


def is_broken_json(value: Any) -> bool:
    """Whether a value that `parsed` gave back is the start of a JSON document, as a length limit leaves it."""
    return type(value) is str and _JSON_START.match(value) is not None
