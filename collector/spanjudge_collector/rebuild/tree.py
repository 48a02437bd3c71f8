"""One trace's spans as branches of nodes, and what the trace's shape shows to be missing."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from spanjudge_collector import dialects
from spanjudge_collector.dialects.in_house import InHouse
from spanjudge_collector.rebuild.gaps import Gap
from spanjudge_collector.rebuild.node import Branch, Node
from spanjudge_storage.telemetry import Event, Span

_RECEIVING_KINDS = (2, 5)
"""Server and consumer spans, whose parent is remote whether or not a flag says so."""
_DROPPED = attrgetter("dropped_attributes")
_Pending = tuple[Span, Node | None, Branch | None, dict[str, Any]]


class TreeReader:
    """`inherited` names the attributes that count for an interaction when a plain span above it has them."""

    def __init__(self, in_house: Sequence[InHouse], inherited: frozenset[str]) -> None:
        self._in_house, self._inherited = in_house, inherited

    def branches(self, spans: list[Span], logs: Mapping[str | None, list[Event]]) -> list[Branch]:
        """`spans` are in order of start."""
        children: dict[str | None, list[Span]] = {}
        for span in reversed(spans):
            children.setdefault(span.parent_span_id, []).append(span)
        ids = {span.span_id for span in spans}
        trees = [(top, self._walk(top, children, logs)) for top in spans if top.parent_span_id not in ids]
        gap = _shape_gap(trees)
        if logs and any(each.name.startswith("gen_ai.") for key in logs.keys() - ids for each in logs[key] if key):
            gap = gap or "missing_spans"
        # Whatever the tops did not reach hangs from a cycle.
        for span in spans if not ids.isdisjoint(children) else ():
            if span.span_id in children:
                gap = gap or "missing_spans"
                trees.append((span, self._walk(span, children, logs)))
        found = [branch for _, branches in trees for branch in branches]
        for branch in found if gap else ():
            branch.gaps.add(gap or "no_root")
        return found

    def _walk(
        self, top: Span, children: dict[str | None, list[Span]], logs: Mapping[str | None, list[Event]]
    ) -> list[Branch]:
        branches: list[Branch] = []
        dropped_outside = False
        stack: list[_Pending] = [(top, None, None, {})]
        while stack:
            span, up, branch, above = stack.pop()
            reading = dialects.read(span, logs.get(span.span_id, ()), self._in_house)
            if reading.kind != "other":
                agent = (
                    reading.agent or (reading.name if reading.kind == "agent" else None) or (up.agent if up else None)
                )
                up = Node(
                    reading,
                    span,
                    up,
                    reading.kind,
                    up if up is None or up.kind in ("tool", "aside") else up.scope,
                    agent,
                )
                if branch is None:
                    branch = Branch([], set(), above, orphan=top.parent_span_id is not None)
                    branches.append(branch)
                branch.nodes.append(up)
                if not span.end_ns:
                    branch.gaps.add("missing_spans")
            elif branch is None and (names := self._inherited.intersection(span.attributes)):
                above = {**above, **{name: span.attributes[name] for name in names}}
            if span.dropped_attributes or (
                reading.kind != "other" and (span.dropped_events or (span.events and any(map(_DROPPED, span.events))))
            ):
                if branch is None:
                    dropped_outside = True
                else:
                    branch.gaps.add("dropped_attributes")
            if span.span_id in children:
                stack += [(child, up, branch, above) for child in children.pop(span.span_id) if child is not top]
        for branch in branches if dropped_outside else ():
            branch.gaps.add("dropped_attributes")
        return branches


def _shape_gap(trees: list[tuple[Span, list[Branch]]]) -> Gap | None:
    """A top whose parent is absent is a root when the parent is remote, or when it is a whole agent's run."""
    roots = [top for top, _ in trees if top.parent_span_id is None]
    if len(roots) == len(trees):
        return None if roots else "no_root"
    orphans = [(top, found) for top, found in trees if top.parent_span_id is not None and not _is_called(top)]
    if roots:
        return "missing_spans" if orphans else None
    gateways = {top.parent_span_id for top, found in orphans if found and all(map(_is_whole_run, found))}
    if not gateways and len(orphans) == len(trees):
        return "no_root"
    stray = any(top.parent_span_id not in gateways or not all(map(_is_whole_run, found)) for top, found in orphans)
    return "missing_spans" if stray or len(gateways) > 1 else None


def _is_called(span: Span) -> bool:
    return span.has_remote_parent or span.kind in _RECEIVING_KINDS


def _is_whole_run(branch: Branch) -> bool:
    top = branch.nodes[0]
    return bool(top.span.end_ns) and (top.kind == "agent" or dialects.is_agent(top.span.attributes))
