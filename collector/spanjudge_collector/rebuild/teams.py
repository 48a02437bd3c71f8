"""Teams whose members' runs have no span around them, and belong together because one's message starts the next."""

from spanjudge_collector.dialects import autogen
from spanjudge_collector.rebuild.links import Keys
from spanjudge_collector.rebuild.node import Branch
from spanjudge_storage.telemetry import Span


def join_team(spans: list[Span], branches: list[Branch]) -> list[Keys]:
    """Mark the branches with their team's run, and give the keys that tie this trace to the others of that run.

    `spans` are one trace's, in order of start.
    """
    root = spans[0]
    if root.origin.scope_name.startswith(autogen.RUNTIME_SCOPE) and root.parent_span_id is None:
        if (message := autogen.delivery(root)) is None:
            return []
        # Links join only the traces of one run, so among them the team's id is enough.
        for branch in branches:
            branch.team = message.team
        _add_tasks(spans, branches)
        offer: Keys = [("message", root.trace_id)], root, None, False
        return [offer] if message.opens_run else [offer, ([("message", message.cause)], root, None, True)]
    if len(branches) > 1 and any(each.nodes[0].span.origin.scope_name == autogen.AGENTS_SCOPE for each in branches):
        _mark_within_trace(spans, branches)
        _add_tasks(spans, branches)
    return []


def _mark_within_trace(spans: list[Span], branches: list[Branch]) -> None:
    latest: dict[str, str] = {}
    runs: dict[str | None, str | None] = {}
    for span in spans:
        if (message := autogen.delivery(span)) is None:
            runs[span.span_id] = runs.get(span.parent_span_id)
            continue
        if message.opens_run:
            latest[message.team] = span.span_id
        runs[span.span_id] = f"{message.team} {latest.get(message.team)}"
    for branch in branches:
        branch.team = runs[branch.nodes[0].span.span_id]


def _add_tasks(spans: list[Span], branches: list[Branch]) -> None:
    loose = {each.nodes[0].span.parent_span_id: each for each in reversed(branches) if each.lead and each.team}
    for span in spans if loose else ():
        if span.span_id in loose:
            loose[span.span_id].task = autogen.task(span)
