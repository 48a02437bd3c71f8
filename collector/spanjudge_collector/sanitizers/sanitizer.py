"""Applying the `[sanitize]` table to every place in telemetry that can hold text."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from spanjudge_collector.sanitizers.markers import truncated
from spanjudge_collector.sanitizers.scrubber import Scrubber, decoded, encoded, opens_schema
from spanjudge_collector.sanitizers.settings import SanitizeSettings
from spanjudge_storage.errors import SpanjudgeError
from spanjudge_storage.telemetry import Attributes, LogRecord, Origin, Span, Telemetry


class Sanitizer:
    """Sanitizing twice changes nothing. Safe to share between threads, and to send to another process.

    `secret` keys the digests of values that could be guessed, unless the settings name a variable that holds a key.
    """

    def __init__(self, settings: SanitizeSettings, secret: bytes):
        if settings.secret_env:
            secret = os.environ.get(settings.secret_env, "").encode()
            if len(secret) < 16:
                raise SpanjudgeError(f"sanitize.secret_env: set {settings.secret_env} to at least 16 random characters")
        self.settings = settings
        self._secret = secret
        self._scrubber = Scrubber(settings, secret)
        self._scan_suffices = not (
            settings.patterns or settings.keys or settings.drop or settings.rename or settings.truncate
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.settings.model_dump_json(exclude={"secret_env"}), self._secret)

    def __call__(self, telemetry: Telemetry) -> Telemetry:
        """A sanitized copy. The records that were given are not changed."""
        walk = _Walk(self.settings, self._scrubber)
        return Telemetry(
            list(map(walk.span, telemetry.spans)),
            list(map(walk.log, telemetry.logs)),
            list(map(self.text, telemetry.rejected)),
        )

    def text(self, text: str) -> str:
        """If the text is JSON, so is the result."""
        return decoded(self._scrubber.scrub(encoded(text)))

    def value(self, value: Any, key: str = "") -> Any:
        """Any attribute or JSON value, as it would be kept under that name."""
        return _Walk(self.settings, self._scrubber).value(value, key)

    def finds_nothing_in(self, data: bytes | memoryview) -> bool:
        """True only if sanitizing would change none of the text in `data`: JSON, or plain strings end to end.

        A bytes value must be given as it is, since it cannot be seen through base64.
        """
        return self._scan_suffices and not self._scrubber.signs(data)


@lru_cache(maxsize=4)
def _restored(settings: str, secret: bytes) -> Sanitizer:
    """A worker is sent the same sanitizer with every task, and compiles its patterns once."""
    return Sanitizer(SanitizeSettings.model_validate_json(settings), secret)


class _Walk:
    """One pass over a request. It remembers what it has seen, since every model call repeats the one before."""

    def __init__(self, settings: SanitizeSettings, scrubber: Scrubber):
        self._settings = settings
        self._scrubber = scrubber
        self._reshapes = bool(settings.drop or settings.rename or settings.truncate)
        self._texts: dict[str, str] = {"": ""}
        self._plain_keys: set[str] = set()
        self._shapes: dict[str, tuple[str | None, int | None]] = {}
        self._origins: dict[int, Origin] = {}

    def span(self, span: Span) -> Span:
        text, attributes = self._text, self._attributes
        return replace(
            span,
            name=text(span.name),
            attributes=attributes(span.attributes),
            origin=self._origin(span.origin),
            status_message=text(span.status_message),
            trace_state=text(span.trace_state),
            events=span.events
            and [replace(each, name=text(each.name), attributes=attributes(each.attributes)) for each in span.events],
            links=span.links
            and [
                replace(each, trace_state=text(each.trace_state), attributes=attributes(each.attributes))
                for each in span.links
            ],
        )

    def log(self, record: LogRecord) -> LogRecord:
        return replace(
            record,
            event_name=self._text(record.event_name),
            severity_text=self._text(record.severity_text),
            body=self.value(record.body, ""),
            attributes=self._attributes(record.attributes),
            origin=self._origin(record.origin),
        )

    def value(self, value: Any, key: str) -> Any:
        """The items of a list stand under the list's key, and the members of an object mostly under their own."""
        if isinstance(value, dict):
            return self._within(value, key) if self._scrubber.is_telling(key) else self._members(value, key)
        if isinstance(value, list | tuple):
            return [self.value(item, key) for item in value]
        if isinstance(value, bytes):
            # No pattern can step over a byte that is not UTF-8, so each passes as a character of its own.
            return self.value(value.decode(errors="surrogateescape"), key).encode(errors="surrogateescape")
        if value is None or isinstance(value, bool):
            return value
        plain = encoded(str(value))
        clean = self._scrubber.scrub(plain, key)
        return value if clean == plain else decoded(clean)

    def _text(self, text: str) -> str:
        clean = self._texts.get(text)
        if clean is None:
            plain = encoded(text)
            scrubbed = self._scrubber.scrub(plain)
            clean = self._texts[text] = text if scrubbed is plain else decoded(scrubbed)
        return clean

    def _within(self, members: Attributes, parent: str) -> Attributes:
        names = {key: self._scrubber.name_within(parent, str(key)) for key in members}
        moved = {key: name for key, name in names.items() if name != key}
        rest = self._members(members | dict.fromkeys(moved))
        return rest | {self._text(str(key)): self.value(members[key], name) for key, name in moved.items()}

    def _members(self, members: Attributes, parent: str = "") -> Attributes:
        clean: Attributes = {}
        plain_keys = self._plain_keys
        for key, value in members.items():
            if isinstance(value, dict) and opens_schema(parent, next(iter(value), None)):
                clean[self._text(str(key))] = self._members(value)
            elif key not in plain_keys:
                name = self._text(key) if isinstance(key, str) else key
                if name == key and not self._scrubber.is_telling(str(key)):
                    plain_keys.add(key)
                clean[name] = self.value(value, str(key))
            elif type(value) is str:
                clean[key] = self._text(value)
            elif type(value) in (int, float) and abs(value) < 1e6 and not self._settings.patterns:
                clean[key] = value
            else:
                clean[key] = self.value(value, key)
        if "value" in members:
            for (previous_key, previous_value), (key, value) in pairwise(members.items()):
                if key == "value" and (name := self._scrubber.name_of_value(previous_key, previous_value)) != key:
                    clean[key] = self.value(value, name)
        return clean

    def _attributes(self, attributes: Attributes) -> Attributes:
        clean = self._members(attributes)
        if not self._reshapes:
            return clean
        reshaped = {}
        for key, value in clean.items():
            name, limit = self._shapes.get(key) or self._shapes.setdefault(key, self._shape(key))
            if name is None or (name != key and name in clean):
                continue
            if name != key:
                value = self.value(value, name)
            reshaped[name] = self._cut(value, limit) if limit else value
        return reshaped

    def _shape(self, key: str) -> tuple[str | None, int | None]:
        """An attribute's new name, or None if it is dropped, and the length at which it is cut."""
        name = self._settings.rename.get(key, key)

        def matching(globs: Iterable[str]) -> list[str]:
            return [glob for glob in globs if any(fnmatchcase(each.lower(), glob.lower()) for each in (key, name))]

        limits = [self._settings.truncate[glob] for glob in matching(self._settings.truncate)]
        return None if matching(self._settings.drop) else name, min(limits, default=None)

    def _cut(self, value: Any, limit: int) -> Any:
        if isinstance(value, dict):
            return {key: self._cut(member, limit) for key, member in value.items()}
        if isinstance(value, list):
            return [self._cut(item, limit) for item in value]
        if isinstance(value, bytes):
            return value[:limit]
        # JSON that has been cut is plain text, in which other things are found.
        return self._text(truncated(value, limit)) if isinstance(value, str) else value

    def _origin(self, origin: Origin) -> Origin:
        if id(origin) not in self._origins:
            self._origins[id(origin)] = Origin(
                self._attributes(origin.resource),
                self._text(origin.scope_name),
                self._text(origin.scope_version),
                self._attributes(origin.scope_attributes),
                self._text(origin.resource_schema_url),
                self._text(origin.scope_schema_url),
            )
        return self._origins[id(origin)]
