"""The events of all of a request's spans, decoded together in the manner of `protobuf_values`.

Where messages are events, each model call repeats those of the last under new times. So the time is taken off the
front of each, and what is left is decoded once.
"""

import struct
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any

from spanjudge_collector.otlp.protobuf_values import MESSAGES, Values
from spanjudge_storage.telemetry import Event

_TIME_TAG, _NAME_TAG = b"\x09", b"\x12"
_TIME, _REST = itemgetter(slice(9)), itemgetter(slice(9, None))
_END = b"\0"
_END_FIELD = b"\x1a\x01" + _END
"""An attribute that no valid event has. It marks where one event's attributes end."""


class Events:
    """One request's events. Lists are handed out empty, and are whole after `fill`."""

    def __init__(self) -> None:
        self._lists: list[list[Event]] = []
        self._wires: list[list[bytes]] = []

    def listed(self, wires: Any) -> list[Event]:
        found: list[Event] = []
        self._lists.append(found)
        self._wires.append(wires[:])
        return found

    def fill(self, values: Values) -> None:
        """Raises DecodeError. The attributes are whole once `values` has been filled."""
        if wires := list(chain.from_iterable(self._wires)):
            events = _together(wires, values) or (_alone(wire, values) for wire in wires)
            for found, own in zip(self._lists, self._wires, strict=True):
                found += islice(events, len(own))


def _together(wires: Sequence[bytes], values: Values) -> Iterator[Event] | None:
    """None unless each event is a time, a name and attributes, since a field that some lack cannot be gathered."""
    times = b"".join(map(_TIME, wires))
    if len(times) != 9 * len(wires) or times[::9] != _TIME_TAG * len(wires):
        return None
    rests = list(map(_REST, wires))
    distinct = list(dict.fromkeys(rests))
    if not all(map(bytes.startswith, distinct, repeat(_NAME_TAG))):
        return None
    gathered = MESSAGES["Event"].FromString(_END_FIELD.join([*distinct, b""]))
    names, pairs = gathered.name[:], gathered.attributes[:]
    # JavaScript's exporter writes a count of 0 too.
    if gathered.time_unix_nano or any(gathered.dropped_attributes_count):
        return None
    if not len(names) == pairs.count(_END) == len(distinct):
        return None
    groups = map(iter, repeat(iter(pairs).__next__, len(distinct)), repeat(_END))
    name_of = dict(zip(distinct, names, strict=True)).__getitem__
    attributes_of = dict(zip(distinct, values.each_of(map(list, groups)), strict=True)).__getitem__
    times_ns = struct.unpack(f"<{'xQ' * len(wires)}", times)
    return map(Event, map(name_of, rests), times_ns, map(attributes_of, rests), strict=True)


def _alone(wire: bytes, values: Values) -> Event:
    event = MESSAGES["Event"].FromString(wire)
    name, time_ns, dropped = ["", *event.name], [0, *event.time_unix_nano], [0, *event.dropped_attributes_count]
    return Event(name[-1], time_ns[-1], values.attributes(event.attributes), dropped[-1])
