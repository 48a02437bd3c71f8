"""A span that a dialect has read, in its place among the others."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

from msgspec import Struct

from spanjudge_collector.dialects.flattened import Flattened
from spanjudge_collector.dialects.message_events import MessageEvents
from spanjudge_collector.dialects.messages import messages
from spanjudge_collector.dialects.reading import Message, Reading
from spanjudge_collector.dialects.values import as_json
from spanjudge_collector.rebuild.gaps import Gap
from spanjudge_storage.telemetry import Span
from spanjudge_storage.trajectory import JUDGE_MARK

_LONGEST_CACHED = 200_000
_OPENING = 100
_OPENING_ROLES = frozenset({"system", "user"})
_ROLE = attrgetter("role")


class Node(Struct, eq=False):
    """`up` is the nearest node above, and `scope` the nearest tool call or aside, whose work this is."""

    reading: Reading
    span: Span
    up: Node | None
    kind: str
    """The reading's kind, or `wrapper` once the span is known to show a step that another node shows."""
    scope: Node | None = None
    agent: str | None = None
    views: Sequence[Reading] = ()
    """Other spans' readings of the same step."""
    reply: Message | None = None
    parsed_prompt: list[Message] | None = None

    def prompt(self) -> list[Message]:
        """A model call's messages, parsed on first use. Empty when they were not captured."""
        if self.parsed_prompt is None:
            found = messages(self.reading.input, "user")
            for view in self.views:
                if found is None or any(message.hidden for message in found):
                    found = messages(view.input, "user") or found
            self.parsed_prompt = found or []
        return self.parsed_prompt

    def asked(self) -> str | None:
        """The text of the prompt's last user message."""
        for message in reversed(self.prompt()):
            if message.role == "user":
                return message.text
        return None

    def is_fresh(self) -> bool:
        """Whether the prompt opens a conversation."""
        prompt = self.prompt()
        return bool(prompt) and _OPENING_ROLES.issuperset(map(_ROLE, reversed(prompt)))

    def instructions(self) -> str | None:
        return instructions_of(self.reading) or system_text(self.prompt())

    def is_judge(self) -> bool:
        """Whether this model call is spanjudge's own judge at work."""
        reading = self.reading
        if type(sent := reading.instructions) is str:
            suspect = JUDGE_MARK in sent[:_OPENING]
        else:
            suspect = _may_open_with_mark(reading.input if sent is None else sent)
        return (suspect or bool(self.views)) and (self.instructions() or "").startswith(JUDGE_MARK)


class Branch(Struct, eq=False):
    """A node with none above it, and all the nodes below it in the tree's order."""

    nodes: list[Node]
    gaps: set[Gap]
    above: dict[str, Any]
    """The attributes that matter of the plain spans above it."""
    orphan: bool
    lead: Node | None = None
    """The call, when the top span is itself one and no agent or workflow holds it."""
    answered: bool = False
    """A later prompt holds the results of the calls that `lead` asked for."""
    team: str | None = None
    """What is equal in the branches of one run of a team."""
    task: str | None = None
    """The team's request, when its manager asks a model before any member runs."""


def instructions_of(reading: Reading) -> str | None:
    sent = reading.instructions
    if sent is None:
        return None
    return _cached_text(sent) if type(sent) is str and len(sent) < _LONGEST_CACHED else _text(sent)


def system_text(conversation: list[Message]) -> str | None:
    return "\n".join([each.text for each in conversation if each.role == "system" and each.text]) or None


def _text(instructions: Any) -> str | None:
    return "\n".join(each.text for each in messages(instructions, "system") or () if each.text) or None


_cached_text = lru_cache(maxsize=128)(_text)


def _may_open_with_mark(content: Any) -> bool:
    if type(content) is str:
        return JUDGE_MARK in content
    if type(content) is Flattened:
        return any(type(value) is str and JUDGE_MARK in value for value in content.attributes.values())
    if type(content) is MessageEvents:
        opening = content.events[0].attributes
        return _may_open_with_mark(opening.get("content") if len(opening) == 1 and "content" in opening else [opening])
    if type(content) is dict:
        content = [value[:1] if type(value) is list else value for value in content.values()]
    elif type(content) is list:
        content = content[:1]
    return content is not None and JUDGE_MARK in (as_json(content) if type(content) is list else str(content))
