"""A recorded conversation as spans in the GenAI conventions: one trace for each user turn.

A model call's input holds only the messages since the call before it, so the spans grow as the conversation does.
Where the record has no times, spans begin a microsecond apart in 1970 and are marked `spanjudge.untimed`.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from spanjudge_collector.dialects import FILES_SCOPE, METADATA_ATTRIBUTE, UNTIMED_ATTRIBUTE, reading
from spanjudge_collector.files import fields
from spanjudge_collector.otlp.ids import SPAN_BYTES, TRACE_BYTES
from spanjudge_collector.rebuild.history import has_failed
from spanjudge_storage.telemetry import STATUS_ERROR, Attributes, Origin, Span

Part = dict[str, Any]

_EARLIER_TURNS = "spanjudge.earlier_turns"
_TICK = 1000
_FIRST_SECOND = 10**9
_REPEAT_BYTES = 16 << 20
"""Metadata, instructions and tool definitions are repeated on each turn until they have taken this much."""


class Result(Struct):
    content: str | None = None
    call_id: str | None = None
    name: str | None = None
    failed: bool | None = None
    agents: list[Conversation] = []


class Call(Struct):
    name: str
    arguments: Any = None
    id: str | None = None
    result: Result | None = None
    """None for a call that is only known to have been requested, and empty for one that ran unobserved."""


class Message(Struct):
    role: str
    parts: list[Part] = []
    calls: list[Call] = []
    results: list[Result] = []
    time_ns: int = 0
    model: str | None = None
    usage: dict[str, int | float | None] = {}
    """By the last part of the attribute's name, such as `input_tokens`."""
    generated: bool = True
    """False for an assistant's step that no model produced."""
    context: bool = False
    """True for a message that was given to the agent as history."""


class Conversation(Struct):
    messages: list[Message]
    session_id: str | None = None
    agent: str | None = None
    version: str | None = None
    tools: Any = None
    metadata: dict[str, Any] = {}
    may_grow: bool = False
    """True when a later record may hold the same turns again, and more."""


def text_parts(text: Any, kind: str = "text") -> list[Part]:
    return [{"type": kind, "content": fields.as_text(text)}] if text not in (None, "") else []


def spans_of(conversation: Conversation, content: str, place: tuple[int, ...] = ()) -> list[Span]:
    """What follows the last answer is kept in the metadata, as `unanswered`.

    Ids are derived from the digest of the record's `content`, and from its `place` among equal records. Where the
    conversation may grow, the content that counts for a turn ends with that turn.
    """
    identity = fields.derived_id(16, content, *place)
    *turns, rest = _turns(conversation.messages)
    if not turns:
        raise ValueError("the conversation has no message from the assistant")
    service = {"service.name": conversation.agent, "service.version": conversation.version}
    writer = _Writer(Origin(_known(service), FILES_SCOPE))
    metadata = conversation.metadata | ({"unanswered": _convention(rest)} if rest else {})
    repeated = _standing(conversation) | _known({METADATA_ATTRIBUTE: fields.as_text(metadata) if metadata else None})
    repeats = _REPEAT_BYTES // (1 + sum(map(len, repeated.values())))
    if conversation.may_grow:
        identity = fields.derived_id(16, to_builtins(replace(conversation, messages=[])), *place)
    for number, turn in enumerate(turns):
        if conversation.may_grow:
            identity = fields.derived_id(16, identity, to_builtins(turn))
        writer.trace_id = fields.derived_id(TRACE_BYTES, identity, number)
        attributes = {"gen_ai.conversation.id": conversation.session_id or identity, _EARLIER_TURNS: number or None}
        writer.agent(conversation, turn, None, attributes | (repeated if number <= repeats else {}))
    return writer.spans


def _turns(messages: Sequence[Message]) -> Iterator[list[Message]]:
    """Runs of messages that each hold an answer, and last whatever follows them."""
    turn: list[Message] = []
    answered = False
    for message in messages:
        if answered and message.role == "user" and message.parts and not message.results:
            yield turn
            turn, answered = [], False
        turn.append(message)
        answered = answered or (message.role == "assistant" and not message.context)
    yield from [turn, []] if answered else [turn]


def pair_results(messages: Sequence[Message]) -> set[int]:
    """Give each result to its call: by id (the latest message's, if ids are reused), else by name, else by order.

    Returns the `id` of each result whose call is in no message.
    """
    strays = set()
    by_id: dict[str | None, deque[Call]] = {}
    latest: defaultdict[str | None, deque[Call]] = defaultdict(deque)
    for message in messages:
        if message.calls:
            latest.clear()
            by_id |= {call.id: deque() for call in message.calls}
        for call in message.calls:
            for waiting in (by_id[call.id], latest[call.name], latest[None]):
                waiting.append(call)
        for result in message.results:
            if is_known := bool(result.call_id) and result.call_id in by_id:
                waiting = by_id[result.call_id]
            else:
                waiting = latest[result.name] or latest[None]
            while waiting and waiting[0].result not in (None, Result()):
                waiting.popleft()
            if waiting and (is_known or not _is_of_another(result, waiting[0])):
                call = waiting.popleft()
                call.result, result.call_id = result, call.id
            elif not is_known:
                strays.add(id(result))
    return strays


def _is_of_another(result: Result, call: Call) -> bool:
    return bool(result.call_id and call.id and result.name) and result.name != call.name


def _standing(conversation: Conversation) -> dict[str, str]:
    opening = next((at for at, message in enumerate(conversation.messages) if message.role != "system"), 0)
    instructions = [part for message in conversation.messages[:opening] for part in message.parts]
    known = {"gen_ai.system_instructions": instructions, "gen_ai.tool.definitions": conversation.tools}
    return {name: fields.as_text(value) for name, value in known.items() if value}


class _Writer:
    def __init__(self, origin: Origin) -> None:
        self.spans: list[Span] = []
        self.trace_id = ""
        self._origin = origin
        self._now = _FIRST_SECOND

    def agent(self, conversation: Conversation, messages: list[Message], parent: Span | None, more: Attributes) -> None:
        own = [message for message in messages if not message.context]
        asked = [message for message in own if message.role == "user" and message.parts]
        answers = [message for message in own if message.role == "assistant"][-1:]
        attributes = {
            "gen_ai.agent.name": conversation.agent,
            "gen_ai.input.messages": fields.as_text(_convention(asked)) if asked else None,
            "gen_ai.output.messages": _answer(answers[0]) if answers else None,
        }
        start = next((message.time_ns for message in own if message.time_ns), 0)
        top = self._open("invoke_agent", conversation.agent, parent, attributes | more, start)
        standing = {name: value for name, value in more.items() if name.endswith(("instructions", "definitions"))}
        unseen: list[Message] = []
        for message in messages:
            if message.role == "assistant" and not message.context:
                self._step(message, unseen, top, standing)
                unseen, standing = [Message("tool", results=message.results)] if message.results else [], {}
            elif message.role != "system" or unseen or not standing:
                unseen.append(message)
            self._now = max(self._now, message.time_ns)
        self._close(top)
        if len({message.time_ns for message in own if message.time_ns}) > 1:
            del top.attributes[UNTIMED_ATTRIBUTE]

    def _step(self, message: Message, unseen: list[Message], top: Span, standing: Attributes) -> None:
        if message.generated:
            attributes = {
                "gen_ai.request.model": message.model,
                "gen_ai.input.messages": fields.as_text(_convention(unseen)),
                "gen_ai.output.messages": fields.as_text(
                    _convention([Message("assistant", message.parts, message.calls)])
                ),
            } | {f"gen_ai.usage.{name}": count for name, count in message.usage.items()}
            self._close(self._open("chat", message.model, top, attributes | standing, message.time_ns))
        for call in message.calls:
            if call.result:
                self._tool(call, call.result, top)
        claimed = {id(call.result) for call in message.calls}
        self._delegates(
            [each for result in message.results if id(result) not in claimed for each in result.agents], top
        )

    def _tool(self, call: Call, result: Result, top: Span) -> None:
        attributes = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.call.arguments": None if call.arguments is None else fields.as_text(call.arguments),
            "gen_ai.tool.call.result": result.content,
        }
        span = self._open("execute_tool", call.name, top, attributes)
        if has_failed(reading.Result(result.content, result.failed)):
            span.status, span.status_message = STATUS_ERROR, (result.content or "")[:1000]
        self._delegates(result.agents, span)
        self._close(span)

    def _delegates(self, agents: list[Conversation], parent: Span) -> None:
        for each in agents:
            self.agent(each, each.messages, parent, _standing(each))

    def _open(self, operation: str, subject: str | None, parent: Span | None, more: Attributes, at: int = 0) -> Span:
        self._now = fields.nanoseconds(max(self._now + _TICK, at), 1)
        span = Span(
            self.trace_id,
            fields.derived_id(SPAN_BYTES, self.trace_id, len(self.spans)),
            parent.span_id if parent else None,
            f"{operation} {subject}" if subject else operation,
            self._now,
            self._now,
            fields.attributes(_known({"gen_ai.operation.name": operation, UNTIMED_ATTRIBUTE: True} | more)),
            self._origin,
        )
        self.spans.append(span)
        return span

    def _close(self, span: Span) -> None:
        span.end_ns = self._now


def _answer(message: Message) -> str | None:
    said = [part for part in message.parts if part["type"] == "text"]
    return fields.as_text([{"role": "assistant", "parts": said}]) if said else None


def _convention(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """The messages as `gen_ai.input.messages` spells them."""
    spelled: list[dict[str, Any]] = []
    for message in messages:
        results = [
            {"type": "tool_call_response", "id": each.call_id, "response": each.content} for each in message.results
        ]
        calls = [
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": fields.parsed(call.arguments)}
            for call in message.calls
        ]
        own, answers = (message.role, message.parts + calls), ("tool", results)
        ordered = (own, answers) if message.role == "assistant" else (answers, own)
        spelled += ({"role": role, "parts": parts} for role, parts in ordered if parts or (role == "assistant"))
    return spelled


def _known(values: dict[str, Any]) -> Attributes:
    return {name: value for name, value in values.items() if value is not None}
