"""Calls of replies that were captured in part or not at all. Each is rebuilt from what else shows it, or noticed."""

from itertools import pairwise

from msgspec.structs import replace

from spanjudge_collector.dialects import openai_agents
from spanjudge_collector.dialects.reading import Call, Message
from spanjudge_collector.dialects.values import asks_for_tools
from spanjudge_collector.rebuild.act import Act
from spanjudge_collector.rebuild.history import last_exchange
from spanjudge_collector.rebuild.node import Node


def recover_replies(models: list[Node]) -> None:
    """What a reply's own span lacks may be in the next prompt of the same conversation, or in a framework's error."""
    lacking: dict[tuple[Node | None, str | None], Node] = {}
    for node in models:
        if lacking and (before := lacking.pop((node.scope, node.agent), None)):
            said, results = last_exchange(node.prompt())
            if results and said and said.calls and before.asked() in (None, node.asked()):
                _complete(before, said)
        if _is_lacking(node):
            lacking[node.scope, node.agent] = node
    refusers: set[Node] = set()
    for node in reversed(models):
        turn = _holder(node)
        if turn is not None and turn.reading.refused is not None and turn not in refusers:
            refusers.add(turn)
            if _is_lacking(node):
                _add_refused(node, turn.reading.refused)


def _is_lacking(model: Node) -> bool:
    return (model.reply is None or model.reading.partial) and not model.reading.failed


def _holder(node: Node) -> Node | None:
    up = node.up
    while up is not None and up.kind == "wrapper":
        up = up.up
    return up


def _complete(model: Node, said: Message) -> None:
    if model.reply is None or len(said.calls) > len(model.reply.calls):
        model.reply = said if model.reply is None else replace(model.reply, calls=said.calls)
        model.reading.partial = False


def _add_refused(model: Node, name: str) -> None:
    """The error names one call. The reply may have held others, which did not run either."""
    said = model.reply = model.reply or Message("assistant", hidden=True)
    said.unread = True
    if name and all(call.name != name for call in said.calls):
        said.calls = [*said.calls, Call(name)]


def name_handoffs(unasked: list[Act], steps: list[Node]) -> None:
    """In OpenAI's Agents SDK a handoff is always a call, although its span does not give the tool's name."""
    for act in unasked:
        node = act.node
        if node is not None and node.kind == "handoff" and openai_agents.is_own(node.span):
            later = (steps[place] for place in range(act.order[1] + 1, len(steps)))
            receiver = next((each for each in later if each.kind == "model" and each.scope is node.scope), None)
            if receiver is not None and receiver.agent:
                act.step.name = openai_agents.handoff_tool(receiver.agent)
                act.call = Call(act.step.name)


def shows_lost_call(acts: list[Act], nodes: list[Node], *, broke_off: bool) -> bool:
    """Whether something besides a finish reason tells of a call that is in no step."""
    models = [act.node for act in acts if act.node and act.step.kind == "model"]
    if _hides_handoff(models, nodes):
        return True
    if not any(map(_is_lacking, models)):
        return False
    return (
        (broke_off and _is_lacking(models[-1]))
        or any(map(_is_unclear_handoff, acts))
        or _went_on_without_a_step(acts)
        or _has_idle_tool_step(nodes)
    )


def _hides_handoff(models: list[Node], nodes: list[Node]) -> bool:
    """With no spans of handoffs, an agent that takes over from another may have been called by it."""
    last_model = {_holder(model): model for model in models}
    latest: dict[Node | None, Node] = {}
    for run in nodes:
        if run.kind == "agent" and openai_agents.hides_handoffs(run.span):
            before, latest[run.up] = latest.get(run.up), run
            if before is not None and before.agent != run.agent and before.span.end_ns <= run.span.start_ns:
                model = last_model.get(before)
                if model is None or (model.reply is None and asks_for_tools(model.reading.finish_reason)):
                    return True
    return False


def _is_unclear_handoff(act: Act) -> bool:
    """One that could not be named, or that failed, as it does when the reply asked for several."""
    node = act.node
    if node is None or node.kind != "handoff":
        return False
    return (act.call is None or node.reading.failed) and openai_agents.is_own(node.span)


def _went_on_without_a_step(acts: list[Act]) -> bool:
    """An agent's loop asks its model again in order to answer a call. Anthropic's `end_turn` rules that out."""
    for first, second in pairwise(acts):
        before, after = first.node, second.node
        if before and after and before.kind == "model" == after.kind and _is_lacking(before):
            run = _holder(before)
            in_loop = run is not None and run.kind == "agent" and run is _holder(after)
            again = first.step.name == second.step.name and before.span.end_ns <= after.span.start_ns
            if in_loop and again and first.step.finish_reason != "end_turn":
                return True
    return False


def _has_idle_tool_step(nodes: list[Node]) -> bool:
    """A step whose job is to run a call, with no tool's span below it."""
    busy: set[Node | None] = set()
    for node in reversed(nodes):
        if node.reading.kind in ("tool", "handoff") or node in busy:
            busy.add(node.up)
        elif node.reading.runs_tools:
            return True
    return False
