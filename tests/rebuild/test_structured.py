"""LangChain's structured answers, which look like calls, beside the calls that look like them."""

import json

import pytest

from spanjudge_storage.telemetry import Origin
from tests.rebuild.spans import agent, call, calls, chat, one, returned, says, span, tool, user

OFFICIAL = Origin({}, "opentelemetry.instrumentation.genai.langchain")
GRAPH = Origin({}, "openlit.instrumentation.langgraph")
ASKED = [user("Where is A1?")]
ANSWER = '{"status":"shipped"}'


def asking(name):
    return says(call(name, "c1", status="shipped"))


def offered(*names):
    return {"gen_ai.tool.definitions": json.dumps([{"type": "function", "name": name} for name in names])}


def outcome(*records, **settings):
    found = one(*records, **settings)
    return calls(found, "name"), found.interaction.output


def official(name, tools, more=()):
    root = agent(more={"gen_ai.output.messages": json.dumps([asking(name)]), **dict(more)}, origin=OFFICIAL)
    return root, chat(root, 10, ASKED, asking(name), more=offered(*tools))


def test_an_agent_that_cannot_pause_and_ends_on_its_schema_has_answered():
    assert outcome(*official("Status", ["lookup", "Status"])) == ([], ANSWER)


def test_a_call_on_which_an_agent_may_have_paused_stays_a_call():
    assert outcome(*official("Status", ["lookup", "Status"], {"gen_ai.conversation.id": "s1"})) == (["Status"], None)
    assert outcome(*official("set_status", ["lookup", "set_status"])) == (["set_status"], None)
    assert outcome(*official("Write", ["Write", "Read"])) == (["Write"], None)


def graph(messages, more=()):
    attributes = {"gen_ai.workflow.name": "support", "gen_ai.graph.message_count": messages, **dict(more)}
    root = span(None, "graph", 0, 100, {"gen_ai.operation.name": "invoke_workflow", **attributes}, origin=GRAPH)
    node = agent(root, "model", 5, 50, origin=GRAPH)
    return root, node, chat(node, 10, ASKED, asking("Status"), more=offered("lookup", "Status"))


def test_a_graph_whose_state_goes_one_message_past_the_reply_has_answered():
    assert outcome(*graph(3)) == ([], ANSWER)
    assert outcome(*graph(2)) == outcome(*graph(3, {"gen_ai.response.model": "m"})) == (["Status"], None)


def test_a_built_in_node_is_not_the_agent():
    assert calls(one(*graph(2)), "agent") == ["support"]


@pytest.mark.parametrize(("name", "wanted"), [("Status", ([], ANSWER)), ("set_status", (["set_status"], None))])
def test_a_chain_that_returns_the_arguments_of_a_schema_has_answered(name, wanted):
    root = span(None, "RunnableSequence", 0, 50, {"openinference.span.kind": "CHAIN", "output.value": ANSWER})
    assert outcome(root, chat(root, 10, ASKED, asking(name))) == wanted


def test_a_rejected_try_at_the_answer_is_no_call():
    root, last = official("Status", ["Status"])
    wrong = says(call("Status", "c0", state=1))
    again = chat(root, 10, [*ASKED, wrong, returned("c0", "Error: fix it")], asking("Status"), more=offered("Status"))
    assert outcome(root, chat(root, 2, ASKED, wrong), again) == outcome(root, last)


def test_an_answers_tool_can_be_named_where_nothing_tells_it_from_a_call():
    bare = chat(None, 0, ASKED, asking("Status"))
    assert outcome(bare) == (["Status"], None)
    assert outcome(bare, answer_tools="Status") == ([], ANSWER)
    root = agent()
    ran = root, chat(root, 10, ASKED, asking("Status")), tool(root, 20, "Status", id="c1")
    assert outcome(*ran, answer_tools="Status")[0] == ["Status"]
