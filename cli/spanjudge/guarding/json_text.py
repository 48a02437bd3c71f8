"""An agent's arguments and results, which may be any Python values, as JSON."""

import json
import reprlib
from collections.abc import Mapping
from typing import Any

_KEYS = (str, int, float, type(None))


def as_json(value: Any) -> str:
    """What JSON cannot hold is given as text. A tool has often run by now, so its result must not raise."""
    try:
        return json.dumps(_with_text_keys(value), default=str, ensure_ascii=False)
    except ValueError, RecursionError:
        return json.dumps(reprlib.repr(value))


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key if isinstance(key, _KEYS) else str(key): _with_text_keys(each) for key, each in value.items()}
    return list(map(_with_text_keys, value)) if isinstance(value, list | tuple) else value
