"""The same exchange in each provider's shape and each convention's attributes."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanjudge_collector import dialects
from spanjudge_collector.dialects import messages
from spanjudge_collector.dialects.message_events import CHOICE, ROLES, MessageEvents, prompt_in, reply_in
from spanjudge_collector.dialects.plain_messages import plain_messages
from spanjudge_collector.rebuild.settings import RebuildSettings
from spanjudge_storage.errors import SpanjudgeError
from spanjudge_storage.settings import parse
from spanjudge_storage.telemetry import Origin
from tests.rebuild import captures
from tests.rebuild.spans import agent, calls, chat, event, log, one, span

ARGUMENTS = {"id": "7"}
FUNCTION = {"name": "lookup", "arguments": json.dumps(ARGUMENTS)}
USER = {"role": "user", "content": "Where?"}

# The request around a list of messages; the user's message; the reply's messages; the response around them; the result.
SHAPES = {
    "openai chat": (
        lambda messages: {"messages": [{"role": "developer", "content": "Help."}, *messages]},
        USER,
        [{"role": "assistant", "content": "Looking.", "tool_calls": [{"id": "c1", "function": FUNCTION}]}],
        lambda said: {"choices": [{"message": said[0]}]},
        {"role": "tool", "tool_call_id": "c1", "content": "shipped"},
    ),
    "openai responses": (
        lambda items: {"instructions": "Help.", "input": items},
        {"role": "user", "content": [{"type": "input_text", "text": "Where?"}, {"type": "input_image"}]},
        [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
            {"type": "function_call", "id": "fc_1", "call_id": "c1", **FUNCTION},
        ],
        lambda said: {"object": "response", "text": {"format": {"type": "text"}}, "output": said},
        {"type": "function_call_output", "call_id": "c1", "output": "shipped"},
    ),
    "anthropic": (
        lambda messages: {"system": [{"type": "text", "text": "Help."}], "messages": messages},
        USER,
        [
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm."},
                    {"type": "text", "text": "Looking."},
                    {"type": "tool_use", "id": "c1", "name": "lookup", "input": ARGUMENTS},
                ],
            }
        ],
        lambda said: {"type": "message", **said[0]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "shipped"}]},
    ),
    "gemini": (
        lambda contents: {"systemInstruction": {"parts": [{"text": "Help."}]}, "contents": contents},
        {"role": "user", "parts": [{"text": "Where?", "function_call": None}]},
        [
            {
                "role": "model",
                "parts": [
                    {"text": "Hm.", "thought": True},
                    {"text": "Looking."},
                    {"functionCall": {"name": "lookup", "args": ARGUMENTS}},
                ],
            }
        ],
        lambda said: {"candidates": [{"content": said[0], "finishReason": "STOP"}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "lookup", "response": {"result": "shipped"}}}]},
    ),
    "bedrock": (
        lambda messages: {"system": [{"text": "Help."}], "messages": messages},
        {"role": "user", "content": [{"text": "Where?"}]},
        [
            {
                "role": "assistant",
                "content": [
                    {"text": "Looking."},
                    {"toolUse": {"toolUseId": "c1", "name": "lookup", "input": ARGUMENTS}},
                ],
            }
        ],
        lambda said: {"output": {"message": said[0]}, "stopReason": "tool_use"},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": "shipped"}]}}]},
    ),
    "langchain": (
        lambda messages: {"messages": [[{"type": "system", "content": "Help."}, *messages]]},
        {"lc": 1, "type": "constructor", "id": ["langchain", "HumanMessage"], "kwargs": {"content": "Where?"}},
        [
            {
                "type": "ai",
                "content": [{"type": "text", "text": "Looking."}, {"type": "tool_use", "id": "c1", "name": "lookup"}],
                "tool_calls": [{"name": "lookup", "args": ARGUMENTS, "id": "c1"}],
            }
        ],
        lambda said: {"generations": [[{"text": "Looking.", "message": said[0]}]]},
        {"type": "tool", "data": {"content": "shipped", "tool_call_id": "c1"}},
    ),
}
CONVENTIONS = {
    "genai": ({"gen_ai.operation.name": "chat"}, "gen_ai.prompt", "gen_ai.completion"),
    "openinference": ({"openinference.span.kind": "LLM"}, "input.value", "output.value"),
    "langsmith": ({"langsmith.span.kind": "llm"}, "gen_ai.prompt", "gen_ai.completion"),
    "mlflow": ({"mlflow.spanType": '"CHAT_MODEL"'}, "mlflow.spanInputs", "mlflow.spanOutputs"),
    "langfuse": (
        {"langfuse.observation.type": "generation"},
        "langfuse.observation.input",
        "langfuse.observation.output",
    ),
    "adk": ({"gen_ai.request.model": "m"}, "gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"),
}


def assert_is_the_exchange(found):
    assert (found.interaction.instructions, found.interaction.input, found.steps[0].text) == (
        "Help.",
        "Where?",
        "Looking.",
    )
    assert calls(found, "name", "arguments", "result", "failed") == [("lookup", ARGUMENTS, "shipped", False)]


@pytest.mark.parametrize("dialect", CONVENTIONS)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_in_every_convention(shape, dialect):
    request, asking, said, response, result = SHAPES[shape]
    marker, sent, returned = CONVENTIONS[dialect]
    first = {**marker, sent: json.dumps(request([asking])).encode(), returned: json.dumps(response(said))}
    second = {**marker, sent: json.dumps(request([asking, *said, result]))}
    found = one(span(None, "llm", 0, 5, first), span(None, "llm", 10, 15, second))
    assert_is_the_exchange(found)
    assert found.interaction.dialects == [dialect]


def test_openllmetrys_numbered_attributes():
    def numbered(prefix, *messages):
        return {f"{prefix}.{n}.{key}": value for n, each in enumerate(messages) for key, value in each.items()}

    opening = {"role": "system", "content": "Help."}, USER
    said = {"role": "assistant", "content": "Looking.", "tool_calls.0.id": "c1"}
    said |= {f"tool_calls.0.{key}": value for key, value in FUNCTION.items()}
    result = {"role": "tool", "tool_call_id": "c1", "content": "shipped"}
    marker = {"llm.request.type": "chat", "llm.request.functions.0.name": "lookup", "gen_ai.usage.prompt_tokens": "9"}
    first = {**marker, **numbered("gen_ai.prompt", *opening), **numbered("gen_ai.completion", said)}
    second = {**marker, **numbered("gen_ai.prompt", *opening, said, result)}
    found = one(span(None, "openai.chat", 0, 5, first), span(None, "openai.chat", 10, 15, second))
    assert_is_the_exchange(found)
    assert (found.interaction.input_tokens, json.loads(found.interaction.tools)[0]["name"]) == (18, "lookup")


def test_flattened_lists_are_in_numeric_order_whatever_their_gaps():
    prefix = "llm.output_messages.3.message.tool_calls"
    names = {f"{prefix}.{index}.tool_call.function.name": f"t{index}" for index in (10001, 10, 2, 9, 10**17)}
    found = one(span(None, "llm", 0, 5, {"openinference.span.kind": "LLM", **names}))
    assert calls(found, "name") == [f"t{index}" for index in (2, 9, 10, 10001, 10**17)]


def test_calls_that_providers_run():
    items = [
        {"type": "web_search_call", "id": "w1", "status": "completed", "action": {"query": "tea"}},
        {"type": "mcp_call", "id": "m1", "name": "wipe", "arguments": "{}", "output": None, "error": "refused"},
        {"type": "server_tool_use", "id": "s1", "name": "web_fetch", "input": {"url": "u"}},
        {"type": "web_fetch_tool_result", "tool_use_id": "s1", "content": "a page"},
        {"type": "text", "text": "Tea is a leaf."},
    ]
    found = one(chat(None, 0, more={"gen_ai.completion": json.dumps({"output": items})}))
    assert calls(found, "name", "executed", "failed", "result") == [
        ("web_search", True, None, None),
        ("wipe", True, True, "refused"),
        ("web_fetch", True, False, "a page"),
    ]
    assert found.interaction.output == "Tea is a leaf."


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ('{"n": NaN}', {"n": "NaN"}),
        ('{"s": "\\ud83d"}', {"s": "\ufffd"}),
        ('{"n": 123456789012345678901234567890}', {"n": 123456789012345678901234567890}),
        ("{'id': '7'}", ARGUMENTS),
        ('{"args": [], "kwargs": {"id": "7"}}', ARGUMENTS),
        ("ls -l", "ls -l"),
    ],
)
def test_arguments_as_tools_record_them(written, stored):
    assert calls(one(span(None, "t", 0, 1, {"gen_ai.tool.name": "t", "input.value": written})), "arguments") == [stored]


@pytest.mark.parametrize(
    "attributes",
    [
        {
            "gen_ai.operation.name": "retrieval",
            "gen_ai.retrieval.query.text": "returns",
            "gen_ai.retrieval.documents": json.dumps([{"id": "d1", "score": 0.5, "content": "30 days"}]),
        },
        {
            "openinference.span.kind": "RETRIEVER",
            "input.value": "returns",
            **{
                f"retrieval.documents.0.document.{k}": v
                for k, v in {"id": "d1", "score": 0.5, "content": "30 days"}.items()
            },
        },
        {
            "langsmith.span.kind": "retriever",
            "gen_ai.prompt": '{"query": "returns"}',
            "gen_ai.completion": json.dumps({"documents": [{"id": "d1", "score": 0.5, "page_content": "30 days"}]}),
        },
    ],
)
def test_retrieved_passages(attributes):
    root = agent()
    outer = span(root, "retrieve", 1, 9, attributes)
    found = one(root, outer, span(outer, "_retrieve", 2, 8, attributes))
    assert [(step.kind, step.arguments, step.position) for step in found.steps] == [("retrieval", '"returns"', None)]
    assert [(each.step, each.text, each.document_id, each.score) for each in found.passages] == [
        (1, "30 days", "d1", 0.5)
    ]


def test_claude_codes_content_comes_from_its_log_records():
    root = span(None, "claude_code.interaction", 0, 99, {"span.type": "interaction", "user_prompt": "<REDACTED>"})
    reading = span(root, "claude_code.tool", 10, 20, {"span.type": "tool", "tool_name": "Read", "tool_use_id": "t1"})
    running = span(reading, "claude_code.tool.execution", 11, 19, {"span.type": "tool.execution", "success": False})
    details = {"event.name": "tool_result", "tool_use_id": "t1", "tool_input": '{"file_path": "a.py"}'}
    found = one(
        root, reading, running, log(root, "", details), log(running, "assistant_response", {"response": "Gone."})
    )
    assert calls(found, "name", "arguments", "failed") == [("Read", {"file_path": "a.py"}, True)]
    assert (found.interaction.input, found.interaction.output) == (None, "Gone.")


def test_codexs_content_comes_from_its_log_records():
    own = {"target": "codex_core::tasks"}
    turn = span(None, "session_task.turn", 0, 99, {**own, "model": "gpt-5", "thread.id": "s1"})
    done = span(
        turn, "handle_responses", 5, 6, {**own, "gen_ai.usage.input_tokens": 9, "gen_ai.usage.output_tokens": 1}
    )
    running = span(turn, "shell", 10, 20, {**own, "tool_name": "shell", "call_id": "c1"})
    result = {"call_id": "c1", "arguments": '{"cmd": "ls"}', "output": "a.py", "success": "true"}
    found = one(
        turn, done, running, log(done, "codex.tool_result", result), log(done, "codex.user_prompt", {"prompt": "List"})
    )
    assert calls(found, "arguments", "result") == [({"cmd": "ls"}, "a.py")]
    assert (found.interaction.input, found.interaction.session_id, found.steps[0].name) == ("List", "s1", "gpt-5")


def test_monocle():
    def traced(parent, start, kind, name, given, returned):
        attributes = {"monocle_apptrace.version": "1", "span.type": kind, "entity.1.name": name}
        events = [event("data.input", {"input": given}), event("data.output", {"response": returned})]
        return span(parent, kind, start, 99 - start, attributes, events=events)

    root = traced(None, 0, "agentic.invocation", "support", "Where?", "Shipped.")
    found = one(root, traced(root, 10, "agentic.tool.invocation", "lookup", "{'id': '7'}", "shipped"))
    assert (found.interaction.agent, found.interaction.input, found.interaction.output) == (
        "support",
        "Where?",
        "Shipped.",
    )
    assert calls(found, "name", "arguments", "result") == [("lookup", ARGUMENTS, "shipped")]


def test_an_in_house_convention():
    conventions = [
        {"kind": "agent", "span": "bot.*", "attributes": {"agent": "bot", "input": "q", "output": ["a", "answer"]}},
        {
            "kind": "tool",
            "when": {"step": "act*"},
            "attributes": {"tool": "tool_name", "input": "args", "error": "oops"},
        },
        {"kind": "other", "span": "billing"},
    ]
    root = span(None, "bot.turn", 0, 99, {"bot": "support", "q": "Where?", "answer": "Lost.", "chat": "s1"})
    acting = span(
        root, "x", 10, 20, {"step": "action", "tool_name": "lookup", "args": '{"id": "7"}', "oops": "timeout"}
    )
    noise = span(root, "billing", 30, 31, {"billed.input_tokens": 5})
    found = one(root, acting, noise, conventions=conventions, session_attributes=["chat"])
    assert calls(found, "name", "arguments", "failed", "error") == [("lookup", ARGUMENTS, True, "timeout")]
    top = found.interaction
    assert (top.agent, top.input, top.output, top.session_id, top.complete) == (
        "support",
        "Where?",
        "Lost.",
        "s1",
        True,
    )


def test_a_convention_must_select_some_spans():
    with pytest.raises(SpanjudgeError, match=r"conventions\[0\]: give `span` or `when`"):
        parse(RebuildSettings, {"conventions": [{"kind": "tool"}]}, "spanjudge.toml")


def test_which_spans_may_be_a_root():
    assert dialects.is_agent(agent().attributes)
    assert not dialects.is_agent(chat(None, 0).attributes)
    assert not dialects.is_agent({"gen_ai.operation.name": [], "ai.operationId": {}})


def test_the_fast_reader_finds_what_the_general_one_does(monkeypatch):
    captured = [captures.load(name) for name in captures.NAMES if name.endswith(("retry", "multi-turn"))]
    records = [record for each in captured for record in (*each.spans, *each.logs)]
    values = [value for each in records for name, value in each.attributes.items() if name.endswith("put.messages")]
    quick = [(value, found) for value in values if (found := plain_messages(value))]
    monkeypatch.setattr(messages, "plain_messages", lambda value: None)
    assert len(quick) > 100
    for value, found in quick:
        assert msgspec.json.encode(messages.messages(value, "user")) == msgspec.json.encode(found)


TEXTS = st.sampled_from(
    [
        "Hi.",
        "",
        "Observation: 3",
        "[REDACTED]",
        "[P1] says so",
        '{"a": 1}',
        "[{",
        "[]",
        '[{"text": "cut',
        '{"role": "assistant"}',
    ]
)
USES = st.fixed_dictionaries(
    {"toolUseId": st.sampled_from(["c", ""]), "name": st.sampled_from(["look", ""])},
    optional={"input": st.sampled_from([{"id": 1}, "{}", None]), "type": st.just("tool_use")},
)
OUTCOMES = st.fixed_dictionaries(
    {
        "toolUseId": st.sampled_from(["c", ""]),
        "content": st.lists(st.builds(dict, text=TEXTS) | st.just({"json": {"isError": True, "a": 1}}), max_size=2),
    },
    optional={"status": st.sampled_from(["success", "error", "failed"])},
)
BLOCKS = st.one_of(
    st.builds(dict, text=TEXTS),
    st.builds(dict, toolUse=USES),
    st.builds(dict, toolResult=OUTCOMES),
    st.fixed_dictionaries({}, optional={"text": TEXTS | st.none(), "toolUse": USES, "image": st.just({})}),
)
CONTENTS = TEXTS | st.lists(BLOCKS, min_size=1, max_size=2).map(json.dumps)
EVENTS = st.one_of(
    st.builds(event, st.sampled_from([*ROLES]), st.fixed_dictionaries({"content": CONTENTS}, optional={"id": TEXTS})),
    st.builds(event, st.just(CHOICE), st.fixed_dictionaries({"message": CONTENTS}, optional={"finish_reason": TEXTS})),
)


@settings(max_examples=1000)
@given(st.lists(EVENTS, min_size=1, max_size=2))
def test_the_fast_reader_finds_in_events_what_the_general_one_does(events):
    if quick := plain_messages(MessageEvents(events)):
        general = messages.messages(MessageEvents(events).value(), "user")
        assert msgspec.json.encode(quick) == msgspec.json.encode(general)


def test_the_fast_reader_takes_the_messages_of_strands():
    spans = [each for each in captures.load("strands/multi-turn").spans if each.name == "chat"]
    assert spans and all(plain_messages(side(each.events)) for each in spans for side in (prompt_in, reply_in))


def test_content_that_aws_moves_to_a_log_record():
    scope = "openinference.instrumentation.langchain"
    running = span(None, "lookup", 0, 5, {"openinference.span.kind": "TOOL"}, origin=Origin(scope_name=scope))
    moved = {"input": json.dumps(ARGUMENTS), "output": "shipped"}
    body = {side: {"messages": [{"role": "tool", "content": content}]} for side, content in moved.items()}
    assert calls(one(running, log(running, scope, body=body)), "arguments", "result") == [(ARGUMENTS, "shipped")]


@pytest.mark.parametrize(
    ("model", "counted", "wanted"),
    [
        ("openai/gpt-5-mini", 70, 50),
        ("gpt-5-mini", 70, 50),
        ("vertex_ai/gemini-2.5-pro", 70, 50),
        ("openai/gpt-5-mini", 30, 30),
        ("gemini-2.5-pro", 70, 70),
        ("projects/p/locations/l/endpoints/1", 70, 70),
        ("claude-sonnet-4-5", 70, 70),
    ],
)
def test_adk_counts_reasoning_once(model, counted, wanted):
    more = {"gcp.vertex.agent.event_id": "e1", "gen_ai.request.model": model}
    [step] = one(chat(None, 0, tokens=(100, counted), more={**more, "gen_ai.usage.reasoning.output_tokens": 20})).steps
    assert (step.output_tokens, step.reasoning_tokens) == (wanted, 20)
