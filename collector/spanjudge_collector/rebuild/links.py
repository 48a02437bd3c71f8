"""What ties together model and tool calls that no agent's span holds: a reply offers what a later call needs."""

from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b

from msgspec.json import encode
from msgspec.structs import replace

from spanjudge_collector.dialects.payloads import span_arguments
from spanjudge_collector.dialects.reading import Call
from spanjudge_collector.dialects.values import mapping
from spanjudge_collector.rebuild.history import last_exchange
from spanjudge_collector.rebuild.node import Branch, Node
from spanjudge_storage.columns import Json
from spanjudge_storage.telemetry import Span
from spanjudge_storage.trajectory import Trace

Key = tuple[str | None, ...]
"""The first item says what is meant: an `answer` to a call, a `run` of it by id or by `name`, a `delegate` that is
given its argument, an `echo` of the model call itself, the end of its `stream`, or a team's `message`."""
Keys = tuple[Iterable[Key], Span, str | None, bool]
"""Keys with their span, their session, and whether they are needs."""

# How long an offer stands. Keys that strangers can share get little time, so that groups stay small.
_PATIENCE_S: dict[str | None, int] = {
    "answer": 1800,
    "run": 1800,
    "name": 20,
    "delegate": 120,
    "echo": 1,
    "stream": 10,
    "message": 120,
}
_SHORTEST_REQUEST = 8


def offers(node: Node) -> Iterator[Key]:
    for call in node.reply.calls if node.reply else ():
        yield "answer", *_identity(call), node.asked()
        yield "name", call.name, call.arguments
        if call.id:
            yield "answer", call.id, None
            yield "run", call.id
        for request in requests_in(call.arguments):
            yield "delegate", request


def needs(node: Node) -> Iterator[Key]:
    reading = node.reading
    if node.kind == "tool":
        yield ("run", reading.call_id) if reading.call_id else ("name", reading.name, span_arguments(reading.input))
    elif node.kind == "model":
        prompt, asked = node.prompt(), node.asked()
        if node.is_fresh():
            if len(asked or "") >= _SHORTEST_REQUEST:
                yield "delegate", asked
        elif prompt and prompt[-1].role != "user":
            before, results = last_exchange(prompt)
            calls = before.calls if before and results else ()
            for identity in dict.fromkeys([*map(_identity, calls), *[(each.id,) for each in results if each.id]]):
                yield "answer", *identity, asked


def requests_in(arguments: Json | None) -> list[str]:
    """A call's text arguments, any of which a sub-agent may be given as its request."""
    return [each for each in mapping(arguments).values() if type(each) is str and len(each) >= _SHORTEST_REQUEST]


def echoes(node: Node, *, loose: bool) -> tuple[list[Key], list[Key]]:
    """What a model call offers to, and needs from, another instrumentation's span of it in another trace."""
    reading = node.reading
    same_id: list[Key] = [("echo", reading.response_id)] if reading.response_id and loose else []
    if reading.failed:
        # With the second in the key, an outage does not chain all its traces into one group.
        failure: list[Key] = [("echo", "failed", str(node.span.start_ns // 10**9))]
        return same_id + failure * (loose or reading.detached), same_id + failure * loose
    same_usage: list[Key] = [("echo", str(reading.input_tokens), str(reading.output_tokens))] * bool(
        reading.input_tokens
    )
    # LangChain counts no input when a stream gives that count only at its start. A client's own span has it.
    if reading.detached and reading.input_tokens == 0:
        return [*same_id, ("echo", "0", str(reading.output_tokens))], same_id
    if loose and not reading.detached and not node.prompt():
        return same_id, [*same_id, *same_usage, ("echo", "0", str(reading.output_tokens))]
    return same_id + same_usage * reading.detached, same_id + same_usage * (loose or reading.detached)


def add_links(
    trace: Trace, branches: list[Branch], session_of: Callable[[Branch], str | None], given: Iterable[Keys]
) -> None:
    """The trace's offers and needs as numbers, made of a key's digest and of the period in which it holds.

    An offer is even, and the need that it meets is the next number.
    """
    links: set[int] = set()
    edges: list[int] = []
    for keys, span, session, is_need in (
        (*given, *_keys(branches, session_of)) if given else _keys(branches, session_of)
    ):
        service, began, ended = span.origin.service, span.start_ns // 10**9, span.end_ns // 10**9
        for key in keys:
            length = _PATIENCE_S[key[0]]
            start, end = began // length, ended // length
            # A streamed reply's tools may start before its span ends, and an echo starts when its call does.
            periods = (start,) if is_need else (start, start + 1) if key[0] == "echo" else (start, end, end + 1)
            digest = int.from_bytes(blake2b(encode((key, service, session)), digest_size=7).digest())
            for period in periods:
                links.add((digest * 32 + period) * 2 + is_need)
            edges += min(periods) * length, (max(periods) + 1) * length
    if links:
        trace.links, trace.links_from, trace.links_until = sorted(links), min(edges), max(edges)


def _keys(branches: list[Branch], session_of: Callable[[Branch], str | None]) -> Iterator[Keys]:
    """A call is loose when it is its trace's root."""
    top = branches[0].nodes[0] if len(branches) == 1 else None
    lead = branches[0].lead if top and top.span.parent_span_id is None else None
    if lead is not None:
        session = session_of(branches[0])
        yield offers(lead), lead.span, session, False
        yield needs(lead), lead.span, session, True
        if lead.reading.stream:
            began = replace(lead.span, start_ns=max(lead.span.start_ns - lead.reading.streamed_s * 10**9, 0))
            yield [("stream", lead.reading.stream)], began, session, lead.reading.ends_stream
    for branch in branches:
        for node in branch.nodes:
            if node.kind == "model" and (node is lead or node.reading.detached):
                offered, needed = echoes(node, loose=node is lead)
                yield offered, node.span, None, False
                yield needed, node.span, None, True


def _identity(call: Call) -> Key:
    return (call.id,) if call.id else (call.name, call.arguments)
