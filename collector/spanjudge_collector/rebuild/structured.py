"""Frameworks get a structured answer through a made-up tool, whose call is the answer and no call."""

from spanjudge_collector.dialects import langchain, payloads
from spanjudge_collector.dialects.messages import reply, structured_answers
from spanjudge_collector.dialects.values import mapping
from spanjudge_collector.rebuild.act import Act
from spanjudge_collector.rebuild.node import Node

_RUN_DISTANCE = 4


def take_answers(requests: list[Act], answer_tools: frozenset[str]) -> None:
    """Mark the requests that are answers, and the earlier tries at them. A call that has a span is never one."""
    tried: set[tuple[Node | None, str | None, str]] = set()
    for request in reversed(requests):
        call, model = request.call, request.asker
        if request.node is not None or call is None or call.by_provider or model is None or model.node is None:
            continue
        if call.name in answer_tools or (
            not request.step.executed and _is_answer(request, model, model.node, is_last=request is requests[-1])
        ):
            model.step.text = request.step.arguments
            if langchain.may_name_a_schema(call.name):
                tried.add((model.node.scope, model.node.agent, call.name))
        elif not tried or (model.node.scope, model.node.agent, call.name) not in tried:
            continue
        call.tentative, request.step.executed = True, False


def _is_answer(request: Act, model: Act, node: Node, *, is_last: bool) -> bool:
    """Whether a run returns the call's arguments, or has ended on the call as only an answer ends it."""
    run: Node | None = node
    given = mapping(request.step.arguments)
    is_class = len(model.requests) == 1 and langchain.may_name_a_schema(request.step.name or "")
    for distance in range(_RUN_DISTANCE) if given else ():
        if run is None or run.kind == "agent" or (run := run.up) is None:
            break
        # Any step may return the arguments that it parsed, so of a mere step only a named answer counts.
        *whole, state, named = structured_answers(run.reading.output)
        if given == named or (given in whole and run.kind == "agent"):
            return True
        if is_class and ((not distance and given == state) or (is_last and _ended_on(run, node, request))):
            return True
    return False


def _ended_on(run: Node, model: Node, request: Act) -> bool:
    """For the instrumentations of LangChain that leave the answer out of a run's output."""
    reading = run.reading
    # LangChain offers the answer's tool after all the real ones.
    offered = list(payloads.definitions(model.reading.tools))
    if reading.failed or reading.paused or not run.span.end_ns or offered[-1:] != [request.step.name]:
        return False
    if reading.closing_messages is not None:
        # The state holds the prompt, the reply, and the note in which LangChain accepts the answer.
        sent = sum(message.role != "system" for message in model.prompt())
        in_built_in_step = model.up is not None and model.up.kind == "workflow"
        return in_built_in_step and (not sent or reading.closing_messages == sent + 2)
    if run.kind != "agent" or not langchain.cannot_resume(run.span):
        return False
    last = reply(reading.output)
    return last is not None and [call.id for call in last.calls] == [request.step.call_id]
