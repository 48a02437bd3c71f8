"""The parts of a message: GenAI, OpenAI chat and Responses, Anthropic, Gemini, Bedrock, Vercel, Genkit, LangChain."""

from typing import Any

from spanjudge_collector.dialects import payloads
from spanjudge_collector.dialects.reading import UNNAMED, Call, Message, Result
from spanjudge_collector.dialects.values import is_withheld, mapping, text

_TEXT = frozenset({"text", "input_text", "output_text", "refusal"})
_REASONING = frozenset({"reasoning", "thinking", "reasoning_content", "summary_text", "reasoning_text"})
_CALLS = frozenset(
    {"tool_call", "tool-call", "tool_use", "function_call", "function", "custom_tool_call", "invalid_tool_call"}
    | {"computer_call", "local_shell_call", "shell_call", "apply_patch_call", "mcp_approval_request"}
)
_RESULT_ENDINGS = ("_call_response", "tool_result", "tool-result", "tool-error", "_call_output", "function_result")
_CALL_KEYS = ("function_call", "functionCall", "toolUse", "toolRequest", "tool_call")
_RESULT_KEYS = ("function_response", "functionResponse", "toolResult", "toolResponse")
_ID_KEYS = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "ref", "id")
_ARGUMENT_KEYS = ("arguments", "args", "input", "action", "queries", "code", "operation")
_OUTPUT_KEYS = ("response", "result", "output", "content", "results", "outputs", "error")


def add_part(message: Message, part: Any) -> None:
    """Add to `message` the text, reasoning, call or result that `part` holds. Media add nothing."""
    if type(part) is not dict:
        if type(part) is str:
            add_text(message, part)
        return
    kind = part.get("type")
    if type(kind) is not str:
        _add_untyped(message, part)
    elif kind in _TEXT:
        add_text(message, part["content"] if "content" in part else part.get("text", part.get("refusal")))
    elif kind in _CALLS:
        add_call(message, part)
    elif kind in _REASONING:
        add_reasoning(message, part.get("content") or part.get("text") or part.get("thinking") or part.get("summary"))
    elif "state" in part and "toolCallId" in part:
        _add_shown_call(message, part, kind)
    elif kind.endswith(_RESULT_ENDINGS):
        add_result(message, part.get("server_tool_call_response") or part, part)
    elif kind.endswith(("_call", "tool_use")):
        _add_provider_call(message, part, kind)
    elif any(word in kind for word in ("call", "invocation", "tool_use")):
        message.unread = True


def add_text(message: Message, said: Any) -> None:
    if type(said) is not str or is_withheld(said):
        message.hidden = True
    elif message.text is None:
        message.text = said or None
    elif said:
        # Providers split one reply at citations and stream chunks; people send separate blocks.
        message.text += said if message.role == "assistant" else "\n" + said


def add_reasoning(message: Message, thought: Any) -> None:
    if type(thought) is list:
        thought = "\n".join(filter(None, (text(mapping(item).get("text") or item) for item in thought)))
    if type(thought) is str and thought and not is_withheld(thought):
        message.reasoning = f"{message.reasoning}\n{thought}" if message.reasoning else thought


def add_call(message: Message, part: dict[str, Any], *, by_provider: bool = False) -> None:
    """A tool's definition looks much like a call, and adds nothing."""
    body = part if "name" in part else mapping(part.get("function") or part.get("custom")) or part
    if "parameters" in body and "description" in body:
        return
    name = text(body.get("name") or body.get("toolName") or body.get("tool_name"))
    if name is None:
        kind = text(part.get("type")) or ""
        name = kind.removesuffix("_call") if kind.endswith("_call") and kind != "tool_call" else UNNAMED
    arguments = body["arguments"] if "arguments" in body else _first(body, _ARGUMENT_KEYS)
    by_provider = by_provider or part.get("providerExecuted") is True
    call = Call(name, text(_first(part, _ID_KEYS)), payloads.requested_arguments(arguments), by_provider)
    message.calls = _appended(message.calls, call)


def add_result(message: Message, body: Any, part: dict[str, Any]) -> None:
    """`part` has the call's id and marks of failure; `body`, often the same object, has the output."""
    fields = mapping(body)
    found = payloads.result(_first(fields, _OUTPUT_KEYS) if body is part or fields.keys() & _OUTPUT_KEYS else body)
    found.id = text(_first(part, _ID_KEYS)) or found.id
    found.name = text(part.get("name") or part.get("toolName"))
    marked = part.get("is_error") or part.get("isError") or part.get("status") in ("error", "failed")
    if marked or part.get("type") == "tool-error":
        found.failed = True
    message.results = _appended(message.results, found)


def _add_provider_call(message: Message, part: dict[str, Any], kind: str) -> None:
    details = mapping(part.get("server_tool_call"))
    arguments = {key: value for key, value in details.items() if key != "type"}
    add_call(
        message, {**part, "arguments": arguments.get("arguments", arguments)} if details else part, by_provider=True
    )
    if kind != "server_tool_call" and (part.get("status") == "failed" or part.keys() & _OUTPUT_KEYS):
        add_result(message, part, {**part, "is_error": bool(part.get("error"))})


def _add_shown_call(message: Message, part: dict[str, Any], kind: str) -> None:
    """In Vercel's messages for a UI, one part of the type `tool-NAME` holds a call and its outcome."""
    named = {"toolName": kind.removeprefix("tool-"), **part}
    add_call(message, named)
    if part["state"] in ("output-available", "output-error"):
        outcome = {"output": part.get("output", part.get("errorText"))}
        add_result(message, outcome, {**named, "is_error": part["state"] == "output-error"})


def _add_untyped(message: Message, part: dict[str, Any]) -> None:
    """Gemini, Bedrock, Genkit and Haystack tell parts apart by their key. A dump may hold the other keys as nulls."""
    if type(inner := part.get("message_content")) is dict:
        if "message_content" not in inner:
            add_part(message, inner)
    elif len(part) == 1 and part.get("text") is not None:
        add_text(message, part["text"])
    elif type(call := _first(part, _CALL_KEYS)) is dict:
        add_call(message, call)
    elif type(answer := _first(part, _RESULT_KEYS)) is dict:
        add_result(message, answer, answer)
    elif type(answer := part.get("tool_call_result")) is dict:
        add_result(message, answer, {"id": mapping(answer.get("origin")).get("id"), "is_error": answer.get("error")})
    elif part.get("text") is not None:
        (add_reasoning if part.get("thought") else add_text)(message, part["text"])
    elif thought := part.get("reasoning") or mapping(part.get("reasoningContent")).get("reasoningText"):
        add_reasoning(message, [thought])
    elif code := _first(part, ("executable_code", "executableCode")):
        add_call(message, {"name": "code_execution", "arguments": code}, by_provider=True)
    elif ran := mapping(_first(part, ("code_execution_result", "codeExecutionResult"))):
        add_result(message, ran, {"name": "code_execution", "is_error": ran.get("outcome") == "OUTCOME_FAILED"})
    elif "toolName" in part or "function" in part:
        add_call(message, part)


def _first(part: dict[str, Any], keys: tuple[str, ...]) -> Any:
    for key in keys:
        if key in part and (value := part[key]) is not None:
            return value
    return None


def _appended(items: Any, item: Call | Result) -> Any:
    if not items:
        return [item]
    items.append(item)
    return items
