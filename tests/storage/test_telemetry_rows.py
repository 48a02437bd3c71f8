from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from spanjudge_storage.telemetry import Event, Link, LogRecord, Origin, Span, Telemetry
from spanjudge_storage.telemetry_rows import pack, unpack

keys = st.sampled_from(["prompt", "exact", "attributes", ""]) | st.text(max_size=3)
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(max_size=5) | st.binary(max_size=3)
scalars |= st.floats(allow_nan=False, allow_infinity=False) | st.just(Decimal("-Infinity"))
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2))
attributes = st.dictionaries(keys, values, max_size=3)


@given(attributes, attributes, attributes, values)
def test_rows_give_back_what_came_in(own, resource, of_event, body):
    origin = Origin(resource, "scope")
    plain = Span("a" * 32, "b" * 16, None, "plain", 1, 2**64 - 1, own, origin)
    full = Span("a" * 32, "c" * 16, "b" * 16, "full", 1, 0, own, origin, 2, 2, "broke", 0x300, "k=v", 1, 2, 3)
    full.events, full.links = [Event("event", 5, of_event)], [Link("d" * 32, "e" * 16, of_event)]
    sent = Telemetry([plain, full], [LogRecord(None, None, "event", 0, 9, body, own, origin)])
    assert unpack(pack(sent, standing=frozenset({"prompt"}))) == sent


@given(attributes, attributes, attributes, values)
def test_bytes_are_noticed_wherever_they_lie(own, resource, of_event, body):
    span = Span("a" * 32, "b" * 16, None, "chat", 1, 2, own, Origin(resource), events=[Event("event", 5, of_event)])
    sent = Telemetry([span], [LogRecord(None, None, "event", 0, 9, body, {}, Origin())])
    assert pack(sent, standing=frozenset({"prompt"})).holds_bytes == has_bytes([own, resource, of_event, body])


def has_bytes(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, bytes) or any(map(has_bytes, inner))


@given(attributes, attributes, st.sampled_from(["", "broke"]), st.booleans())
def test_passing_over_events_loses_nothing_else(own, of_event, message, is_linked):
    span = Span("a" * 32, "b" * 16, None, "loop", 1, 2, own, Origin(), status_message=message)
    span.events, span.links = [Event("event", 5, of_event)], [Link("d" * 32, "e" * 16, {})] if is_linked else ()
    (found,) = unpack(pack(Telemetry([span])), needs_events=lambda _: False).spans
    assert found in (span, replace(span, events=()))


def test_only_the_events_that_are_not_needed_are_passed_over():
    events = [Event("whole", 5, {}), Event("cut", 6, {}, dropped_attributes=2)]
    spans = [Span("a" * 32, name * 16, None, name, 1, 2, {}, Origin(), events=events) for name in "bc"]
    found = unpack(pack(Telemetry(spans)), needs_events=lambda span: span.name == "b").spans
    assert [span.events for span in found] == [events, ()]


def test_a_standing_attribute_is_kept_once():
    spans = [Span("a" * 32, f"{n:016x}", None, "chat", 1, 2, {"prompt": "Be brief."}, Origin()) for n in range(9)]
    packed = pack(Telemetry(spans), standing=frozenset({"prompt"}))
    assert packed.spans["attributes"].null_count == 9
    assert sum("Be brief." in text for text in packed.texts["text"].to_pylist()) == 1


def test_log_records_share_standing_values_and_tell_one_from_true():
    sent = [{"tools": [{"n": 1}]}, {"tools": [{"n": 1}], "own": 2}, {"tools": [{"n": True}]}]
    logs = [LogRecord(None, None, "call", 1, 1, None, each, Origin()) for each in sent]
    packed = pack(Telemetry([], logs), standing=frozenset({"tools"}))
    first, second, third = packed.logs["shared"].to_pylist()
    assert first == second != third
    assert len(set(packed.logs["log_id"].to_pylist())) == 3
