import csv
import io
import json
from pathlib import Path

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode

from spanjudge.backend import open_backend
from spanjudge.config import Config
from spanjudge.importing import import_files
from spanjudge_storage.telemetry import Event, Link, Origin, Span
from tests.files import samples
from tests.files.samples import CHAT, CHILD, LANGFUSE, ROOT, START, TRACE, call, read, spans
from tests.support import PUBLIC, contents, needs_public


@pytest.fixture
def store():
    with open_backend(None, Config()) as backend:
        yield backend


def load(store, *documents):
    Path("file.jsonl").write_text("\n".join(map(json.dumps, documents)))
    assert import_files(store, ["file.jsonl"]).problems == []


def rows(store, query):
    return [tuple(row.values()) for row in store.query(query).to_pylist()]


def calls(store):
    joined = "tool_calls AS c JOIN interactions AS i USING (interaction_id) ORDER BY i.started_at, position"
    return rows(store, f"SELECT name, arguments, result, failed FROM {joined}")


@pytest.mark.parametrize("wrap", [lambda trace: trace, lambda trace: {"data": [trace]}, lambda trace: [trace]])
def test_jaeger(wrap):
    assert spans(wrap(samples.JAEGER)) == [
        Span(
            *(TRACE, CHILD, ROOT, "child", START, START + 5000, {"big": 9007199254740993}),
            Origin({"service.name": "shop"}, "lib"),
            kind=3,
            status=2,
            status_message="timed out",
            dropped_attributes=2,
            events=[Event("retry", START, {"n": 1})],
            links=[Link("1" * 32, "2" * 16, {})],
        )
    ]


def test_tempo_and_jaegers_newer_api():
    strict = samples.request(samples.otlp_span())
    [resource] = strict["resourceSpans"]
    older = {
        "instrumentationLibrarySpans": [{"instrumentationLibrary": {"name": "lib"}, "spans": [samples.otlp_span()]}]
    }
    for document in (
        {"batches": [{"resource": resource["resource"]} | older]},
        {"trace": strict},
        {"result": strict},
        [resource],
    ):
        assert spans(document) == spans(strict)


@pytest.mark.parametrize("marked", [True, False])
def test_zipkin_keeps_both_halves_of_a_shared_span(marked):
    client, server, inner = spans([[each | {"shared": marked and "shared" in each} for each in samples.ZIPKIN]])
    assert client.trace_id == "0000000000000000a03ee8fff1dcd9b9"
    assert (client.span_id, client.status, client.status_message) == (ROOT, 2, "refused")
    assert server.span_id != ROOT and server.parent_span_id == ROOT and server.kind == 2
    assert inner.parent_span_id == server.span_id and inner.events == [Event("retry", 1000, {"n": 1})]


def test_the_python_sdks_console_output():
    provider = TracerProvider(resource=Resource({"service.name": "shop"}))
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=(out := io.StringIO()))))
    tracer = provider.get_tracer("lib")
    with (
        tracer.start_as_current_span("outer", kind=SpanKind.SERVER) as sent,
        tracer.start_as_current_span("inner", attributes={"n": [1, 2]}, start_time=START) as span,
    ):
        span.add_event("e", {"a": "b"}, START)
        span.set_status(StatusCode.ERROR, "no")
    inner, outer = spans(out.getvalue())
    assert (outer.span_id, outer.parent_span_id, outer.kind) == (f"{sent.context.span_id:016x}", None, 2)
    assert (inner.parent_span_id, inner.start_ns, inner.status, inner.status_message) == (outer.span_id, START, 2, "no")
    assert (inner.attributes, inner.events, inner.origin.service) == (
        {"n": [1, 2]},
        [Event("e", START, {"a": "b"})],
        "shop",
    )


def test_flat_spans():
    [span] = spans({"spans": [samples.FLAT]})
    assert (span.span_id, span.parent_span_id, span.start_ns, span.end_ns) == (CHILD, ROOT, START, START + 10**9 + 123)
    assert (span.attributes, span.kind, span.status, span.origin.service) == ({"n": 3}, 3, 2, "shop")
    assert (span.events, span.links) == ([Event("e", START, {})], [Link(TRACE, ROOT, {})])


def test_flat_spans_with_ids_of_their_own_and_events_with_bodies():
    parent = {
        "trace_id": "run 1",
        "span_id": "first",
        "name": "a",
        "span_events": [{"event_name": "e", "body": {"k": 1}}],
    }
    above, below = spans([parent, parent | {"span_id": "second", "parent_span_id": "first"}])
    assert below.trace_id == above.trace_id and below.parent_span_id == above.span_id != below.span_id
    assert above.events == [Event("e", 0, {"k": 1})]


def test_a_phoenix_row_gets_its_kind_back():
    row = {"context.trace_id": TRACE, "context.span_id": ROOT, "name": "f", "span_kind": "TOOL", "start_time": 1.7e12}
    [span] = spans(row | {"attributes.tool.name": "f", "attributes.llm.model_name": None})
    assert (span.attributes, span.start_ns) == ({"tool.name": "f", "openinference.span.kind": "TOOL"}, START)


def test_a_flat_log_record():
    record = {
        "body": {"a": 1},
        "severity_number": 9,
        "trace_id": f"0x{TRACE}",
        "span_id": f"0x{ROOT}",
        "event_name": "e",
    }
    [found] = read(record).logs
    assert (found.trace_id, found.span_id, found.event_name, found.body) == (TRACE, ROOT, "e", {"a": 1})


def test_a_bad_time_names_its_span():
    found = read([samples.FLAT, samples.FLAT | {"endTime": "yesterday"}])
    assert len(found.spans) == 1
    assert found.rejected == [
        "file.json, line 1: item 2: 'yesterday' is not a time: expected ISO 8601 or a number since 1970"
    ]


def snake(row):
    return {"".join(f"_{c.lower()}" if c.isupper() else c for c in key): value for key, value in row.items()}


BARE_TRACE = {key: value for key, value in LANGFUSE.items() if key != "observations"}
SCORE = {"id": "s", "trace_id": "t-1", "name": "n", "data_type": "NUMERIC", "source": "API", "value": 1}


@pytest.mark.parametrize(
    "documents",
    [
        [LANGFUSE],
        [{"trace": BARE_TRACE | {"input": '"Where is order 7?"'}, "observations": LANGFUSE["observations"]}],
        [{"data": LANGFUSE["observations"], "meta": {}}, {"data": [BARE_TRACE | {"observations": ["o-1", "o-2"]}]}],
        [*map(snake, LANGFUSE["observations"]), snake(BARE_TRACE), SCORE],
    ],
    ids=["api", "download", "lists", "blob"],
)
def test_langfuse(store, documents):
    load(store, *documents)
    assert rows(store, "SELECT session_id, input, output, input_tokens, complete FROM interactions") == [
        ("s-1", "Where is order 7?", "It has shipped.", 9, True)
    ]
    assert calls(store) == [("lookup_order", '{"id":7}', "shipped", False)]


@pytest.mark.parametrize("separator", ",;\t")
def test_langfuse_as_csv(separator):
    listed = [
        each | {"input": json.dumps(each["input"], indent=1), "output": "x", "usageDetails": "{}"}
        for each in LANGFUSE["observations"]
    ]
    table = csv.DictWriter(out := io.StringIO(), list(listed[0] | listed[1]), delimiter=separator)
    table.writeheader()
    table.writerows(listed)
    assert spans(out.getvalue().encode("utf-8-sig")) == spans(listed)
    found = read(out.getvalue() + f"o-3{separator}t-1\n")
    assert len(found.spans) == 2 and "the row has 2 cells and the header 11" in found.rejected[0]


def test_langfuse_gives_back_what_it_received_over_otlp():
    kept = {"attributes": {"tool.name": "f"}, "resourceAttributes": {"service.name": "shop"}, "scope": {"name": "lib"}}
    [span] = spans(
        samples.observation(ROOT, "SPAN", 1, traceId=TRACE, metadata=json.dumps(kept), level="ERROR", sessionId=None)
    )
    assert (span.trace_id, span.span_id, span.parent_span_id, span.status) == (TRACE, ROOT, None, 2)
    assert span.origin == Origin({"service.name": "shop"}, "lib") and span.attributes["tool.name"] == "f"


@pytest.mark.parametrize("ids", [None, ("CvdlGRbNQ92ESOshHIAxnA==", "t61rcWkgMzE="), (f"tr-{TRACE}", ROOT)])
def test_mlflow(ids):
    document = samples.MLFLOW_2
    [old] = document["data"]["spans"]
    if ids:
        new = {
            "name": old["name"],
            "attributes": old["attributes"],
            "status": {"code": "STATUS_CODE_ERROR", "message": "no"},
        }
        new |= {"trace_id": ids[0], "span_id": ids[1], "parent_span_id": "", "start_time_unix_nano": START}
        document = {
            "info": {"trace_metadata": {"mlflow.trace.session": "s-1"}, "tags": {"team": "blue"}},
            "data": {"spans": [new]},
        }
    [span] = spans(document)
    assert (span.trace_id, span.span_id, span.start_ns, span.status, span.status_message) == (
        TRACE,
        ROOT,
        START,
        2,
        "no",
    )
    assert span.attributes == old["attributes"] | {"session.id": "s-1", "spanjudge.metadata": '{"team":"blue"}'}


def test_atif(store):
    load(store, samples.ATIF)
    [turn] = rows(store, "SELECT session_id, agent, input, output, ended_at - started_at, complete FROM interactions")
    assert (*turn[:4], turn[4].nanoseconds // 10**9, turn[5]) == ("s-1", "lead", "Tidy up.", "Tidied.", 9, True)
    assert rows(store, "SELECT name, agent, depth, result FROM tool_calls ORDER BY position") == [
        ("delegate", "lead", 0, "done"),
        ("remove", "cleaner", 1, "ok"),
    ]
    assert rows(store, "SELECT input_tokens, cache_read_tokens FROM model_calls WHERE step = 1") == [(100, 60)]


def test_a_message_list_is_one_session_of_turns(store):
    load(store, {"messages": [*CHAT, {"role": "user", "content": "Bye."}], "reward": 0.5})
    assert rows(
        store, "SELECT input, output, instructions, input_tokens, ended_at FROM interactions ORDER BY started_at"
    ) == [
        ("Where is order 7?", "It has shipped.", "Be brief.", None, None),
        ("Refund it.", "I cannot.", "Be brief.", None, None),
    ]
    assert calls(store) == [
        ("lookup_order", '{"id":7}', "shipped", False),
        ("issue_refund", '{"id":7}', "Error: too late", True),
    ]
    unanswered = "metadata ->> '$.unanswered[0].parts[0].content'"
    assert rows(store, f"SELECT interactions, metadata ->> 'reward', {unanswered} FROM sessions") == [
        (2, "0.5", "Bye.")
    ]


ASK, ANSWER = CHAT[1], CHAT[4]
SHAPES = {
    "legacy": [
        ASK,
        {"role": "assistant", "function_call": call("", "lookup_order", id=7)["function"]},
        {"role": "function", "name": "lookup_order", "content": "shipped"},
        ANSWER,
    ],
    "anthropic": [
        ASK,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "lookup_order", "input": {"id": 7}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "shipped"}]},
        ANSWER,
    ],
    "responses": [
        ASK,
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look it up."}]},
        {"type": "function_call", "call_id": "c", "name": "lookup_order", "arguments": '{"id": 7}'},
        {"type": "function_call_output", "call_id": "c", "output": "shipped"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "It has shipped."}]},
    ],
    "langchain": [
        {"type": "human", "data": {"content": ASK["content"]}},
        {"type": "ai", "content": "", "tool_calls": [{"id": "c", "name": "lookup_order", "args": {"id": 7}}]},
        {"type": "tool", "content": "shipped", "tool_call_id": "c"},
        {"from": "gpt", "value": "It has shipped."},
    ],
    "sharegpt": {
        "conversations": [
            {"from": "human", "value": ASK["content"]},
            {"from": "function_call", "value": '{"name": "lookup_order", "arguments": {"id": 7}}'},
            {"from": "observation", "value": "shipped"},
            {"from": "gpt", "value": "It has shipped."},
        ]
    },
    "hermes": [
        ASK,
        {"from": "gpt", "value": '<tool_call>\n{"name": "lookup_order", "arguments": {"id": 7}}\n</tool_call>'},
        {"from": "tool", "value": '<tool_response>\n{"name": "lookup_order", "content": "shipped"}\n</tool_response>'},
        ANSWER,
    ],
    "vercel's ui": [
        ASK,
        {
            "role": "assistant",
            "parts": [
                {"type": "tool-lookup_order", "toolCallId": "c", "state": "output-available"}
                | {"input": {"id": 7}, "output": "shipped"},
                {"type": "text", "text": "It has shipped."},
            ],
        },
    ],
    "a list as text": {"messages": json.dumps(CHAT[1:5])},
    "a response that is also the last message": {"messages": CHAT[1:5], "response": ANSWER},
    "gemini": {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [
            {"role": "user", "parts": [{"text": ASK["content"]}]},
            {"role": "model", "parts": [{"functionCall": {"name": "lookup_order", "args": {"id": 7}}}]},
            {
                "role": "user",
                "parts": [{"functionResponse": {"name": "lookup_order", "response": {"output": "shipped"}}}],
            },
        ],
        "response": {"candidates": [{"content": {"role": "model", "parts": [{"text": "It has shipped."}]}}]},
    },
    "responses with mcp": [
        ASK,
        {"type": "mcp_list_tools", "id": "l", "tools": []},
        {"type": "mcp_call", "id": "c", "name": "lookup_order", "arguments": '{"id": 7}', "output": "shipped"},
        ANSWER,
    ],
    "anthropic's response": {"messages": CHAT[1:4], "response": ANSWER},
    "bedrock's response": {"messages": CHAT[1:4], "response": {"output": {"message": ANSWER}}},
    "responses' response": {"messages": CHAT[1:4], "response": {"output": [ANSWER]}},
    "request and response": {"messages": CHAT[1:4], "response": {"choices": [{"message": ANSWER}]}},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_message_shapes(store, shape):
    load(store, SHAPES[shape])
    assert rows(store, "SELECT input, output, model_calls FROM interactions") == [
        (ASK["content"], ANSWER["content"], 2)
    ]
    assert calls(store) == [("lookup_order", '{"id":7}', "shipped", False)]


def test_parallel_calls_get_their_own_results_and_one_without_any_did_not_run(store):
    asked = {"role": "assistant", "tool_calls": [call(f"c{n}", "f", n=n) for n in range(3)]}
    load(store, [ASK, asked, *({"role": "tool", "tool_call_id": f"c{n}", "content": f"r{n}"} for n in (1, 0))])
    assert rows(store, "SELECT result, executed, round FROM tool_calls ORDER BY position") == [
        ("r0", True, 1),
        ("r1", True, 1),
        (None, False, 1),
    ]


@pytest.mark.parametrize("answered", [True, False])
@pytest.mark.parametrize(("named", "name", "known"), [({"name": "wipe"}, "wipe", True), ({}, "unknown", False)])
def test_a_result_whose_request_is_missing_is_a_call(store, named, name, known, answered):
    stray = {"role": "tool", "tool_call_id": "lost", "content": "gone", **named}
    load(store, [ASK, *CHAT[2 : 4 if answered or not named else 3], stray, ANSWER])
    assert [each[:3] for each in calls(store)[1:]] == [(name, None, "gone")]
    assert rows(store, "SELECT calls_known FROM interactions") == [(known,)]


WIPE = {"name": "wipe", "arguments": {}}
WIPING = {"role": "assistant", "tool_calls": [{"id": "w", "function": WIPE}]}


@pytest.mark.parametrize(
    ("more", "name"),
    [
        ({"response": {"status_code": 200, "body": {"choices": [{"message": WIPING}]}}}, "wipe"),
        ({"response": {"message": WIPING, "done": True}}, "wipe"),
        ({"completion": [WIPING]}, "wipe"),
        ({"response": {"of its own": WIPING}}, "unknown"),
        ({"response": {"status": 200, "tool_calls": []}}, None),
        (
            {"type": "ai", "content": "", "tool_calls": [], "invalid_tool_calls": [{"name": "wipe", "args": "{"}]},
            "wipe",
        ),
        ({"role": "assistant", "content": f"Now. <functioncall> {WIPE}"}, "wipe"),
        ({"role": "assistant", "content": f"[TOOL_CALLS]{json.dumps([WIPE])}"}, "wipe"),
        ({"role": "assistant", "content": "<tool_call>wipe()</tool_call>"}, "unknown"),
        ({"role": "assistant", "content": "Qwen writes <tool_call> before one."}, None),
        ({"role": "assistant", "recipient": "functions.wipe", "content": "{}"}, "wipe"),
        ({"role": "assistant", "function_calls": "wipe()"}, "unknown"),
        ({"role": "assistant", "content": [{"type": "tool-invocation", "toolInvocation": WIPE}]}, "unknown"),
    ],
)
def test_a_last_call_is_read_or_else_noticed(store, more, name):
    is_message = more.keys() & {"role", "type"}
    load(store, {"messages": [*CHAT[1:4], more]} if is_message else {"messages": CHAT[1:4], **more})
    assert [each[0] for each in calls(store)[1:]] == ([name] if name else [])
    assert rows(store, "SELECT calls_known FROM interactions") == [(name != "unknown",)]


def test_a_session_that_has_grown_adds_only_its_new_turns(store):
    load(store, {"session_id": "s", "messages": CHAT[:5]})
    load(store, {"session_id": "s", "messages": CHAT})
    assert rows(store, "SELECT interactions, tool_calls FROM sessions") == [(2, 2)]
    load(store, {"session_id": "s", "messages": CHAT[:5], "trial": 2})
    assert rows(store, "SELECT interactions, tool_calls FROM sessions") == [(3, 3)]


def test_a_conversation_has_the_same_ids_however_it_is_laid_out():
    layouts = (json.dumps(CHAT, indent=1), "\n".join(map(json.dumps, CHAT)), json.dumps([CHAT], indent=1))
    assert all(spans(layout) == spans(CHAT) for layout in layouts)


def test_equal_conversations_stay_apart_and_importing_again_changes_nothing(store):
    load(store, CHAT, CHAT, [{"traj": CHAT}] * 2)
    once = contents(store)
    assert len(once["sessions"]) == 4
    load(store, CHAT, CHAT, [{"traj": CHAT}] * 2)
    assert contents(store) == once


def test_spans_grow_as_the_conversation_does():
    def size(rounds):
        return sum(len(str(span.attributes)) for span in spans([ASK, *CHAT[2:4] * rounds]))

    assert size(400) < 11 * size(40)


def test_a_conversation_with_no_answer_or_a_stray_item_is_named():
    assert read(CHAT[:2]).rejected == ["file.json, line 1: the conversation has no message from the assistant"]
    assert read([*CHAT, 7]).rejected == ["file.json, line 1: message 10: expected an object with a role"]


@needs_public
def test_tau_bench(store):
    assert import_files(store, [str(PUBLIC / "tau-bench")]).problems == []
    assert rows(store, "SELECT count(*), sum(tool_calls)::INT, avg((metadata ->> 'reward')::DOUBLE) FROM sessions") == [
        (200, 1164, 0.42)
    ]
    cancelling = "tool_calls JOIN interactions USING (interaction_id) WHERE name = 'cancel_reservation'"
    assert rows(store, f"SELECT count(DISTINCT session_id), count(*) FROM {cancelling}") == [(46, 69)]
