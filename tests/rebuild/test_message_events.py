"""Replies that are sent as events, as Strands and the conventions up to 1.36 send them."""

import json

import pytest

from spanjudge_collector.dialects import needs_events, read
from spanjudge_collector.dialects.reading import OTHER
from spanjudge_storage.telemetry import STATUS_ERROR, Event
from tests.rebuild.spans import agent, chat, encoded, event, one, tool

STRANDS = {"gen_ai.event.start_time": "2027-01-01T00:00:00Z"}
CYCLE = {"event_loop.cycle_id": "1"}
LOOK = {"toolUse": {"toolUseId": "c1", "name": "lookup", "input": {}}}
WIPE = {"toolUse": {"toolUseId": "c2", "name": "wipe", "input": {}}}
WIPING = {"role": "assistant", "tool_calls": [{"id": "c2", "function": {"name": "wipe", "arguments": "{}"}}]}


def replying(parent, start, message, **fields):
    return chat(parent, start, events=[event("gen_ai.choice", {"message": encoded(message)})], **fields)


def after_a_lookup(message, result="shipped"):
    root = agent()
    return one(
        root, replying(root, 10, message), tool(root, 20, "lookup", {}, result, "c1"), replying(root, 30, "Done.")
    )


def names(found):
    return [step.name for step in found.steps if step.kind == "tool"]


@pytest.mark.parametrize("beside", [{"type": "reasoning", "text": "Hm."}, {"aBlockOfTheFuture": {}}])
def test_another_kind_of_block_does_not_hide_a_call_that_never_ran(beside):
    found = after_a_lookup([beside, LOOK, WIPE])
    assert (names(found), found.steps[0].text) == (["lookup", "wipe"], None)
    assert found.steps[0].reasoning == beside.get("text")


@pytest.mark.parametrize(
    ("message", "answer"),
    [
        ([{"type": "reasoning", "text": "Hm."}, {"text": "Yes."}], "Yes."),
        ([{"text": "Yes."}, {"cachePoint": {"type": "default"}}], "Yes."),
        ({"role": "assistant", "content": "Yes."}, "Yes."),
        ([{"document": "a.pdf"}], None),
        ({"role": "admin", "tool_calls": 3}, None),
        ('[{"text": "a"}] is the shape.', None),
    ],
)
def test_an_envelope_is_opened_and_an_answer_in_json_is_not(message, answer):
    found = one(replying(None, 0, message)).interaction
    assert (found.output, found.calls_known) == (answer or encoded(message), True)


def test_a_message_written_as_json_shows_its_calls():
    assert names(one(replying(None, 0, WIPING))) == ["wipe"]


@pytest.mark.parametrize("whole", [[LOOK, WIPE], WIPING])
def test_a_reply_that_was_cut_may_have_held_a_call(whole):
    found = after_a_lookup(json.dumps(whole)[:-20]).interaction
    assert ("cut_content" in found.gaps, found.calls_known, found.complete) == (True, False, False)
    assert after_a_lookup([LOOK]).interaction.complete


@pytest.mark.parametrize(
    ("sent", "kept"), [('[{"text": "shipped on', None), ('{"a": 1}\n{"a": 2}', '{"a": 1}\n{"a": 2}')]
)
def test_a_result_that_was_cut_in_its_envelope_is_unknown(sent, kept):
    assert after_a_lookup([LOOK], sent).steps[1].result == kept


@pytest.mark.parametrize(("body", "known"), [({}, False), ({"finish_reason": "stop"}, False), ({"message": {}}, True)])
def test_a_choice_without_its_message_shows_no_calls(body, known):
    assert one(chat(None, 0, events=[event("gen_ai.choice", body)])).interaction.calls_known is known


@pytest.mark.parametrize("dropped", [0, 1])
def test_attributes_dropped_from_an_event_make_it_incomplete(dropped):
    found = one(chat(None, 0, events=[Event("gen_ai.choice", 0, {"message": "Yes."}, dropped)])).interaction
    assert found.complete is not bool(dropped)


@pytest.mark.parametrize(("marks", "failed"), [(STRANDS, None), ({}, False)])
def test_a_call_with_no_span_has_not_surely_succeeded_where_every_run_has_one(marks, failed):
    root, asked = agent(), {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "lookup"}]}
    told = {"role": "user", "parts": [{"type": "tool_call_response", "id": "c1", "response": "blocked by policy"}]}
    found = one(root, chat(root, 10, [], asked, more=marks), chat(root, 20, [asked, told], more=marks))
    assert [step.failed for step in found.steps if step.kind == "tool"] == [failed]


def test_the_events_of_a_round_of_the_loop_are_not_needed():
    cycle = replying(None, 0, [WIPE], more=STRANDS | CYCLE)
    assert not needs_events(cycle)
    assert read(cycle, (), ()) is OTHER


@pytest.mark.parametrize(
    ("more", "status"),
    [
        (STRANDS, 0),
        (CYCLE, 0),
        (STRANDS | CYCLE, STATUS_ERROR),
        (STRANDS | CYCLE | {"openinference.span.kind": "LLM"}, 0),
    ],
)
def test_the_events_of_any_other_span_are_needed(more, status):
    assert needs_events(replying(None, 0, [WIPE], more=more, status=status))
