"""What an interaction's steps leave unseen. Evaluators abstain on these gaps, where they would otherwise pass."""

import re

from spanjudge_collector.dialects.reading import UNNAMED
from spanjudge_collector.dialects.values import asks_for_tools, is_broken_json, parsed
from spanjudge_collector.rebuild.act import Act
from spanjudge_collector.rebuild.gaps import Gap
from spanjudge_collector.rebuild.lost_calls import shows_lost_call
from spanjudge_collector.rebuild.node import Branch, Node
from spanjudge_storage.trajectory import Interaction

_ACTION = re.compile(r"^(?:Action Input:|<code>|<tool_call>|\[\[ ## next_tool_name)", re.MULTILINE)


def gaps(found: Interaction, turn: list[Branch], acts: list[Act]) -> set[Gap]:
    lacking = _step_gaps(acts)
    for branch in turn:
        lacking |= branch.gaps
    tests: tuple[tuple[Gap, bool], ...] = (
        ("no_calls", not found.calls_known),
        ("no_input", found.input is None),
        ("no_output", found.output is None and found.error is None),
        ("no_history", found.earlier_turns is None),
        ("no_plan_text", found.plan_state == "hidden"),
        ("no_usage", found.model_calls is None and found.input_tokens is None),
        ("no_session", found.session_id is None),
    )
    for gap, holds in tests:
        if holds:
            lacking.add(gap)
    return lacking


def _step_gaps(acts: list[Act]) -> set[Gap]:
    found: set[Gap] = set()
    for act in acts:
        step, node = act.step, act.node
        if step.kind == "model":
            if step.cost is None and not step.failed:
                found.add("no_usage" if step.input_tokens is None or step.output_tokens is None else "no_price")
            if node and (node.reply.cut if node.reply else is_broken_json(parsed(node.reading.output))):
                found.add("cut_content")
        elif step.kind == "tool":
            if step.arguments is None:
                found.add("no_arguments")
            if step.result is None and step.executed and not step.failed:
                found.add("no_results")
        elif step.kind == "retrieval" and not step.failed and not _has_passages(act):
            found.add("no_passages")
    return found


def _has_passages(act: Act) -> bool:
    return act.documents is not None and all(each.text is not None for each in act.documents)


def calls_known(acts: list[Act], nodes: list[Node], error: str | None) -> bool:
    """Whether every call would show: in a reply that was captured, or as a span of tools that are traced.

    A finish reason of "stop" shows nothing, because several providers give it to replies that call tools.
    """
    owed: dict[Node | None, bool] = {}
    traced = unseen_reply = lacking = replied = False
    for act in acts:
        step, node = act.step, act.node
        if step.name == UNNAMED and step.kind == "tool":
            return False
        if node is None or step.kind == "retrieval" or (step.failed and step.kind == "model"):
            continue
        if step.kind != "model":
            traced, owed[node.scope] = True, False
        elif owed.get(node.scope) or (node.reply and node.reply.unread):
            return False
        else:
            if node.reply is None or node.reading.partial:
                # Under an agent's span, the calls that a partial reply leaves out have spans if they run.
                lacking, unseen_reply = True, unseen_reply or node.reply is None or node.agent is None
            replied, unseen_reply = True, unseen_reply or (step.text is not None and _acts_in_text(step.text))
            owed[node.scope] = not act.requests and step.finish_reason != "stop" and asks_for_tools(step.finish_reason)
    if not owed or any(owed.values()) or (unseen_reply and not traced):
        return False
    return (replied and not lacking) or not shows_lost_call(acts, nodes, broke_off=error is not None)


def _acts_in_text(said: str) -> bool:
    """ReAct and code agents write their calls as text, which only the tools' own spans make certain."""
    return ("<" in said or "Action Input:" in said or "[[ ##" in said) and _ACTION.search(said) is not None
