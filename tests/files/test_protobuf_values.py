"""Values that are decoded a level at a time, against what protobuf's own classes read from the same bytes."""

import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValueList

from spanjudge_collector.otlp import decode_protobuf
from spanjudge_storage.errors import SpanjudgeError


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
