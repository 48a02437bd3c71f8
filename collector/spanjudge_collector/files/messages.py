"""Lists of chat messages, bare or inside a record such as tau-bench's.

A message may have any provider's or framework's shape that the dialects read, or ShareGPT's `from` and `value`.
"""

import re
from contextlib import suppress
from typing import Any

from spanjudge_collector.dialects import reading
from spanjudge_collector.dialects.messages import messages as read_messages
from spanjudge_collector.dialects.usage import add_usage, include_cache
from spanjudge_collector.dialects.values import mapping
from spanjudge_collector.files import fields, written_calls
from spanjudge_collector.files.conversation import Call, Conversation, Message, Result, pair_results, text_parts

_LISTS = ("messages", "traj", "trajectory", "conversation", "conversations", "contents")
_SYSTEMS = ("system", "systemInstruction", "system_instruction")
_SESSIONS = ("session_id", "conversation_id", "thread_id", "sessionId", "conversationId")
_ROLES = {
    **dict.fromkeys(("gpt", "bot"), "assistant"),
    **dict.fromkeys(("observation", "function_response", "tool_response", "tool_result"), "tool"),
}
_CALLING_ROLES = ("function_call", "tool_call")
_REPLIES = ("response", "completion")
_CALL_KEYS = ("function_calls", "tool_call", "tool_uses")
"""Where a message may hold calls in a form of its own."""
_SIGN_OF_A_CALL = re.compile(r'"(?:tool|function)_?(?:call|use)s?":[\[{"]+[^\]}"]', re.IGNORECASE)
_WITHHELD = "__REDACTED__"


def is_message(value: Any) -> bool:
    """Whether this is one message, which means nothing without its neighbours."""
    return _is_item(value) and not _list_key(value)


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and is_message(value[0])


def matches(document: Any) -> bool:
    return is_conversation(document) or (isinstance(document, dict) and bool(_list_key(document)))


def read(document: Any) -> Conversation:
    record = dict(document) if isinstance(document, dict) else {"messages": document}
    items = fields.parsed(record.pop(_list_key(record) or ""))
    messages = _instructions(record)
    for number, item in enumerate(items, 1):
        if not _is_item(item):
            raise ValueError(f"message {number}: expected an object with a role")
        for message in _messages(item, _string(item, "model") or _string(record, "model")):
            _append(messages, message, continues=_is_bare(item))
    messages += _reply(record, messages)
    if strays := pair_results(messages):
        messages = [each for message in messages for each in (*_lost_request(message, strays), message)]
    session = next((str(record[key]) for key in _SESSIONS if isinstance(record.get(key), str | int)), None)
    tools = fields.parsed(record.pop("tools", None) or record.pop("functions", None))
    agent, metadata = _string(record, "agent"), _expected(record) | record
    return Conversation(messages, session, agent, tools=tools, metadata=metadata, may_grow=bool(session))


def _instructions(record: dict[str, Any]) -> list[Message]:
    """Taken out of the record, where they stand beside the messages."""
    for key in _SYSTEMS:
        given = record.get(key)
        fields_of = given if isinstance(given, dict) else {"content": given}
        if given and (said := read_messages([fields_of | {"role": "system"}], "user")) and said[0].text:
            del record[key]
            return [Message("system", text_parts(said[0].text))]
    return []


def _lost_request(message: Message, strays: set[int]) -> list[Message]:
    """A result shows that a call ran, although the message that asked for it is missing."""
    lost = [each for each in message.results if id(each) in strays]
    calls = [Call(each.name or reading.UNNAMED, None, each.call_id, each) for each in lost]
    return [Message("assistant", calls=calls, generated=False)] if calls else []


def _list_key(record: dict[str, Any]) -> str | None:
    """Tables keep the list as JSON text."""
    lists = ((key, fields.parsed(record[key])) for key in _LISTS if key in record)
    return next((key for key, held in lists if isinstance(held, list) and held and _is_item(held[0])), None)


def _is_item(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    by_type = item.get("type") in ("human", "ai", "system", "tool") and item.keys() & {"content", "data"}
    by_class = item.get("type") == "constructor" and "Message" in str(item.get("id"))
    return bool(_string(item, "role") or by_type or by_class or item.keys() >= {"from", "value"} or _is_bare(item))


def _is_bare(item: dict[str, Any]) -> bool:
    """The Responses API lists an answer's reasoning and calls, and their results, as items without a role."""
    kind = _string(item, "type") or ""
    if kind.endswith(("reasoning", "_call", "_call_output")) and item.keys() & {"id", "call_id", "summary", "status"}:
        return True
    return kind.startswith("mcp_")


def _messages(item: dict[str, Any], model: str | None) -> list[Message]:
    if item.keys() >= {"from", "value"}:
        item = {"role": item["from"], "content": item["value"]} | item
    if role := _string(item, "role"):
        item = item | {"role": _ROLES.get(role.lower(), role)}
    if calls := _calls_of_its_own(item):
        said = item.get("content") if item.keys() & _CALL_KEYS else None
        return [Message("assistant", text_parts(said), calls, [], _time(item), model, _usage(item))]
    if item.get("error") is True:  # tau2-bench's mark of a failed call
        item = item | {"is_error": True}
    found = [_message(each, model, _time(item)) for each in read_messages([item], "user") or ()]
    for last in found[-1:]:
        last.usage = _usage(item)
    return found


def _message(said: reading.Message, model: str | None, time_ns: int) -> Message:
    role, text = said.role, said.text
    calls = [Call(call.name, call.arguments, call.id, Result() if call.by_provider else None) for call in said.calls]
    results = [Result(result.text, result.id, result.name, result.failed) for result in said.results]
    if role == "assistant":
        if text and not calls:
            text, calls = written_calls.split_calls(text)
        calls += [Call(reading.UNNAMED)] * said.unread
    elif text and role != "system" and (written := written_calls.results_in(text)):
        role, text, results = "tool", None, written
    elif role == "tool" and results and text == results[0].content:
        text = None
    parts = text_parts(said.reasoning, "reasoning") + text_parts(text or (_WITHHELD if said.hidden else None))
    return Message(role, parts, calls, results, time_ns, model)


def _calls_of_its_own(item: dict[str, Any]) -> list[Call]:
    """Calls where no provider's API has them: under ShareGPT's role, to a Harmony recipient, or under another key."""
    if (_string(item, "role") or "").lower() in _CALLING_ROLES:
        return written_calls.calls_of(item.get("content") or item)
    if item.get("role") != "assistant" or item.get("tool_calls"):
        return []
    if (recipient := _string(item, "recipient") or "").startswith("functions."):
        return [Call(recipient.removeprefix("functions."), fields.parsed(item.get("content")))]
    return [call for key in _CALL_KEYS if item.get(key) for call in written_calls.calls_of(item[key])]


def _append(messages: list[Message], message: Message, *, continues: bool) -> None:
    last = messages[-1] if messages else Message("")
    only_thought = not last.calls and [part["type"] for part in last.parts[-1:]] == ["reasoning"]
    if message.role == last.role == "assistant" and (continues or only_thought):
        last.parts += message.parts
        last.calls += message.calls
        last.results += message.results
    else:
        messages.append(message)


def _reply(record: dict[str, Any], messages: list[Message]) -> list[Message]:
    """Where a request was logged with its response. One that ends in an answer has it already, or a remark on it."""
    key = next((key for key in _REPLIES if isinstance(record.get(key), dict | list)), None)
    response = record[key] if key else {name: record.get(name) for name in ("choices", "usage")}
    response = mapping(response).get("body") or response
    found: list[Message] = []
    for said in read_messages(response, "assistant") or ():
        _append(found, _message(said, _string(record, "model"), 0), continues=True)
    if not any(each.calls for each in found) and _SIGN_OF_A_CALL.search(fields.as_text(response)):
        found.append(Message("assistant", calls=[Call(reading.UNNAMED)]))
    for last in found[-1:]:
        last.usage = _usage(mapping(response))
    last_said = messages[-1] if messages else Message("")
    is_answered = last_said.role == "assistant" and "choices" not in mapping(response)
    return [] if is_answered and all(each.calls in ([], last_said.calls) for each in found) else found


def _expected(record: dict[str, Any]) -> dict[str, Any]:
    """tau-bench's expected actions, under the name that the evaluators read."""
    with suppress(KeyError, TypeError):
        actions = record["info"]["task"]["actions"]
        return {"expected_calls": [{"name": each["name"], "arguments": each["kwargs"]} for each in actions]}
    return {}


def _usage(item: dict[str, Any]) -> dict[str, int | float | None]:
    usage, counts = mapping(item.get("usage") or item.get("usage_metadata")), reading.Reading("model", "")
    add_usage(counts, usage)
    if "input_tokens" in usage and "cache_read_input_tokens" in usage:  # Anthropic's count leaves the cache out.
        include_cache(counts)
    return {
        "input_tokens": counts.input_tokens,
        "output_tokens": counts.output_tokens,
        "cache_read.input_tokens": counts.cache_read_tokens,
        "cache_creation.input_tokens": counts.cache_write_tokens,
        "reasoning.output_tokens": counts.reasoning_tokens,
    }


def _time(item: dict[str, Any]) -> int:
    """A time is no part of these formats, so one that cannot be read is passed over."""
    time = item.get("timestamp") or item.get("created_at")
    with suppress(ValueError):
        return fields.nanoseconds(time) if isinstance(time, str | int | float) else 0
    return 0


def _string(item: dict[str, Any], key: str) -> str | None:
    return value if isinstance(value := item.get(key), str) else None
