"""A convention as a table of attribute names."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from spanjudge_collector.dialects.reading import OTHER, Kind, Reading
from spanjudge_collector.dialects.values import count, finish_reason, text
from spanjudge_storage.telemetry import Attributes

_Column = tuple[str, Callable[[Any], Any] | None]
_Row = tuple[str, str, Callable[[Any], Any] | None]
_USAGE: dict[str, _Column] = {
    name: (name, count)
    for name in ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
}
_EVERY: dict[str, _Column] = {"agent": ("agent", text), "input": ("input", None), "output": ("output", None)}
_CONTAINER: dict[str, _Column] = {
    **_EVERY,
    **_USAGE,
    "model": ("default_model", text),
    "request": ("input", None),
    "answer": ("output", None),
    "instructions": ("instructions", None),
    "tools": ("tools", None),
}
_CALL: dict[str, _Column] = {
    **_EVERY,
    "tool": ("name", text),
    "call_id": ("call_id", text),
    "arguments": ("input", None),
    "result": ("output", None),
}
_FIELDS: dict[Kind, dict[str, _Column]] = {
    "agent": _CONTAINER,
    "workflow": _CONTAINER,
    "plan": _CONTAINER,
    "tool": _CALL,
    "handoff": _CALL,
    "retrieval": {**_EVERY, "source": ("name", text), "query": ("input", None), "documents": ("output", None)},
    "model": {
        **_EVERY,
        **_USAGE,
        "model": ("name", text),
        "provider": ("provider", text),
        "prompt": ("input", None),
        "reply": ("output", None),
        "instructions": ("instructions", None),
        "tools": ("tools", None),
        "finish_reason": ("finish_reason", finish_reason),
        "response_id": ("response_id", text),
        "continues": ("continues", text),
    },
}
"""For each kind of span, the entries of a table that apply and the field of `Reading` that each fills."""


class Names:
    """Each keyword is an entry of `_FIELDS`, with the attributes that may hold it, the best first.

    `input` and `output` serve every kind of span, where the entry for that kind finds nothing. What the table does not
    find is looked up in `over`.
    """

    def __init__(self, dialect: str, over: Names | None = None, **entries: str | Sequence[str]) -> None:
        self.dialect = dialect
        # A later row overwrites an earlier one, so the best comes last.
        self._rows: dict[Kind, list[_Row]] = {
            kind: [
                *(over._rows[kind] if over else ()),
                *(
                    (name, field, convert)
                    for entry, (field, convert) in fields.items()
                    for name in _worst_first(entries.get(entry, ()))
                ),
            ]
            for kind, fields in _FIELDS.items()
        }
        self._names = frozenset(name for rows in self._rows.values() for name, _, _ in rows)
        self._rows_for = lru_cache(maxsize=256)(self._rows_among)

    def read(self, kind: Kind, attributes: Attributes) -> Reading:
        if kind == "other":
            return OTHER
        reading = Reading(kind, self.dialect)
        for name, field, convert in self._rows_for(kind, self._names.intersection(attributes)):
            value = attributes[name]
            if convert is not None and not (convert is not count and type(value) is str and value):
                value = convert(value)
            if value is not None:
                setattr(reading, field, value)
        return reading

    def _rows_among(self, kind: Kind, names: frozenset[str]) -> list[_Row]:
        """An emitter uses few of the names, and the same ones each time."""
        return [row for row in self._rows.get(kind, ()) if row[0] in names]


def _worst_first(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names[::-1]
