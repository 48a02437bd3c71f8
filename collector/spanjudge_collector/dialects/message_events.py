"""Up to version 1.36 of the GenAI conventions, each message of a prompt and each choice of a reply was an event."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from spanjudge_collector.dialects.values import is_withheld, mapping, text
from spanjudge_storage.telemetry import Attributes, Event

CHOICE = "gen_ai.choice"
ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}

_SERIALISED = "gen_ai.event.content"


class MessageEvents(Struct, gc=False):
    """A prompt or a reply that is put together only when it is needed. Most prompts never are."""

    events: list[Event]

    def value(self) -> list[dict[str, Any]]:
        return [
            _choice(_body(each)) if each.name == CHOICE else _message(_body(each), ROLES[each.name])
            for each in self.events
        ]


def prompt_in(events: Sequence[Event]) -> MessageEvents | None:
    found = [each for each in events if each.name in ROLES]
    return MessageEvents(found) if found else None


def reply_in(events: Sequence[Event]) -> MessageEvents | None:
    found = [each for each in events if each.name == CHOICE and not _is_elided(_body(each))]
    return MessageEvents(found) if found else None


def _body(event: Event) -> Attributes:
    body = event.attributes
    return mapping(body[_SERIALISED]) or body if _SERIALISED in body else body


def _message(body: dict[str, Any], role: str) -> dict[str, Any]:
    inner = body.get("content")
    if type(inner) is dict and "parts" in inner:
        return {**inner, "role": role}
    # With content capture off the events still come, without their text.
    if inner is None and not body.get("tool_calls") and role != "tool":
        return {"role": role, "parts": [{"type": "text"}]}
    return {**body, "role": role}


def _is_elided(choice: dict[str, Any]) -> bool:
    """A placeholder for the whole message, or no message at all, hides its calls along with its text."""
    said = choice["message"] if "message" in choice else choice.get("content")
    if said is None:
        return not choice.keys() & ("tool_calls", "role")
    return is_withheld(said if type(said) is str else text(said) or "")


def _choice(body: dict[str, Any]) -> dict[str, Any]:
    said = body.get("message")
    # A span's event could hold no map, so some emitters write the message as JSON.
    written = mapping(said)
    if written.get("role") == "assistant" or type(written.get("tool_calls")) is list:
        said = written
    fields = said if type(said) is dict else {"content": body.get("content") if said is None else said}
    if calls := fields.get("tool_calls") or body.get("tool_calls"):
        fields = {**fields, "tool_calls": calls}
    choice = _message(fields, "assistant")
    choice["finish_reason"] = body.get("finish_reason")
    return choice
