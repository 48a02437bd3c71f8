"""Objects that an emitter wrote as Python prints them, such as `Call(name='lookup', id='7')`."""

import ast
import re
import warnings
from typing import Any

from spanjudge_collector.dialects.values import as_json, mapping

_LONGEST = 100_000
_RESPONSE_ITEM = re.compile(r"Response[A-Z]\w+\(\w+=")
_SUMMARY = re.compile(r"=<\w+: \d+ \w+>(?=[,)])")


def python_object(printed: str) -> dict[str, Any] | None:
    """The object's named fields as JSON values, or None when the text is cut or is no object. Nothing is run."""
    if len(printed) > _LONGEST:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            found = _value(ast.parse(_SUMMARY.sub("=None", printed), mode="eval").body)
        return mapping(as_json(found)) or None
    except ValueError, TypeError, SyntaxError, MemoryError, RecursionError, OverflowError:
        return None


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Call):
        return {each.arg: _value(each.value) for each in node.keywords}
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(each) for each in node.elts]
    return ast.literal_eval(node)


def response_item(part: Any) -> Any:
    """A GenAI part, or the item of OpenAI's Responses API that was printed as its text."""
    said = mapping(part).get("content")
    if type(said) is not str or not _RESPONSE_ITEM.match(said):
        return part
    return python_object(said) or {"type": "unread call"}
