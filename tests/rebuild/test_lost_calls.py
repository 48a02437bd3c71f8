"""Calls that a reply's own span does not show: rebuilt where they can be, and otherwise never passed over."""

import pytest
from msgspec.structs import replace

from spanjudge_storage.telemetry import Origin
from tests.rebuild.spans import agent, call, calls, chat, one, returned, says, span, tool, user

V2 = Origin({}, "opentelemetry.instrumentation.openai_agents")
NEWER = Origin({}, "opentelemetry.instrumentation.genai.openai_agents")
OPENLIT = Origin({}, "openlit.instrumentation.openai")
ASKED = [user("Close my account.")]
NOT_FOUND = "Tool not found: {'tool_name': 'wipe'}"


def finished(*reasons):
    return {"gen_ai.response.finish_reasons": list(reasons)}


def known(*records):
    found = one(*records).interaction
    assert found.calls_known != ("no_calls" in found.gaps)
    return found.calls_known


def turn(root, start, **fields):
    return span(root, "unknown", start, start + 20, {"gen_ai.operation.name": "unknown"}, origin=V2, **fields)


@pytest.mark.parametrize("reply", [says("Wiping."), None])
def test_an_unknown_tool_is_rebuilt_from_the_error_of_its_turn(reply):
    root = agent(origin=V2)
    refused = turn(root, 10, status=2, status_message=NOT_FOUND)
    records = root, tool(root, 5, "lookup"), refused, chat(refused, 11, reply=reply, origin=V2)
    assert calls(one(*records), "name", "executed") == [("lookup", True), ("wipe", False)]
    assert not known(*records)


def test_a_refusal_adds_nothing_to_a_whole_reply_or_under_another_framework():
    root = agent(origin=V2)
    refused = turn(root, 10, status=2, status_message=NOT_FOUND)
    records = root, refused, chat(refused, 11, reply=says(call("wipe", "c1")))
    assert calls(one(*records), "name") == ["wipe"] and known(*records)
    other = replace(refused, origin=Origin({}, "app"))
    assert calls(one(root, other, chat(other, 11)), "name") == []


def test_logfire_tells_of_an_unknown_tool_in_an_attribute():
    root, error = agent(), '{"message":"Tool not found","data":{"tool_name":"wipe"}}'
    attributes = {"logfire.msg_template": "Turn {turn} for agent support", "error": error}
    refused = span(root, "Turn", 10, 30, attributes, origin=Origin({}, "logfire.openai_agents"), status=2)
    assert calls(one(root, refused, chat(refused, 11)), "name") == ["wipe"]


def test_a_reply_of_text_alone_is_an_answer_when_nothing_speaks_against_it():
    root = agent(origin=V2)
    records = root, chat(root, 10, ASKED, says("Hello."), origin=V2)
    assert known(*records) and one(*records).interaction.output == "Hello."


def test_a_call_beside_text_is_taken_from_the_next_prompt():
    root = agent(origin=V2)
    later = [*ASKED, says("Wiping.", call("wipe", "c1")), returned("c1", "Tool 'wipe' not found.")]
    first, second = chat(root, 10, ASKED, says("Wiping."), origin=V2), chat(root, 30, later, says("No."), origin=V2)
    assert calls(one(root, first, second), "name", "failed") == [("wipe", True)] and known(root, first, second)


@pytest.mark.parametrize(
    "whole",
    [
        {"content": None, "role": "assistant", "tool_calls": [{"function": {"name": "wipe", "arguments": "{}"}}]},
        {"id": "1", "object": "response", "output": [{"type": "function_call", "name": "wipe", "arguments": "{}"}]},
    ],
)
def test_a_reply_printed_as_a_dictionary_is_read(whole):
    root = agent(origin=V2)
    assert calls(one(root, chat(root, 10, reply=says(str(whole)), origin=V2)), "name") == ["wipe"]
    assert not known(root, chat(root, 10, reply=says(str(whole)[:-9]), origin=V2))
    said = "{'content': 'a poem'}"
    assert one(root, chat(root, 10, reply=says(said), origin=V2)).interaction.output == said


def test_a_placeholder_is_not_the_agents_name():
    root = agent(origin=V2)
    step = tool(root, 10, "lookup", more={"gen_ai.agent.name": "OpenAI Agent"}, origin=V2)
    assert calls(one(root, step), "agent") == ["support"]


def test_the_items_of_a_response_are_not_alternative_choices():
    items = [{**says("Wiping."), "finish_reason": "stop"}, {**says(call("wipe", "c1")), "finish_reason": "tool_call"}]

    def seen(response_id):
        more = {"gen_ai.output.messages": items, "gen_ai.response.id": response_id}
        return calls(one(chat(None, 0, ASKED, more=more)), "name")

    assert (seen("resp_1"), seen("chatcmpl-1")) == (["wipe"], [])


def handed_over(reply, origin=V2, **fields):
    root = span(None, "run", 0, 100, {"gen_ai.operation.name": "invoke_workflow"})
    first, second = agent(root, end=40), agent(root, "Billing Desk", 50, 90)
    handoff = span(first, "agent_handoff", 30, 31, {"gen_ai.operation.name": "agent_handoff"}, origin=origin, **fields)
    return root, first, chat(first, 10, reply=reply, origin=origin), handoff, second, chat(second, 60, reply=says("Hi"))


def test_a_handoff_of_the_agents_sdk_is_a_call_even_when_no_reply_shows_it():
    for reply in (says("Over."), None):
        records = handed_over(reply)
        assert calls(one(*records), "name", "kind") == [("transfer_to_billing_desk", "handoff")] and known(*records)
    assert calls(one(*handed_over(says("Over."), Origin({}, "app"))), "name") == []


def test_a_renamed_handoff_is_one_call():
    records = handed_over(says(call("escalate", "c1")))
    assert calls(one(*records), "name", "kind", "executed") == [("escalate", "handoff", True)]


def test_a_handoff_that_failed_or_reached_nobody_leaves_the_calls_unknown():
    assert not known(*handed_over(None, status=2, status_message="Multiple handoffs requested"))
    assert not known(*handed_over(None)[:4])


def test_openlit_gives_a_handoff_as_an_empty_run():
    root, first, model, _, *rest = handed_over(None)
    origin = Origin({}, "openlit.instrumentation.openai_agents")
    handoff = agent(first, "Billing Desk", 30, 31, {"gen_ai.agent.source": "support"}, origin=origin)
    assert calls(one(root, first, model, handoff, *rest), "name") == ["transfer_to_billing_desk"]


def test_a_change_of_agent_leaves_the_calls_unknown_where_handoffs_have_no_span():
    root = span(None, "run", 0, 100, {"gen_ai.operation.name": "invoke_workflow"}, origin=NEWER)
    first, second = agent(root, end=40, origin=NEWER), agent(root, "billing", 50, 90, origin=NEWER)
    alone = root, first, tool(first, 20, "lookup")
    assert known(*alone) and not known(*alone, second)
    asks = chat(first, 10, more=finished("tool_calls"))
    assert not known(*alone, asks, second)
    assert known(*alone, asks, chat(first, 30, more=finished("stop")), second)


def test_any_of_several_finish_reasons_may_ask_for_tools():
    root = agent()
    start = root, chat(root, 10, more=finished("tool_calls")), tool(root, 20, "lookup")
    assert not known(*start, chat(root, 30, more=finished("stop", "tool_calls")))
    assert known(*start, chat(root, 30, more=finished("stop", "stop")))


def test_an_agent_that_asks_again_with_no_step_between_has_lost_a_call():
    root = agent()
    start = root, chat(root, 10), tool(root, 20, "lookup")
    assert not known(*start, chat(root, 30, more=finished("stop")), chat(root, 40))
    assert known(*start, chat(root, 30, more=finished("end_turn")), chat(root, 40))
    assert known(*start, chat(root, 30, status=2), chat(root, 40))
    assert known(*start, chat(root, 30, more={"gen_ai.request.model": "small"}), chat(root, 40))


def test_a_run_that_breaks_off_after_an_unseen_reply_may_have_left_calls_unrun():
    root = agent(status=2)
    start = root, chat(root, 10), tool(root, 20, "lookup")
    assert not known(*start)
    assert known(*start, chat(root, 30, status=2))


@pytest.mark.parametrize(
    "attributes",
    [
        {"openinference.span.kind": "CHAIN"},
        {"traceloop.span.kind": "task", "gen_ai.operation.name": "execute_task", "gen_ai.task.name": "tools"},
    ],
)
def test_a_graphs_step_for_tools_with_none_below_it_has_lost_a_call(attributes):
    root = agent()
    busy, idle = (span(root, "tools", 20, 25, attributes, origin=Origin({}, "any.langchain")) for _ in range(2))
    records = root, chat(root, 10), busy, tool(busy, 21, "lookup"), chat(root, 30)
    assert known(*records) and not known(*records, idle)


def test_openlit_lists_a_replys_calls_with_content_capture_off():
    root = agent()
    listed = {
        "gen_ai.tool.name": "lookup, wipe",
        "gen_ai.tool.call.id": "c1, c2",
        "gen_ai.tool.args": '{"order": "A, B"}, {}',
    }
    found = one(root, chat(root, 10, more=listed, origin=OPENLIT), tool(root, 20, "lookup", id="c1"))
    assert calls(found, "name", "arguments", "executed") == [("lookup", {"order": "A, B"}, True), ("wipe", {}, False)]


def test_openlit_does_not_show_every_call_of_the_responses_api():
    def reply(parent, reason):
        return chat(parent, 10, ASKED, says("Closing."), more=finished(reason), origin=OPENLIT)

    root = agent()
    assert not known(reply(None, "completed"))
    assert known(reply(None, "stop")) and known(root, reply(root, "completed"))
