"""AutoGen's runtime, which delivers each message of a team in a trace of its own unless a span holds the run."""

import re
from typing import NamedTuple

from spanjudge_collector.dialects.messages import spoken
from spanjudge_collector.dialects.values import mapping
from spanjudge_storage.telemetry import Span

AGENTS_SCOPE = "autogen-core"
RUNTIME_SCOPE = "autogen "
"""Followed by the name of the runtime's class."""

_DELIVERY = re.compile(r"autogen (send|publish) (.+)_([0-9a-f-]{36})\.\(\3\)-[AT]")


class Delivery(NamedTuple):
    team: str
    opens_run: bool
    cause: str | None
    """The trace in which the message was written."""


def delivery(span: Span) -> Delivery | None:
    """A message between a team's members. Those to the output topic only feed the caller's stream."""
    found = _DELIVERY.fullmatch(span.name)
    if found is None or found[2] == "output_topic":
        return None
    return Delivery(found[3], found[1] == "send", span.links[0].trace_id if span.links else None)


def task(span: Span) -> str | None:
    """The request, from the span in which a team's manager receives the message that opens a run."""
    given = mapping(span.attributes.get("message")).get("messages")
    return spoken(mapping(given[-1]).get("content"), "user") if type(given) is list and given else None
