"""Evaluate AI agents from their OpenTelemetry traces."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spanjudge.connection import Connection, connect
    from spanjudge.guarding.client import Guard
    from spanjudge.guarding.decision import Blocked
    from spanjudge.results import Results, score
    from spanjudge_evaluators.case import Case
    from spanjudge_evaluators.checks.custom import check
    from spanjudge_evaluators.evaluator import Evaluator
    from spanjudge_evaluators.judgment import Judgment
    from spanjudge_evaluators.registry import register
    from spanjudge_storage.errors import SpanjudgeError

__all__ = [
    "Blocked",
    "Case",
    "Connection",
    "Evaluator",
    "Guard",
    "Judgment",
    "Results",
    "SpanjudgeError",
    "check",
    "connect",
    "register",
    "score",
]

# Loaded on first use, so that `spanjudge --help` and the pytest plugin start at once.
_HOMES = {
    "Blocked": "spanjudge.guarding.decision",
    "Case": "spanjudge_evaluators.case",
    "Connection": "spanjudge.connection",
    "Evaluator": "spanjudge_evaluators.evaluator",
    "Guard": "spanjudge.guarding.client",
    "Judgment": "spanjudge_evaluators.judgment",
    "Results": "spanjudge.results",
    "SpanjudgeError": "spanjudge_storage.errors",
    "check": "spanjudge_evaluators.checks.custom",
    "connect": "spanjudge.connection",
    "register": "spanjudge_evaluators.registry",
    "score": "spanjudge.results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spanjudge' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
