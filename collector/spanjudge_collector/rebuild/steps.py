"""An interaction's model calls, tool calls, retrievals and handoffs, each once and in one order."""

import re
from bisect import bisect_right
from operator import attrgetter

from spanjudge_collector.dialects import openai_agents, payloads
from spanjudge_collector.dialects.messages import spoken
from spanjudge_collector.dialects.reading import UNNAMED, Call, Result
from spanjudge_collector.dialects.values import as_json, mapping
from spanjudge_collector.rebuild.act import Act
from spanjudge_collector.rebuild.answers import give_results, read_answers
from spanjudge_collector.rebuild.duplicates import plain_name
from spanjudge_collector.rebuild.lost_calls import name_handoffs, recover_replies
from spanjudge_collector.rebuild.matching import match
from spanjudge_collector.rebuild.node import Node
from spanjudge_collector.rebuild.numbering import number
from spanjudge_collector.rebuild.structured import take_answers
from spanjudge_storage.trajectory import Step

_ORDER = attrgetter("order")
_TRANSFER = re.compile(r"(?:transfer(?:_back)?|hand_?off)(?:_to_?(.*))?$")


def is_transfer(name: str) -> bool:
    return _TRANSFER.match(name) is not None


def arrange(
    interaction_id: str, nodes: list[Node], told: list[tuple[Call, Result | None]], answer_tools: frozenset[str]
) -> list[Act]:
    """Numbered steps from `nodes`, which are in order of start. `told` has calls that only some history shows."""
    models, runs, retrievals = [], [], []
    delegated = lacks_replies = False
    for place, node in enumerate(nodes):
        act = _act(interaction_id, node, place)
        delegated |= node.scope is not None
        if node.kind == "model":
            models.append(act)
            lacks_replies |= node.reply is None or node.reading.partial
        elif node.kind == "retrieval":
            retrievals.append(_retrieval(act, node))
        else:
            runs.append(_run(act, node))
    if lacks_replies:
        recover_replies([act.node for act in models if act.node])
    requests = [_request(interaction_id, call, None, (0, -1, index)) for index, (call, _) in enumerate(told)]
    for model in models:
        requests += _model(model)
    unasked = _joined(requests, runs, nodes)
    for request, (call, result) in zip(requests, told, strict=False):
        if result is not None and (request.node or not call.tentative):
            request.answer(result)
    acts = [*models, *requests, *unasked, *retrievals]
    if delegated:
        by_node = {act.node: act for act in acts if act.node}
        for act in acts:
            act.parent = by_node.get(act.node.scope) if act.node and act.node.scope else None
    if [request for request in requests if request.node is None or request.step.result is None]:
        read_answers(models)
        _order_unseen(models)
        take_answers(requests, answer_tools)
        acts = [act for act in acts if not (act.call and act.call.tentative and not act.step.executed)]
    acts.sort(key=_ORDER)
    number(acts)
    return acts


def finished(acts: list[Act]) -> list[Step]:
    """The steps alone. The acts stop referring to each other, so that they are freed without a garbage collection."""
    for act in acts:
        if act.requests:
            act.requests = ()
    return [act.step for act in acts]


def _act(interaction_id: str, node: Node, place: int) -> Act:
    span, reading = node.span, node.reading
    step = Step(interaction_id, 0, "model", reading.name, span.span_id, node.agent, None, 0, span.start_ns // 1000)
    step.ended_at, step.failed, step.error = span.end_ns // 1000 or None, reading.failed, reading.error
    return Act(step, node, (span.start_ns, place, 0))


def _model(act: Act) -> list[Act]:
    """Fill in a model call's step, and give the calls that its reply asks for."""
    assert act.node is not None
    step, reading, said = act.step, act.node.reading, act.node.reply
    step.provider, step.finish_reason = reading.provider, reading.finish_reason
    step.input_tokens, step.output_tokens = reading.input_tokens, reading.output_tokens
    step.cache_read_tokens, step.cache_write_tokens = reading.cache_read_tokens, reading.cache_write_tokens
    step.reasoning_tokens = reading.reasoning_tokens
    if said is None:
        return []
    step.text, step.reasoning, step.finish_reason = said.text, said.reasoning, step.finish_reason or said.finish_reason
    start, place, _ = act.order
    found: list[Act] = []
    act.requests = found
    for call in said.calls:
        found.append(_request(step.interaction_id, call, act, (start, place, len(found) + 1)))
    if said.results:
        give_results(act, list(said.results))
    return found


def _retrieval(act: Act, node: Node) -> Act:
    query = spoken(node.reading.input, "user")
    act.step.kind, act.step.arguments = "retrieval", as_json(query) if query else None
    sent = (payloads.documents(view.output) for view in (node.reading, *node.views))
    act.documents = next((each for each in sent if each is not None), None)
    return act


def _run(act: Act, node: Node) -> Act:
    step, reading = act.step, node.reading
    step.kind = "handoff" if node.kind == "handoff" or reading.hands_over else "tool"
    step.name, step.call_id, step.executed = reading.name or node.span.name, reading.call_id, not reading.paused
    for view in (reading, *node.views) if node.views else (reading,):
        if step.arguments is None and view.input is not None:
            step.arguments = payloads.span_arguments(view.input)
        if view.output is not None:
            result = payloads.result(view.output)
            step.result = result.text if step.result is None else step.result
            step.call_id = step.call_id or result.id
            if result.failed and not reading.paused:
                step.failed, step.error = True, step.error or result.text
    if not node.span.end_ns and not step.failed:
        step.failed = None
    return act


def _joined(requests: list[Act], runs: list[Act], nodes: list[Node]) -> list[Act]:
    """Join each run to its request, and give the runs that have none."""
    _mark_handoffs([*requests, *runs], nodes)
    matched = match(requests, runs)
    for run, request in matched.items():
        _join(request, run)
    if len(matched) == len(runs):
        return []
    unasked = [run for run in runs if run not in matched and not _joins_renamed(run, requests, nodes)]
    name_handoffs(unasked, nodes)
    return unasked


def _joins_renamed(run: Act, requests: list[Act], nodes: list[Node]) -> bool:
    """A handoff's tool can have any name. It is the one call of the reply before that has no span of its own."""
    if run.node is None or run.node.kind != "handoff" or not openai_agents.is_own(run.node.span):
        return False
    end = bisect_right(requests, run.order[1], key=_place)
    asker = requests[end - 1].asker if end else None
    if (
        asker is None
        or asker.node is None
        or asker.step.agent != run.step.agent
        or asker.node.scope is not run.node.scope
    ):
        return False
    between = (nodes[place] for place in range(asker.order[1] + 1, run.order[1]))
    left = [each for each in asker.requests if each.node is None and not each.step.executed]
    if len(left) != 1 or any(node.kind == "model" for node in between):
        return False
    _join(left[0], run)
    return True


def _place(act: Act) -> int:
    return act.order[1]


def _request(interaction_id: str, call: Call, asker: Act | None, order: tuple[int, int, int]) -> Act:
    span_id, agent = (asker.step.span_id, asker.step.agent) if asker else (None, None)
    step = Step(interaction_id, 0, "tool", call.name, span_id, agent)
    step.call_id, step.arguments, step.executed = call.id, call.arguments, call.by_provider
    return Act(step, None, order, call, asker)


def _mark_handoffs(calls: list[Act], nodes: list[Node]) -> None:
    """`transfer_to_billing` hands over when billing is an agent. `transfer_to_savings` may well move money."""
    agents = None
    for act in calls:
        name = act.step.name or ""
        if ("transfer" in name or "hand" in name) and (named := _TRANSFER.match(name)):
            agents = agents or {plain_name(node.agent) for node in nodes if node.agent}
            target = plain_name(named[1])
            plain = act.step.arguments == "{}" or (act.step.arguments is None and act.node is None)
            if "agent" in target or target in agents or named[0].startswith("hand") or plain:
                act.step.kind = "handoff"


def _join(request: Act, run: Act) -> None:
    """Make the request the one act that shows both."""
    asked, step = request.step, run.step
    assert run.node is not None
    # A span may have the title from which a framework made the name that the model was offered.
    if run.node.kind == "handoff" or step.name == UNNAMED or (step.name != asked.name and " " in (step.name or "")):
        step.name = asked.name
    if asked.kind == "handoff":
        step.kind = "handoff"
    step.call_id, step.agent = asked.call_id or step.call_id, run.node.reading.agent or asked.agent or step.agent
    step.result = asked.result if step.result is None else step.result
    # The span has the values that the tool was given, but may lose their keys or add its framework's own.
    if asked.arguments not in (None, step.arguments):
        given = mapping(step.arguments)
        if not given or given.keys() != mapping(asked.arguments).keys():
            step.arguments = asked.arguments
    (start, place, index), began = request.order, run.order[0]
    request.step, request.node, request.order = step, run.node, (start if start > began else began, place, index)


def _order_unseen(models: list[Act]) -> None:
    """A call without a span has no time of its own, and follows the one asked for before it."""
    for model in models:
        start = model.order[0]
        for request in model.requests:
            if request.node is None:
                request.order = (start, *request.order[1:])
            start = request.order[0]
