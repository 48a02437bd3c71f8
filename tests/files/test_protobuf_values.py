"""Values that are decoded a level at a time, against what protobuf's own classes read from the same bytes."""

import pytest
from google.protobuf.message import DecodeError
from hypothesis import example, given, settings
from hypothesis import strategies as st
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValueList
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanjudge_collector.otlp import decode_protobuf
from spanjudge_storage.errors import SpanjudgeError
from spanjudge_storage.telemetry import Event


def field(number, *parts):
    body = b"".join(parts)
    size, length = len(body), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + body


def request(*pairs):
    span = field(1, b"t" * 16) + field(2, b"s" * 8) + b"".join(field(9, pair) for pair in pairs)
    return field(1, field(2, field(2, span)))


def attributes(*pairs):
    return decode_protobuf("traces", request(*pairs)).spans[0].attributes


def read(value):
    if isinstance(value, KeyValueList):
        return {pair.key: read(pair.value) for pair in value.values}
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [read(item) for item in value.array_value.values]
    return read(value.kvlist_value) if kind == "kvlist_value" else getattr(value, kind) if kind else None


UNKNOWN = field(15, b"later")
KEYS = st.sampled_from([b"", field(1), field(1, b"a"), field(1, b"b"), field(1, b"k" * 200)])
SCALARS = [
    *({"string_value": each} for each in ("", "text", "é" * 100)),
    *({"int_value": each} for each in (0, 1, -1)),
    *({"double_value": each} for each in (0.0, 1.0)),
    *({"bool_value": each} for each in (False, True)),
    *({"bytes_value": each} for each in (b"", b"\xff")),
    {},
]


def pairs_of(values):
    held = st.just(b"") | values.map(lambda value: field(2, value))
    return st.lists(st.tuples(KEYS, held, st.sampled_from([b"", UNKNOWN])).flatmap(st.permutations).map(b"".join))


def holders_of(values):
    return (
        st.lists(values).map(lambda items: field(5, *(field(1, item) for item in items)))
        | pairs_of(values).map(lambda pairs: field(6, *(field(1, pair) for pair in pairs)))
        | st.lists(values | st.just(UNKNOWN), min_size=2, max_size=2).map(b"".join)
    )


VALUES = st.recursive(st.sampled_from([AnyValue(**each).SerializeToString() for each in SCALARS]), holders_of)


@settings(max_examples=150)
@given(pairs_of(VALUES))
def test_any_valid_encoding_reads_as_protobuf_reads_it(pairs):
    theirs = read(KeyValueList.FromString(b"".join(field(1, pair) for pair in pairs)))
    assert repr(attributes(*pairs)) == repr(theirs)


def timed(ns):
    return b"\x09" + ns.to_bytes(8, "little")


def events_of(*spans):
    listed = (field(2, field(1, b"t" * 16), field(2, b"s" * 8), *(field(11, each) for each in own)) for own in spans)
    return [span.events for span in decode_protobuf("traces", field(1, field(2, *listed))).spans]


TIMES, NAMES = st.sampled_from([1, 2, 2**64 - 1]).map(timed), st.sampled_from([field(2, b"a"), field(2, b"b")])
PAIRS = pairs_of(VALUES).map(lambda pairs: b"".join(field(3, pair) for pair in pairs[:3]))
USUAL = st.tuples(TIMES, NAMES, PAIRS, st.sampled_from([b"", b"\x20\x00"])).map(b"".join)
ODD = st.lists(TIMES | NAMES | PAIRS | st.sampled_from([b"\x20\x03", UNKNOWN]), max_size=4).map(b"".join)


@settings(max_examples=60)
@given(st.lists(st.lists(USUAL, max_size=3) | st.lists(USUAL | ODD, max_size=3), max_size=3))
@example([[timed(1) + field(2, b"a") + field(2, b"b"), timed(1) + field(3, field(1, b"k"))]])
def test_events_read_as_protobuf_reads_them(spans):
    def theirs(wire):
        event = Span.Event.FromString(wire)
        pairs = read(KeyValueList(values=event.attributes))
        return Event(event.name, event.time_unix_nano, pairs, event.dropped_attributes_count)

    assert repr(list(map(list, events_of(*spans)))) == repr([list(map(theirs, own)) for own in spans])


@pytest.mark.parametrize("cut", [timed(1)[:-1], timed(1) + b"\x12\x04a", timed(1) + field(2, b"a") + field(3, b"\0")])
def test_a_broken_event_does_not_run_into_the_next(cut):
    with pytest.raises(SpanjudgeError, match="cut off"):
        events_of([cut, timed(2) + field(2, b"b")])


def test_a_value_that_is_cut_off_does_not_run_into_the_next():
    cut, next_one = field(1, b"a") + field(2, b"\x0a\x04ab"), field(1, b"b") + field(2, field(1))
    with pytest.raises(DecodeError):
        KeyValueList.FromString(field(1, cut))
    with pytest.raises(SpanjudgeError, match="cut off"):
        attributes(cut, next_one)


def nested(levels):
    pair = field(1, b"k") + field(2, field(1, b"end"))
    for _ in range(levels):
        pair = field(1, b"k") + field(2, field(6, field(1, pair)))
    return pair


def test_nesting_has_the_limit_that_it_has_in_json():
    assert repr(attributes(nested(64))) == "{'k': " * 65 + "'end'" + "}" * 65
    with pytest.raises(SpanjudgeError, match="nested more than 64 levels"):
        attributes(nested(65))
