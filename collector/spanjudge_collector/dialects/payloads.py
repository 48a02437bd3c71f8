"""Tools' arguments, results and definitions, and retrieved documents, taken out of the frameworks' envelopes."""

import math
from functools import lru_cache
from typing import Any

from spanjudge_collector.dialects.flattened import Flattened
from spanjudge_collector.dialects.reading import Document, Result
from spanjudge_collector.dialects.values import (
    as_json,
    canonical,
    has_placeholder,
    is_broken_json,
    is_cut_envelope,
    is_plain_text,
    is_withheld,
    literal,
    mapping,
    parsed,
    text,
)
from spanjudge_storage.columns import Json

_MOST_ENVELOPES = 6
_LONGEST_CACHED = 200_000
_SIGNATURE = frozenset({"args", "kwargs", "sanitize_inputs_outputs"})
_SOLE_KEYS = frozenset({"output", "result", "content", "json", "text"})
_CALL_ID_KEYS = frozenset({"tool_call_id", "toolCallId", "tool_use_id", "toolUseId"})
_HELD_KEYS = ("content", "output", "result")
_GEMINI_KEYS = frozenset({"id", "name", "response", "will_continue", "scheduling", "parts"})
_MCP_KEYS = frozenset(
    {"content", "isError", "is_error", "structuredContent", "structured_content", "_meta", "meta", "resultType"}
)
_TYPED_OUTPUTS = {"text": None, "json": None, "content": None, "error-text": True, "error-json": True}
_TEXT_BLOCKS = (None, "text", "input_text", "output_text")
_SCHEMA_KEYS = ("parameters", "inputSchema", "input_schema", "parameters_json_schema", "parametersJsonSchema")
_PASSAGE_KEYS = ("content", "page_content", "pageContent", "text", "document", "chunk", "snippet")


def requested_arguments(value: Any) -> Json | None:
    """The arguments that a model wrote. Text that is not JSON becomes a JSON string."""
    if type(value) is not dict:
        if value is None:
            return None
        value = parsed(value) if value != "" else {}
        if type(value) is str and is_withheld(value):
            return None
    found = canonical(value)
    return None if has_placeholder(found) else found


def span_arguments(value: Any) -> Json | None:
    """The arguments that a tool's span records, which may be wrapped as a function's signature, or cut."""
    value = parsed(value)
    if type(value) is str:
        value = literal(value) if value.startswith("{'") else parsed(value)
        if not value or is_broken_json(value):
            return None
    if type(value) is dict:
        if "input_str" in value:
            value = value.get("inputs") or value["input_str"]
        elif "tool_name" in value and value.keys() == {"tool_name", "arguments"}:
            value = value["arguments"]
        elif "kwargs" in value and value.keys() <= _SIGNATURE:
            value = _from_signature(value.get("args"), value["kwargs"])
    return requested_arguments(value)


def _from_signature(positional: Any, named: Any) -> Any:
    if not positional or type(positional) is not list:
        return named
    if named:
        return {"args": positional, **mapping(named)}
    return positional[0] if len(positional) == 1 else positional


def result(value: Any) -> Result:
    """The bare result, so that two calls have the same text when they had the same outcome, and only then."""
    found = Result(value) if is_plain_text(value) else _bare(value)
    if found.text and "REDACTED" in found.text and has_placeholder(found.text):
        found.text = None
    return found


def _bare(value: Any) -> Result:
    found = Result(None)
    inner = parsed(value)
    for _ in range(_MOST_ENVELOPES):
        if type(inner) is str:
            value = inner
            break
        if (opened := _opened(inner, found)) is inner:
            break
        value = opened
        inner = parsed(opened) if type(opened) is not str or opened[:1] in "[{" else opened
    if value is not None:
        said = value if type(value) is str else value.decode(errors="replace") if type(value) is bytes else None
        if said is None:
            found.text = as_json(value)
        elif not (is_withheld(said) or is_cut_envelope(said)):
            found.text = said
    return found


def _opened(value: Any, found: Result) -> Any:
    """What one envelope holds, or `value` itself when it is none. Notes on `found` what the envelope says."""
    if type(value) is list:
        if value and all(map(_is_text_block, value)):
            return "\n".join([block["text"] for block in value])
        return value[0]["json"] if len(value) == 1 and type(value[0]) is dict and [*value[0]] == ["json"] else value
    if type(value) is not dict:
        return value
    if value.get("isError") is True or value.get("is_error") is True:
        found.failed = True
    if len(value) == 1:
        return next(iter(value.values())) if value.keys() <= _SOLE_KEYS else value
    if value.keys() == {"output", "kwargs"}:
        return value["output"]
    if (own := value.keys() & _CALL_ID_KEYS) and (held := [key for key in _HELD_KEYS if key in value]):
        found.id = text(value[min(own)])
        found.failed = True if value.get("status") == "error" else found.failed
        return value[held[0]]
    if "response" in value and "name" in value and value.keys() <= _GEMINI_KEYS:
        return value["response"]
    if "content" in value and value.keys() <= _MCP_KEYS:
        return value["content"] or value.get("structuredContent") or ""
    if "raw_output" in value and "tool_name" in value:
        return value.get("blocks") or value.get("content") or value["raw_output"]
    kind = text(value.get("type"))
    if kind in _TYPED_OUTPUTS and value.keys() == {"type", "value"}:
        found.failed = _TYPED_OUTPUTS[kind]
        return value["value"]
    if kind == "constructor" and "kwargs" in value:
        return value["kwargs"]
    if kind == "tool" and type(value.get("data")) is dict:
        return value["data"]
    if "update" in value and ("goto" in value or "graph" in value or "lg_name" in value):
        # A LangGraph command: the message that it adds is what the model is told.
        added = mapping(value["update"]).get("messages")
        return added[-1] if type(added) is list and added else value
    return value


def _is_text_block(block: Any) -> bool:
    if type(block) is not dict or type(block.get("text")) is not str:
        return False
    kind = block.get("type") or block.get("block_type")
    return kind in _TEXT_BLOCKS and (kind is not None or len(block) == 1)


def definitions(value: Any) -> dict[str, Json]:
    """Each offered tool as `{name, description, parameters}`, by name. The result is shared: do not change it."""
    if type(value) is list:
        value = tuple(value) if value and type(value[0]) is str and set(map(type, value)) == {str} else as_json(value)
    size = len(value) if type(value) in (str, bytes) else sum(map(len, value)) if type(value) is tuple else math.inf
    return _cached_definitions(value) if size < _LONGEST_CACHED else _definitions(value)


def _definitions(value: Any) -> dict[str, Json]:
    items = value.value() if type(value) is Flattened else parsed(value)
    tools: list[Any] = []
    for item in map(parsed, items if type(items) in (list, tuple) else ()):
        entry = {"name": item} if type(item) is str and not is_broken_json(item) else mapping(item)
        declared = entry.get("function_declarations") or entry.get("functionDeclarations")
        tools += declared if type(declared) is list else [entry.get("function") or entry.get("toolSpec") or entry]
    found = {}
    for tool in map(mapping, tools):
        if (name := text(tool.get("name") or tool.get("type"))) and not is_withheld(name):
            schema = next((parsed(tool[key]) for key in _SCHEMA_KEYS if tool.get(key)), None)
            found[name] = as_json({"name": name, "description": text(tool.get("description")), "parameters": schema})
    return found


_cached_definitions = lru_cache(maxsize=128)(_definitions)


def documents(value: Any) -> list[Document] | None:
    """What a retrieval returned, or None when that was not captured."""
    value = parsed(value.value() if type(value) is Flattened else value)
    for _ in range(_MOST_ENVELOPES):
        if type(value) is dict:
            keys = ("documents", "output", "outputs", "results", "nodes")
            value = next((parsed(value[key]) for key in keys if key in value), None)
    return [_document(parsed(item)) for item in value] if type(value) is list else None


def _document(item: Any) -> Document:
    if type(item) is not dict:
        return Document(item if type(item) is str and not is_withheld(item) else None)
    for key in ("document", "kwargs", "node"):
        if type(item.get(key)) is dict:
            item = {**item, **item[key]}
    passage = next((item[key] for key in _PASSAGE_KEYS if type(item.get(key)) in (str, list)), None)
    score = item.get("score")
    return Document(
        _bare(passage).text,
        text(item.get("id") or item.get("id_")),
        float(score) if type(score) in (int, float) and abs(score) < 1e300 else None,
    )
