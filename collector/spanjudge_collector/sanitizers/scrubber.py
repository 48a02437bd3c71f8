"""Replacing what is sensitive in one text, which may be JSON with more JSON in its strings."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import re2

from spanjudge_collector.sanitizers import detectors
from spanjudge_collector.sanitizers.detectors import Detector
from spanjudge_collector.sanitizers.markers import MARKER, marker
from spanjudge_collector.sanitizers.settings import Action, SanitizeSettings

_SCHEMA_WORDS = frozenset(
    {"type", "title", "description", "default", "enum", "const", "format", "pattern", "examples", "$ref", "items"}
    | {"anyOf", "oneOf", "allOf", "properties", "additionalProperties", "maxLength", "minLength", "maximum", "minimum"}
)
_FIRST_KEY = re.compile(rb'\s*"([^"]*)"')
_MAX_LAYERS = 12
_MAX_PASSES = 8
_LONGEST_RETRY = 24
_JSON_START = re.compile(rb'\s*[\[{"]')
_JSON_TOKEN = re.compile(rb'("[^"\\]*+(?:\\.[^"\\]*+)*+")(\s*:)?|-?\d[\d.eE+-]*|[\[\]{}]')


class Scrubber:
    """Works on UTF-8, as RE2 does."""

    def __init__(self, settings: SanitizeSettings, secret: bytes):
        self._settings = settings
        self._marker = partial(marker, secret=secret)
        chosen: list[tuple[Detector, Action]] = [
            (detector, action)
            for family, action in (
                (detectors.CREDENTIALS, settings.credentials),
                (detectors.EMAILS, settings.emails),
                (detectors.CARDS, settings.cards),
                (detectors.PHONES, settings.phones),
            )
            if action != "keep"
            for detector in family
        ]
        chosen += [(detectors.of_pattern(each), each.action) for each in settings.patterns]
        chosen += [(detectors.of_key(glob), action) for glob, action in settings.keys.items()]
        options = re2.Options()
        options.max_mem = 64 << 20
        self._rules = [(re2.compile(each.pattern.encode(), options), each, action) for each, action in chosen]
        signs = re2.Set.SearchSet(options)
        for sign in (*(each.sign for each, _ in chosen), detectors.NAMED_VALUE, detectors.ESCAPED_ASCII):
            signs.Add(sign.encode())
        signs.Compile()
        self.signs: Callable[[bytes | memoryview], list[int] | None] = signs.Match
        """The numbers of the rules that may find something in a text."""
        self.is_telling = lru_cache(maxsize=4096)(self._is_telling)

    def scrub(self, text: bytes, key: str = "", layer: int = 0) -> bytes:
        """`key` is the name that the text stands under, if any."""
        is_telling = key and self.is_telling(key)
        if is_telling and (replaced := self._by_key(key, text)):
            return replaced
        if not (signs := self.signs(text) or []) and not is_telling:
            return text
        if layer < _MAX_LAYERS and _is_json(text):
            return self._json(text, key, layer + 1)
        # A marker gives its neighbours new boundaries, at which a further match may appear.
        for _ in range(_MAX_PASSES):
            before = text
            for number in sorted(signs):
                if number < len(self._rules):
                    text = b"".join(self._replaced(text, number))
            if text == before or not (signs := self.signs(text) or []):
                break
        return text

    def name_of_value(self, previous_key: object, previous_value: object) -> str:
        """The name that a member called `value` stands under, as in `{"name": "DB_PASSWORD", "value": "x"}`."""
        if previous_key in ("name", "key") and isinstance(previous_value, str) and not self.is_telling("value"):
            return previous_value if self.is_telling(previous_value) else "value"
        return "value"

    def name_within(self, parent: str, key: str) -> str:
        """The name that a member stands under, when its object stands under the telling name `parent`."""
        path = f"{parent}.{key}"
        if self._settings.action_for(parent) or (key == "value" and detectors.may_name_credential(encoded(parent))):
            return parent
        if self._settings.action_for(path) or (self._settings.leads_to_key(path) and not self.is_telling(key)):
            return path
        return key

    def _is_telling(self, key: str) -> bool:
        """Whether the name alone may make a value, or a part of it, sensitive."""
        named = self._settings.action_for(key) or self._settings.leads_to_key(key)
        return bool(named) or detectors.may_name_credential(encoded(key))

    def _by_key(self, key: str, value: bytes) -> bytes | None:
        if not value or MARKER.fullmatch(value):
            return value
        if action := self._settings.action_for(key):
            return self._marker(value, "value", action)
        if self._settings.credentials == "keep" or not detectors.is_credential(encoded(key), value):
            return None
        scheme = found[0] if (found := detectors.SCHEME.match(value)) else b""
        rest = value[len(scheme) :]
        if MARKER.fullmatch(rest):
            return value
        guessable = scheme.lower().startswith(b"basic")
        return scheme + self._marker(rest, "credential", self._settings.credentials, guessable=guessable)

    def _json(self, text: bytes, key: str, layer: int) -> bytes:
        """Rewrite only the strings and numbers that change, so that the rest stays byte for byte."""
        keys, parents, previous = [key], [""], b""

        def rewritten(token: re.Match[bytes]) -> bytes:
            nonlocal previous
            literal, colon, before, previous = token[1] or token[0], token[2] or b"", previous, b""
            if literal in (b"[", b"{"):
                first = _FIRST_KEY.match(text, token.end()) if literal == b"{" else None
                parents.append("" if first and opens_schema(parents[-1], decoded(first[1])) else keys[-1])
                keys.append(keys[-1])
            elif literal in (b"]", b"}"):
                keys.pop()
                parents.pop()
            else:
                value = encoded(json.loads(literal)) if b"\\" in literal else literal.strip(b'"')
                if not colon:
                    previous = value
                else:
                    name = self.name_of_value(keys[-1], decoded(before)) if value == b"value" else decoded(value)
                    keys[-1] = self.name_within(parents[-1], name) if self.is_telling(parents[-1]) else name
                clean = self.scrub(value, "" if colon else keys[-1], layer)
                if clean != value:
                    return json.dumps(decoded(clean), ensure_ascii=False).encode(errors="backslashreplace") + colon
            return token[0]

        return _JSON_TOKEN.sub(rewritten, text)

    def _replaced(self, text: bytes, number: int) -> Iterator[bytes]:
        pattern, detector, action = self._rules[number]
        edges = [edge for found in MARKER.finditer(text) for edge in found.span()]
        done = position = 0
        while position < len(text) and (found := pattern.search(text, position)):
            groups = (found.span(group) for group in range(1, pattern.groups + 1))
            start, end = next((span for span in groups if span[0] >= 0), found.span())
            if start < end and not _cuts_marker(edges, start, end) and detector.check(text, start, end):
                yield text[done:start]
                yield self._marker(text[start:end], detector.kind, action, guessable=detector.guessable)
                done = position = end
            else:
                # In `2027 4242 4242 4242 4242` the card begins inside a false match. Long ones are not read twice.
                position = max(found.start() + 1, done, found.end() - _LONGEST_RETRY)
        yield text[done:]


def opens_schema(outer: str, first_key: object) -> bool:
    """Whether an object describes a value and holds none, by its first key and by its holder's name."""
    return outer == "properties" and first_key in _SCHEMA_WORDS


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def decoded(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def _cuts_marker(edges: list[int], start: int, end: int) -> bool:
    """Whether a match begins or ends in a marker. `edges` are the markers' starts and ends, in order."""
    return bool(bisect_right(edges, start) % 2 or bisect_right(edges, end - 1) % 2)


def _is_json(text: bytes) -> bool:
    if not _JSON_START.match(text):
        return False
    try:
        json.loads(decoded(text), parse_int=len)
    except ValueError, RecursionError:
        return False
    return True
