"""Conversations in the shapes that providers and frameworks write them, recognised by shape alone."""

import re
from operator import attrgetter
from typing import Any

from spanjudge_collector.dialects.flattened import Flattened
from spanjudge_collector.dialects.message_events import MessageEvents
from spanjudge_collector.dialects.parts import add_call, add_part, add_reasoning, add_result, add_text
from spanjudge_collector.dialects.plain_messages import plain_messages
from spanjudge_collector.dialects.reading import UNNAMED, Message
from spanjudge_collector.dialects.values import (
    first_given,
    is_broken_json,
    is_cut_envelope,
    is_withheld,
    mapping,
    parsed,
    text,
)

_DEEPEST = 8
_ROLES = {
    **dict.fromkeys(("system", "developer", "systemmessage"), "system"),
    **dict.fromkeys(("user", "human", "humanmessage"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "chatbot", "aimessage", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("tool", "function", "toolmessage", "functionmessage", "tool-response", "ipython"), "tool"),
    "tool-call": "assistant",
}
_SYSTEM_KEYS = ("system", "instructions", "system_instruction", "systemInstruction")
_PROMPT_KEYS = ("messages", "contents", "input", "prompt", "prompts", "inputs", "message", "new_message")
_REPLY_KEYS = ("choices", "generations", "candidates", "message", "output", "outputs", "messages", "content")
_REQUEST_KEYS = (
    *("input", "inputs", "input_args", "query", "question", "task", "prompt"),
    *("user_input", "user_message", "message"),
)
_ANSWER_KEYS = ("output", "outputs", "final_output", "final_answer", "answer", "response", "result", "raw", "text")
_BESIDE_CONTENT = frozenset(
    {"tool_calls", "toolCalls", "invalid_tool_calls", "additional_kwargs", "function_call", "function_call_name"}
)
_BLOCK_TYPES = ("text", "input_text", "tool_use", "tool_result", "thinking", "reasoning", "function", "image_url")
_BLOCK_KEYS = ("text", "toolUse", "toolResult", "reasoningContent", "image")
_RARER_BLOCK_KEYS = ("document", "video", "audio", "cachePoint", "guardContent")
_PYTHON_OBJECT = re.compile(r"[A-Z]\w+\((?:\s*\w+=|\)$)|<[\w.]+ object|content=['\"]|[a-z_]+=(?:'[^']*'|None) [a-z_]+=")
_OBSERVATION = re.compile(r"(?:Call id: \S+\s+)?Observation:")


def messages(value: Any, role: str) -> list[Message] | None:
    """The messages in `value`, or None when it is absent, withheld or of no known shape.

    `role` is that of bare text and parts: "user" for a prompt and "assistant" for a reply.
    """
    if value is None:
        return None
    if type(value) is Flattened:
        value = value.value()
    if quick := plain_messages(value):
        return quick
    value = value.value() if type(value) is MessageEvents else parsed(value)
    if type(value) is str and (is_withheld(value) or is_broken_json(value)):
        return None
    found: list[Message] = []
    _collect(value, role, found, _DEEPEST)
    return found or None


def reply(value: Any, response_id: str | None = None) -> Message | None:
    """A model's reply as one message. Some emitters spread it over several; others list alternative choices."""
    found = messages(value, "assistant")
    if found is None:
        return None
    whole, has_calls = found[0], bool(found[0].calls)
    if len(found) > 1:
        whole.calls = [call for each in found for call in each.calls]
        whole.results = [result for each in found for result in each.results]
    for later in found[1:]:
        # The Responses API has no choices, whatever finish reasons an emitter gives to its items.
        alternative = None not in (whole.finish_reason, later.finish_reason) and (response_id or "")[:5] != "resp_"
        for call in later.calls:
            call.tentative = alternative
        if later.text and not (alternative and (whole.text or has_calls)):
            whole.text = f"{whole.text}\n{later.text}" if whole.text else later.text
        has_calls = has_calls or bool(later.calls)
        whole.hidden, whole.unread = whole.hidden or later.hidden, whole.unread or later.unread
        whole.cut = whole.cut or later.cut
        add_reasoning(whole, later.reasoning)
    if type(value) is Flattened and any(call.arguments is None for call in whole.calls):
        # Flattening drops empty arguments, which the provider's own response still has.
        original = reply(value.otherwise)
        for call, same in zip(whole.calls, original.calls if original else (), strict=False):
            if call.arguments is None and call.name == same.name:
                call.arguments = same.arguments
    return whole


def spoken(value: Any, role: str) -> str | None:
    """The user's request or the answer, from an agent's own input or output, which may be any state of its own."""
    found = plain_messages(value)
    if found is None:
        value = _within_state(value, _REQUEST_KEYS if role == "user" else _ANSWER_KEYS)
        if type(value) is str:
            unusable = is_withheld(value) or is_broken_json(value) or _PYTHON_OBJECT.match(value)
            return None if unusable else value or None
        found = messages(value, role)
    for message in reversed(found or ()):
        if message.role == role or role != "user":
            return message.text if message.role == role and not message.calls else None
    return None


def structured_answers(value: Any) -> tuple[Any, ...]:
    """What in a run's output may be its structured answer. The last two are its state and the answer named in it."""
    returned = parsed(value)
    state = mapping(mapping(returned).get("outputs") or returned)
    return returned, {"response": returned}, parsed(spoken(value, "assistant")), state, state.get("structured_response")


def _within_state(value: Any, keys: tuple[str, ...]) -> Any:
    for _ in range(_DEEPEST):
        value = parsed(value.value() if type(value) is Flattened else value)
        if type(value) is not dict or "role" in value or value.get("messages"):
            break
        inner = first_given(value, keys)
        if inner is None and "kwargs" in value and "lc" not in value:
            inner = text(value.get("args")) or value.get("args") or value["kwargs"]
        if inner is None:
            break
        value = inner
    return value


def _collect(value: Any, role: str, found: list[Message], depth: int) -> None:
    if type(value) is str:
        if value and not _PYTHON_OBJECT.match(value):
            _add_message({"content": value}, role, found)
    elif not depth:
        return
    elif type(value) is list:
        _collect_list(value, role, found, depth)
    elif type(value) is dict and not _add_if_message(value, found):
        _collect_envelope(value, role, found, depth)


def _collect_list(items: list[Any], role: str, found: list[Message], depth: int) -> None:
    if len(items) == 2 and type(items[0]) is str and items[0] in _ROLES:
        _add_message({"content": items[1]}, _ROLES[items[0]], found)
        return
    for item in items:
        if type(item) is not dict:
            _collect(parsed(item), role, found, depth - 1)
        elif _add_if_message(inner if type(inner := item.get("message")) is dict and len(item) == 1 else item, found):
            continue
        elif "message" in item or item.get("object") in ("response", "chat.completion"):
            _collect_envelope(item, role, found, depth)
        else:
            _add_item(item, role, found)


def _add_item(item: dict[str, Any], role: str, found: list[Message]) -> None:
    """A part outside any message, as in the Responses API."""
    if "type" not in item and ("content" in item or "tool_calls" in item):
        _add_message(item, role, found)
        return
    message = Message(role)
    add_part(message, item)
    if message.calls or message.reasoning:
        message.role = "assistant"
    elif message.results:
        message.role = "tool"
    elif message.text is None and not message.hidden and not message.unread:
        return
    found.append(message)


def _collect_envelope(value: dict[str, Any], role: str, found: list[Message], depth: int) -> None:
    """A request or a response, or a wrapper around one message."""
    if role == "user":
        system = first_given(value, _SYSTEM_KEYS) or first_given(mapping(value.get("config")), _SYSTEM_KEYS)
        if system is not None:
            _add_message(system if type(system) is dict else {"content": system}, "system", found)
    elif (type(value.get("text")) is str or value.keys() & ("toolCalls", "tool_calls")) and "message" not in value:
        _add_message(value, role, found)
        return
    key = next(filter(value.get, _PROMPT_KEYS if role == "user" else _REPLY_KEYS), None)
    if key is None:
        if "parts" in value or value.get("content"):
            _add_message(value, role, found)
        return
    inner = value[key]
    if key in ("choices", "generations", "candidates") and type(inner) is list:
        inner = inner[0][0] if type(inner[0]) is list and inner[0] else inner[0]
        inner = mapping(inner).get("delta") or inner
    before = len(found)
    _collect(inner, role, found, depth - 1)
    if len(found) > before and (finish := text(value.get("finish_reason") or value.get("finishReason"))):
        found[-1].finish_reason = finish


def _add_if_message(value: dict[str, Any], found: list[Message]) -> bool:
    role = value.get("role")
    if role is None:
        # LangChain names the role in `type`, or in the path of the class, and may nest the fields.
        role = value.get("type")
        if role == "constructor" and type(path := value.get("id")) is list and path:
            role, value = path[-1], mapping(value.get("kwargs"))
            role = value.get("role", role)
        elif type(value.get("data")) is dict:
            value = value["data"]
        if type(role) is not str or role.lower() not in _ROLES or "content" not in value:
            return False
    if type(role) is not str:
        return False
    _add_message(value, _ROLES.get(role) or _ROLES.get(role.lower().rpartition(".")[2], "user"), found)
    return True


def _add_message(value: dict[str, Any], role: str, found: list[Message]) -> None:
    if role == "tool" and _is_definition(value):
        return
    message = Message(role)
    found.append(message)
    parts = value.get("parts")
    if parts is None:
        parts = _parts_of_chat_message(value, message)
    for part in parts if type(parts) is list else (parts,):
        if message.results and role == "assistant" and type(part) is dict and part.get("type") == "text":
            # One message that holds a whole run: the text after a result opens the next reply.
            message = Message(role)
            found.append(message)
        add_part(message, part)
    if not _BESIDE_CONTENT.isdisjoint(value) and "parts" not in value:
        _add_listed_calls(value, message)
    if "finish_reason" in value:
        message.finish_reason = text(value["finish_reason"])
    if role == "user":
        if message.results or (message.text and _OBSERVATION.match(message.text)):
            message.role = "tool"
    elif role == "tool" and not message.results and not message.calls:
        add_result(message, {"content": message.text if message.text else value.get("content")}, value)


def _is_definition(value: dict[str, Any]) -> bool:
    """Langfuse appends each offered tool to the prompt, as a message."""
    content = value.get("content")
    return len(value) == 2 and type(content) is dict and ("function" in content or "input_schema" in content)


def _parts_of_chat_message(value: dict[str, Any], message: Message) -> Any:
    content = value.get("content") or value.get("contents") or value.get("blocks") or value.get("text")
    if thought := value.get("reasoning_content") or value.get("reasoning") or value.get("reasoningText"):
        add_reasoning(message, thought)
    if content is None and value.get("refusal"):
        add_text(message, value["refusal"])
    if type(content) is str:
        if "contents" in value:
            return _with_text(value["contents"], content)
        # Blocks that were serialised on their own, as text.
        if content.startswith(("[{", '{"')):
            blocks = parsed(content)
            if type(blocks) is list and (all(map(_is_block, blocks)) or any(map(_is_tool_block, blocks))):
                return blocks
            if type(blocks) is str and is_cut_envelope(blocks):
                message.cut = message.hidden = message.unread = True
                return []
    return [] if content is None else content


def _with_text(parts: Any, said: str) -> list[Any]:
    """OpenInference may give a message's text twice, and its reasoning only among the parts."""
    listed = parts if type(parts) is list else []
    return [said, *(part for part in listed if mapping(mapping(part).get("message_content")).get("type") != "text")]


def _is_block(block: Any) -> bool:
    if type(block) is not dict:
        return False
    if "type" in block:
        return block["type"] in _BLOCK_TYPES
    if len(block) != 1:
        return False
    [(key, held)] = block.items()
    return key in _BLOCK_KEYS or (key in _RARER_BLOCK_KEYS and type(held) is dict)


def _is_tool_block(block: Any) -> bool:
    """One of these makes blocks of a whole list, so that a block of a new kind cannot hide the call beside it."""
    if type(block) is not dict:
        return False
    return block.keys() in ({"toolUse"}, {"toolResult"}) or (block.get("type") == "tool_use" and "input" in block)


def _add_listed_calls(value: dict[str, Any], message: Message) -> None:
    """Calls beside the content. Where the content's blocks show the same calls, these take their place."""
    extra = mapping(value.get("additional_kwargs"))
    listed = parsed(value.get("tool_calls") or value.get("toolCalls") or extra.get("tool_calls"))
    calls: list[Any] = list(listed) if type(listed) is list else []
    if type(invalid := value.get("invalid_tool_calls")) is list and not (calls and listed is extra.get("tool_calls")):
        calls += invalid
    if legacy := value.get("function_call"):
        calls = calls or [legacy]
    elif name := value.get("function_call_name"):
        calls = calls or [{"name": name, "arguments": value.get("function_call_arguments_json")}]
    if extra and message.reasoning is None:
        add_reasoning(message, extra.get("reasoning_content"))
    if not calls:
        return
    in_content, message.calls = message.calls, ()
    for call in filter(None, map(mapping, calls)):
        add_call(message, mapping(call.get("tool_call")) or call)
    names = {UNNAMED, *map(attrgetter("name"), message.calls)}
    message.calls = [*message.calls, *(each for each in in_content if each.name not in names)]
