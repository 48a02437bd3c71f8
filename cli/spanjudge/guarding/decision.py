"""What the guard's client gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spanjudge_storage.errors import SpanjudgeError


@dataclass(frozen=True)
class Decision:
    """True when the action may go ahead. `status` is that of a held action, or `unanswered` or `refused`."""

    allowed: bool
    action: str
    reason: str
    id: str | None = None
    status: str | None = None
    findings: Sequence[Mapping[str, Any]] = ()
    expires_in: float | None = None
    _call: dict[str, Any] | None = field(default=None, repr=False, compare=False)

    def __bool__(self) -> bool:
        return self.allowed


class Blocked(SpanjudgeError):
    """Raised in place of running a guarded tool."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.reason)
        self.decision = decision
