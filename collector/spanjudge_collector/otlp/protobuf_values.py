"""Attribute values in protobuf, decoded one whole level of nesting at a time.

Reading one field of one message from Python costs more than parsing it. But protobuf takes messages that are laid end
to end for one message, and gathers each repeated field. So the values are left unparsed at first. A level's distinct
ones are then joined and parsed once, with every field declared as repeated, which gives a list of each kind.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from spanjudge_collector.otlp.schemas import Declaration, Field, as_bytes, redeclared
from spanjudge_collector.otlp.values import MAX_DEPTH, TOO_DEEP, double
from spanjudge_storage.errors import TooLarge
from spanjudge_storage.telemetry import Attributes


def _gathering(message: Declaration) -> None:
    for field in message.field:
        if field.type_name.endswith((".KeyValue", ".AnyValue", ".Event")):
            as_bytes(field)
        if message.name in ("KeyValue", "AnyValue", "Event"):
            field.label = Field.LABEL_REPEATED
            field.ClearField("oneof_index")
    if message.name == "AnyValue":
        message.ClearField("oneof_decl")


MESSAGES = redeclared(_gathering)
"""OTLP's messages, in which each attribute, event and log body is bytes that are yet to be read."""

# The first byte of an encoded value tells its kind.
_STRING, _BOOL, _INT, _DOUBLE, _ARRAY, _KVLIST, _BYTES = b"\x0a\x10\x18\x21\x2a\x32\x3a"
_CONTENTS = itemgetter(1)


class Values:
    """One request's values. Lists and dictionaries are handed out empty, and are whole after `fill`."""

    def __init__(self) -> None:
        self._dicts: list[tuple[Attributes, list[bytes]]] = []
        self._lists: list[tuple[list[Any], list[bytes]]] = []

    def attributes(self, pairs: Any) -> Attributes:
        found: Attributes = {}
        # A slice is a list, which is quicker to walk than the repeated field itself.
        self._dicts.append((found, pairs[:]))
        return found

    def each_of(self, groups: Iterable[list[bytes]]) -> list[Attributes]:
        """As `attributes`, for many lists of pairs."""
        added: list[tuple[Attributes, list[bytes]]] = [({}, pairs) for pairs in groups]
        self._dicts += added
        return [found for found, _ in added]

    def value(self, wire: bytes) -> Any:
        return next(self._values([wire])) if wire else None

    def fill(self) -> None:
        """Raises DecodeError. Each model call repeats the tools and messages of the last, and they are decoded once."""
        for _ in range(MAX_DEPTH + 1):
            dicts, lists, self._dicts, self._lists = self._dicts, self._lists, [], []
            pairs = _distinct(map(_CONTENTS, dicts))
            keys, held = _keys_and_values(pairs)
            items = _distinct(map(_CONTENTS, lists))
            values = self._values(items + held)
            item_of = dict(zip(items, values, strict=False)).__getitem__
            pair_of = dict(zip(pairs, zip(keys, values, strict=True), strict=True)).__getitem__
            for found, wires in dicts:
                found.update(map(pair_of, wires))
            for listed, wires in lists:
                listed.extend(map(item_of, wires))
            if not (self._dicts or self._lists):
                return
        raise TooLarge(TOO_DEEP)

    def _list(self, items: Any) -> list[Any]:
        found: list[Any] = []
        self._lists.append((found, items[:]))
        return found

    def _values(self, wires: list[bytes]) -> Iterator[Any]:
        kinds = bytes([wire[0] if wire else 0 for wire in wires])
        gathered = MESSAGES["AnyValue"].FromString(b"".join(wires))
        found = {
            _STRING: gathered.string_value[:],
            _BOOL: gathered.bool_value[:],
            _INT: gathered.int_value[:],
            _DOUBLE: [double(each) for each in gathered.double_value[:]],
            _ARRAY: gathered.array_value[:],
            _KVLIST: gathered.kvlist_value[:],
            _BYTES: gathered.bytes_value[:],
        }
        if any(len(values) != kinds.count(kind) for kind, values in found.items()):
            return self._values([_one_field(wire) for wire in wires])
        found[_ARRAY] = [self._list(each.values) for each in found[_ARRAY]]
        found[_KVLIST] = [self.attributes(each.values) for each in found[_KVLIST]]
        sources = defaultdict(lambda: repeat(None), {kind: iter(values) for kind, values in found.items()})
        return map(next, map(sources.__getitem__, kinds))


def _distinct(groups: Iterable[list[bytes]]) -> list[bytes]:
    return list(dict.fromkeys(chain.from_iterable(groups)))


def _keys_and_values(pairs: list[bytes]) -> tuple[list[str], list[bytes]]:
    parse = MESSAGES["KeyValue"].FromString
    gathered = parse(b"".join(pairs))
    if len(gathered.key) == len(gathered.value) == len(pairs):
        return gathered.key[:], gathered.value[:]
    # An empty key or value may be left out, and then the two lists are out of step.
    singly = list(map(parse, pairs))
    return [each.key[-1] if each.key else "" for each in singly], [b"".join(each.value) for each in singly]


def _one_field(wire: bytes) -> bytes:
    """An encoding may hold unknown fields, or several kinds of which the last counts."""
    value = AnyValue.FromString(wire)
    value.DiscardUnknownFields()
    return value.SerializeToString()
