"""Many traces at once: each is read alone, linked ones are grouped, and a failure stays within its group."""

import logging
from collections.abc import Sequence
from hashlib import blake2b
from operator import attrgetter

from spanjudge_collector import dialects
from spanjudge_collector.dialects.in_house import InHouse
from spanjudge_collector.dialects.logs import events_by_span
from spanjudge_collector.rebuild.duplicates import fold_nested
from spanjudge_collector.rebuild.interaction import Assembler, opened
from spanjudge_collector.rebuild.links import add_links
from spanjudge_collector.rebuild.node import Branch
from spanjudge_collector.rebuild.settings import RebuildSettings
from spanjudge_collector.rebuild.teams import join_team
from spanjudge_collector.rebuild.tree import TreeReader
from spanjudge_collector.rebuild.turns import turns
from spanjudge_storage.telemetry import LogRecord, Span, Telemetry
from spanjudge_storage.trajectory import Rebuilt, Trace, Trajectory

_TRACES_A_STAGE = 32
_log = logging.getLogger(__name__)


def rebuild_traces(telemetry: Telemetry, settings: RebuildSettings) -> Rebuilt:
    spans, logs = _by_trace(telemetry)
    assembler = Assembler(settings)
    in_house = [InHouse(c.name, c.kind, c.span, c.when, c.attributes.model_dump()) for c in settings.conventions]
    reader = TreeReader(in_house, frozenset({*assembler.session_attributes, *dialects.OWN_ATTRIBUTES}))
    rebuilt = Rebuilt([], [Trace(trace_id, trace_id) for trace_id in sorted(spans.keys() | logs.keys())])
    linked: dict[str, list[Branch]] = {}

    def assemble(branches: list[Branch], traces: Sequence[Trace]) -> None:
        try:
            rebuilt.trajectories += _trajectories(branches, assembler)
        except Exception:
            rebuilt.trajectories += [_unreadable(spans[trace.trace_id]) for trace in traces]

    # Each stage runs over several traces in a row, which keeps its code in the processor's caches.
    for start in range(0, len(rebuilt.traces), _TRACES_A_STAGE):
        alone = []
        for trace in rebuilt.traces[start : start + _TRACES_A_STAGE]:
            try:
                branches = _read(trace, spans.get(trace.trace_id, []), logs.get(trace.trace_id, []), reader, assembler)
            except Exception:
                rebuilt.trajectories.append(_unreadable(spans[trace.trace_id]))
                continue
            if trace.links:
                linked[trace.trace_id] = branches
            else:
                alone.append((branches, [trace]))
        for branches, traces in alone:
            assemble(branches, traces)
    for group in _groups([trace for trace in rebuilt.traces if trace.links]):
        assemble([branch for trace in group for branch in linked[trace.trace_id]], group)
    return rebuilt


def _by_trace(telemetry: Telemetry) -> tuple[dict[str, list[Span]], dict[str, list[LogRecord]]]:
    spans: dict[str, list[Span]] = {}
    for span in telemetry.spans:
        spans.setdefault(span.trace_id, []).append(span)
    logs: dict[str, list[LogRecord]] = {}
    for log in sorted(telemetry.logs, key=lambda log: log.time_ns or log.observed_ns):
        if log.trace_id is not None:
            logs.setdefault(log.trace_id, []).append(log)
    return spans, logs


def _read(
    trace: Trace, spans: list[Span], logs: list[LogRecord], reader: TreeReader, assembler: Assembler
) -> list[Branch]:
    if not spans:
        trace.service = min(filter(None, (log.origin.service for log in logs)), default=None)
        return []
    trace.spans = len(spans)
    spans.sort(key=attrgetter("start_ns", "end_ns", "span_id"))
    trace.service = next((span for span in spans if span.parent_span_id is None), spans[0]).origin.service
    branches = reader.branches(spans, events_by_span(spans, logs) if logs else {})
    for branch in branches:
        fold_nested(branch)
    if unread := [node.span.name for branch in branches for node in branch.nodes if node.kind == "unread"]:
        trace.unread_spans, trace.unread_example = len(unread), min(unread)
    add_links(trace, branches, assembler.session_of, join_team(spans, branches))
    return branches


def _groups(traces: list[Trace]) -> list[list[Trace]]:
    """The traces that links join, directly or not. `traces` are in order of id, so a group's first has the least."""
    holders: dict[int, list[Trace]] = {}
    for trace in traces:
        for link in trace.links:
            holders.setdefault(link, []).append(trace)
    groups, placed = [], set()
    for first in traces:
        if first.trace_id in placed:
            continue
        placed.add(first.trace_id)
        groups.append(group := [first])
        for trace in group:
            trace.group_id = first.trace_id
            for partner in (each for link in trace.links for each in holders.pop(link ^ 1, ())):
                if partner.trace_id not in placed:
                    placed.add(partner.trace_id)
                    group.append(partner)
    return groups


def _trajectories(branches: list[Branch], assembler: Assembler) -> list[Trajectory]:
    if len(branches) > 1:
        branches.sort(key=_place)
    found, started_in = [], set()
    for turn in turns(branches, assembler.session_of):
        span = turn[0].nodes[0].span
        interaction_id = span.trace_id
        if span.trace_id in started_in:
            interaction_id = blake2b(f"{span.trace_id}{span.span_id}".encode(), digest_size=16).hexdigest()
        started_in.add(span.trace_id)
        found.append(assembler.trajectory(interaction_id, turn))
    return found


def _place(branch: Branch) -> tuple[int, bool, int, str, str]:
    """By start. Of those that start together, a run comes before the calls that may lie in it."""
    span = branch.nodes[0].span
    return span.start_ns, branch.lead is not None, span.end_ns, span.trace_id, span.span_id


def _unreadable(spans: list[Span]) -> Trajectory:
    """Called while handling the exception. It may be our own defect, so the agent is neither passed nor failed."""
    _log.debug("Trace %s could not be rebuilt", spans[0].trace_id, exc_info=True)
    found = opened(spans[0].trace_id, spans[0])
    found.complete, found.calls_known, found.plan_state, found.gaps = False, False, "hidden", ["unreadable"]
    return Trajectory(found)
