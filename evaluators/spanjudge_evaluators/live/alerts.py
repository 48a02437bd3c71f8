"""Raising alerts. They are rows, committed with what caused them, which `webhook.py` then delivers."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from spanjudge_evaluators.live.arrivals import Arrivals, subject_of
from spanjudge_evaluators.live.settings import AlertSettings
from spanjudge_storage.columns import Micros, to_arrow
from spanjudge_storage.tables import Change, Tables

Kind = Literal["failure", "rate", "silent", "resolved"]

_FROM_SCORE = ("service", "evaluator", "reason", "interaction_id", "session_id", "span_id", "score")
_NEWS = timedelta(days=7)
"""Traffic that arrived longer ago raises nothing when `rebuild` has it scored again."""


class Alert(Struct):
    alert_id: str
    rule: str
    kind: Kind
    service: str | None
    evaluator: str | None
    reason: str | None
    interaction_id: str | None = None
    session_id: str | None = None
    span_id: str | None = None
    score: float | None = None
    created_at: Micros = field(default_factory=lambda: time.time_ns() // 1000)


def id_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def raised(alerts: Sequence[Alert]) -> Change:
    return Change("alerts", to_arrow(Alert, alerts))


def of_failures(
    tables: Tables, rules: Mapping[str, AlertSettings], scores: pa.Table, arrivals: Arrivals
) -> list[Alert]:
    """An alert for each live failure that a rule watches. One that is scored again after a late span has no second."""
    on_each = {name: rule for name, rule in rules.items() if rule.evaluator and not rule.rate}
    if not on_each:
        return []
    watched = pc.field("evaluator").isin([rule.evaluator for rule in on_each.values()])
    if not (failures := scores.filter(watched & (pc.field("outcome") == "fail"))):
        return []
    since, alerts = datetime.now(UTC) - _NEWS, {}
    for row in failures.filter(pc.greater(arrivals.of(failures)["received_at"], since)).to_pylist():
        for name, rule in on_each.items():
            if rule.evaluator == row["evaluator"] and rule.watches(row["service"]):
                key = id_of(name, subject_of(row), row["step"] and (row["span_id"] or row["step"]))
                alerts[key] = Alert(key, name, "failure", **{column: row[column] for column in _FROM_SCORE})
    if alerts:
        known = "SELECT alert_id FROM internal.alerts WHERE created_at > $since::TIMESTAMPTZ"
        known += " AND alert_id IN (SELECT unnest(string_split($ids, ',')))"
        for key in tables.query(known, {"since": since.isoformat(), "ids": ",".join(alerts)})[0].to_pylist():
            alerts.pop(key, None)
    return list(alerts.values())
