"""Scores as `gen_ai.evaluation.result` events, by way of an outbox that is committed with them."""

from datetime import UTC, datetime
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from spanjudge_evaluators.live.arrivals import Arrivals
from spanjudge_storage.columns import values
from spanjudge_storage.tables import Change
from spanjudge_storage.telemetry import LogRecord, Origin

_KEPT = ("interaction_id", "session_id", "service", "evaluator", "version", "outcome", "score", "reason", "details")
_ORIGIN = Origin({"service.name": "spanjudge"}, "spanjudge")


def queued(scores: pa.Table, arrivals: Arrivals) -> Change:
    """The outbox's rows for these final scores. A session's result is placed on its latest turn."""
    rows, turns = arrivals.among(scores)
    placed = {
        "created_at": pa.repeat(datetime.now(UTC), len(rows)),
        "trace_id": turns["trace_id"],
        "span_id": pc.coalesce(rows["span_id"], turns["span_id"]),
        "ended_at": turns["ended_at"],
    }
    return Change("unsent_results", pa.table({name: rows[name] for name in _KEPT} | placed))


def events(queued: pa.Table, *, explained: bool) -> list[LogRecord]:
    """The same result always gives the same record, so one that is routed back to us is kept once and stirs nothing."""
    rows, ends = queued.drop_columns(["created_at", "ended_at"]).to_pylist(), values(queued["ended_at"])
    return [_event(row, (end or 0) * 1000, explained) for row, end in zip(rows, ends, strict=True)]


def _event(row: dict[str, Any], at: int, explained: bool) -> LogRecord:
    failure = orjson.loads(row["details"] or "{}").get("code", "_OTHER") if row["outcome"] == "error" else None
    attributes = {
        "gen_ai.evaluation.name": row["evaluator"],
        "gen_ai.evaluation.score.value": row["score"],
        "gen_ai.evaluation.score.label": None if failure else row["outcome"],
        "gen_ai.evaluation.explanation": (row["reason"] or None) if explained else None,
        "gen_ai.conversation.id": row["session_id"],
        "error.type": failure,
        "spanjudge.evaluator.version": row["version"],
        "spanjudge.interaction.id": row["interaction_id"],
        "spanjudge.service.name": row["service"],
    }
    given = {name: value for name, value in attributes.items() if value is not None}
    return LogRecord(row["trace_id"], row["span_id"], "gen_ai.evaluation.result", at, at, None, given, _ORIGIN)
