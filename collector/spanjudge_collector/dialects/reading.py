"""What one span says, in terms that belong to no convention."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from spanjudge_storage.columns import Json

Kind = Literal["model", "tool", "retrieval", "handoff", "agent", "workflow", "plan", "aside", "other", "unread"]
"""A `workflow` holds agents or steps and is neither. An `aside`, such as a guardrail, may call a model that is not the
agent's. `other` is understood and of no interest; `unread` is not understood."""


UNNAMED = "unknown"
"""The name of a call whose tool is not named."""


class Call(Struct, eq=False, gc=False):
    """A model's request for a tool. A `tentative` one counts only when something shows that it ran."""

    name: str
    id: str | None = None
    arguments: Json | None = None
    by_provider: bool = False
    tentative: bool = False


class Result(Struct, gc=False):
    """What a tool gave back. `failed` is set only by an explicit mark."""

    text: str | None
    failed: bool | None = None
    id: str | None = None
    name: str | None = None


class Message(Struct, gc=False):
    """`role` is system, user, assistant or tool. `hidden` says that it has text which the telemetry withholds."""

    role: str
    text: str | None = None
    calls: Sequence[Call] = ()
    results: Sequence[Result] = ()
    reasoning: str | None = None
    hidden: bool = False
    finish_reason: str | None = None
    unread: bool = False
    """It may hold calls that could not be read, such as a part that looks like one and is of no known shape."""
    cut: bool = False
    """Its content was cut in the middle of its JSON, so that neither text nor calls can be read."""


class Document(Struct, gc=False):
    text: str | None
    id: str | None = None
    score: float | None = None


class Reading(Struct, gc=False):
    """Fields typed `Any` hold content as it was sent, for `messages` and `payloads` to parse if it is needed.

    `input` and `output` are a model call's prompt and reply, a tool's arguments and result, a retrieval's query and
    documents, or an agent's request and answer.
    """

    kind: Kind
    dialect: str
    name: str | None = None
    agent: str | None = None
    session: str | None = None
    input: Any = None
    output: Any = None
    failed: bool = False
    paused: bool = False
    error: str | None = None
    call_id: str | None = None
    hands_over: bool = False
    relayed: bool = False
    """The span shows the transport of a tool call that a span above it may show too."""
    default_model: str | None = None
    """Of a run: the model of those of its calls that name none."""
    provider: str | None = None
    instructions: Any = None
    tools: Any = None
    finish_reason: str | None = None
    response_id: str | None = None
    continues: str | None = None
    """The id of a response that the provider keeps, and puts before this prompt."""
    detached: bool = False
    """Another instrumentation's span of this model call would land in another trace."""
    stream: str | None = None
    """What is equal in the two spans of a streamed call whose request and reply are recorded apart."""
    ends_stream: bool = False
    streamed_s: int = 0
    """Of the record that ends a stream: how long before it the reply began."""
    partial: bool = False
    """Of a model call: the emitter may have left calls out of the reply."""
    traces_tools: bool = False
    """Of a model call: its framework gives a span to every call that it runs."""
    refused: str | None = None
    """Of a run: the unknown tool that its last reply asked for, which is empty when the name is not told."""
    runs_tools: bool = False
    """Of a step: it is started only to run calls."""
    closing_messages: int | None = None
    """Of a run whose state does not end in a reply: how many messages that state holds."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


OTHER = Reading("other", "")
