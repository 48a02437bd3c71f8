"""The `[sanitize]` table."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from spanjudge_storage.settings import Settings

Action = Literal["redact", "mask", "pseudonymise"]
"""`redact` leaves no trace of a value. The others keep distinct values distinct, and `mask` also leaves a hint."""
Choice = Literal[Action, "keep"]


def _compiles(pattern: str) -> str:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"not an RE2 pattern: {error.args[0].decode(errors='replace')}") from None
    if compiled.fullmatch(""):
        raise ValueError("the pattern matches empty text")
    return pattern


class Pattern(Settings):
    """One `[[sanitize.patterns]]` table. If the pattern has groups, the first that takes part is what is replaced."""

    name: str = Field(pattern=r"^[A-Za-z0-9_]{1,40}$")
    pattern: Annotated[str, AfterValidator(_compiles)]
    action: Action = "pseudonymise"


class SanitizeSettings(Settings):
    """`keys`, `drop` and `truncate` name their targets by glob, in any letter case."""

    credentials: Choice = "mask"
    emails: Choice = "keep"
    cards: Choice = "keep"
    phones: Choice = "keep"
    patterns: tuple[Pattern, ...] = ()
    keys: dict[str, Action] = {}
    drop: tuple[str, ...] = ()
    rename: dict[str, str] = {}
    truncate: dict[str, PositiveInt] = {}
    secret_env: str | None = None
    """The variable that holds the key for pseudonyms, in place of the store's own, so that several stores agree."""

    def action_for(self, key: str) -> Action | None:
        """What `keys` says of a value under this name."""
        return next((action for glob, action in self.keys.items() if fnmatchcase(key.lower(), glob.lower())), None)

    def leads_to_key(self, name: str) -> bool:
        """Whether a name in `keys` goes on from this one, as `user.id` does from `user`."""
        return any(glob.lower().startswith(f"{name.lower()}.") for glob in self.keys)

    @model_validator(mode="after")
    def _renames_end(self) -> Self:
        if chained := sorted(self.rename.keys() & self.rename.values()):
            raise ValueError(f"rename has {chained[0]!r} as both an old and a new name")
        return self
