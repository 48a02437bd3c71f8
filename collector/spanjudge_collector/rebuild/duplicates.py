"""Spans that show the same step. One node keeps the step, and the others become its views."""

import re
from collections import deque
from itertools import pairwise

from msgspec.structs import replace

from spanjudge_collector.dialects.messages import reply
from spanjudge_collector.rebuild.node import Branch, Node

_DESCRIPTION = (
    *("name", "provider", "instructions", "tools", "finish_reason"),
    *("response_id", "continues", "call_id", "stream"),
)
_USAGE = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_PUNCTUATION = re.compile(r"[\W_]+")
_MOST_VIEWS = 8
_MOST_OPEN = 64


def fold_nested(branch: Branch) -> None:
    """Fold the calls that lie inside a span of their own kind, read the replies, and leave out the judge's calls."""
    top, loose = branch.nodes[0], branch.nodes[0].kind in ("model", "tool", "retrieval", "handoff", "aside", "unread")
    holders: dict[Node, Node] = {}
    inner_models: dict[Node, list[Node]] = {}
    for node in branch.nodes:
        if node.scope is not None and node.scope.kind == "wrapper":
            node.scope = holders[node.scope]
        if (up := node.up) is None or up.kind == "agent":
            continue
        holder = holders.get(up) if up.kind in ("workflow", "wrapper", "unread") else up
        if holder is None:
            continue
        holders[node] = holder
        if node.kind == "model" == holder.kind:
            inner_models.setdefault(holder, []).append(node)
        elif node.kind == holder.kind and _is_same_call(holder, node):
            _absorb(holder, node)
        elif node.kind == "unread" and holder.kind == "model":
            node.kind = "wrapper"
    leaves = _fold_models(branch.nodes, inner_models) if inner_models else {}
    for node in branch.nodes:
        if node.kind == "model":
            _read_reply(node)
    if loose:
        branch.lead = leaves.get(top) if top in inner_models else top


def fold_overlapping(steps: list[Node]) -> list[Node]:
    """Fold the calls that two instrumentations show side by side, one within the other's time."""
    if not [
        after for before, after in pairwise(steps) if before.span.end_ns > after.span.start_ns or after.reading.stream
    ]:
        return steps
    steps = _fold_streams(steps)
    open_calls: dict[tuple[str, str | None], deque[Node]] = {}
    for node in steps:
        key = (node.kind, node.reading.name if node.kind != "model" else None)
        if (hosts := open_calls.get(key)) is None:
            hosts = open_calls[key] = deque(maxlen=_MOST_OPEN)
        while hosts and hosts[0].span.end_ns <= node.span.start_ns:
            hosts.popleft()
        if hosts and (host := next((host for host in hosts if is_echo(host, node)), None)):
            hosts.remove(host)
            _absorb(host, node)
            if node.reply is not None and (host.reply is None or (host.reading.partial and not node.reading.partial)):
                host.reply, host.reading.partial = node.reply, node.reading.partial
        else:
            hosts.append(node)
    return [node for node in steps if node.kind != "wrapper"]


def _fold_streams(steps: list[Node]) -> list[Node]:
    """Give each streamed call's reply to the span of its request."""
    waiting: dict[tuple[Node | None, str], deque[Node]] = {}
    for node in steps:
        if (stream := node.reading.stream) is None:
            continue
        requests = waiting.setdefault((node.scope, stream), deque())
        if not node.reading.ends_stream:
            if not node.reading.failed:
                requests.append(node)
        elif requests:
            _absorb(request := requests.popleft(), node)
            request.reply = node.reply
            request.span = replace(request.span, end_ns=max(request.span.end_ns, node.span.end_ns))
    return [node for node in steps if node.kind != "wrapper"] if waiting else steps


def plain_name(name: str | None) -> str:
    return _PUNCTUATION.sub("", name or "").lower()


def _read_reply(node: Node) -> None:
    if node.is_judge():
        node.kind = "judge"
        return
    node.reply = reply(node.reading.output, node.reading.response_id)
    for view in node.views:
        if node.reply is None or node.reply.hidden:
            node.reply = reply(view.output, view.response_id) or node.reply
        elif node.reading.partial and not view.partial and (whole := reply(view.output, view.response_id)):
            node.reply, node.reading.partial = whole, False


def _fold_models(nodes: list[Node], inner: dict[Node, list[Node]]) -> dict[Node, Node]:
    """The call that each model span around one call shows. One around several calls becomes a workflow."""
    leaves: dict[Node, Node] = {}
    for outer in reversed(nodes):
        if outer not in inner:
            continue
        calls = [leaves.get(node, node) for node in inner[outer]]
        answered = [call for call in calls if not call.reading.failed] or calls[-1:]
        if len(answered) == 1 and answered[0].kind == "model":
            leaves[outer] = answered[0]
            _absorb(answered[0], outer)
        else:
            outer.kind = "workflow"
    return leaves


def _is_same_call(outer: Node, inner: Node) -> bool:
    if inner.kind != "tool":
        return inner.kind in ("retrieval", "handoff")
    first, second = outer.reading, inner.reading
    if first.call_id and second.call_id and not second.relayed:
        return first.call_id == second.call_id
    # Frameworks put the MCP server's name before or after the tool's.
    return plain_name(second.name) in plain_name(first.name) if second.relayed else first.name == second.name


def source_of(node: Node) -> tuple[str, str]:
    """Tells instrumentations apart. One never shows the same model call twice side by side."""
    return node.reading.dialect, node.span.origin.scope_name


def is_echo(host: Node, node: Node) -> bool:
    """Whether `node` shows the call that `host` shows, from within its time."""
    first, second = host.reading, node.reading
    if node.span.start_ns < host.span.start_ns or node.span.end_ns > host.span.end_ns or node.scope is host:
        return False
    if node.kind == "model":
        sources_differ = source_of(host) != source_of(node)
        if first.response_id and second.response_id:
            return sources_differ and first.response_id == second.response_id
        if first.failed and second.failed:
            return sources_differ and (first.name == second.name or None in (first.name, second.name))
        usage = (second.input_tokens if first.input_tokens == 0 else first.input_tokens, first.output_tokens)
        return sources_differ and None not in usage and usage == (second.input_tokens, second.output_tokens)
    if first.call_id and second.call_id:
        return first.call_id == second.call_id and host.span.origin.scope_name != node.span.origin.scope_name
    return node.kind == "tool" and first.dialect != second.dialect


def _absorb(keeper: Node, other: Node) -> None:
    kept, seen = keeper.reading, other.reading
    if kept.input_tokens == 0 and seen.input_tokens:
        kept.input_tokens = seen.input_tokens
        kept.cache_read_tokens, kept.cache_write_tokens = seen.cache_read_tokens, seen.cache_write_tokens
    unmeasured = kept.input_tokens is None and kept.output_tokens is None
    for field in (*_DESCRIPTION, *(_USAGE if unmeasured else ())):
        if getattr(kept, field) is None:
            setattr(kept, field, getattr(seen, field))
    if seen.failed and keeper.kind != "model":
        kept.failed, kept.error = True, kept.error or seen.error
    keeper.views = [*keeper.views, seen, *other.views][:_MOST_VIEWS]
    other.kind = "wrapper"
