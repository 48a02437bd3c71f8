"""What waits for the judge. The backlog is the rows of `scores` that are marked pending, so it outlasts a restart."""

import hashlib
import logging
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from spanjudge_evaluators.live.arrivals import SUBJECT, Arrivals, Row, subjects_of
from spanjudge_evaluators.live.settings import LiveSettings
from spanjudge_storage.errors import SpanjudgeError, Unavailable
from spanjudge_storage.scope import Scope
from spanjudge_storage.tables import Tables

_UNJUDGED = '[{,]"(pending|skipped)":(true|")'
_PENDING_MARK = '"pending":true'
_PENDING = f"contains(details, '{_PENDING_MARK}')"
_NO_BATCH = 2**62
_CAUSES = {
    "imported": "it was imported, and only live traffic is judged unasked",
    "filter": "it does not meet `where` in [live]",
    "sample": "it is outside the sample",
    "backlog": "it waited longer than `backlog` in [live], for the judge or for the budget",
}

log = logging.getLogger(__name__)


def is_pending(scores: pa.Table) -> pa.ChunkedArray:
    """Which rows await the judge. They abstain, unless SQL has already failed them."""
    return pc.match_substring(scores["details"], _PENDING_MARK).fill_null(False)


def is_skipped(scores: pa.Table) -> pa.ChunkedArray:
    """Which rows abstain because the judge was not asked."""
    marked = pc.match_substring_regex(scores["details"], f'"skipped":"({"|".join(_CAUSES)})"').fill_null(False)
    return pc.and_(marked, pc.equal(scores["outcome"], "abstain"))


def is_sampled(subject: str, share: float) -> bool:
    """The same answer on every machine, and a greater share includes all of a smaller one."""
    return int.from_bytes(hashlib.sha256(subject.encode()).digest()[:8]) < share * 2**64


def triaged(scores: pa.Table, scope: Scope, arrivals: Arrivals, settings: LiveSettings) -> pa.Table:
    """The scores, with those that the judge will not be asked about marked as skipped.

    No row takes the place of a verdict that `score` has written for an interaction of the scope.
    """
    pending = is_pending(scores)
    if not (waiting := scores.filter(pending)):
        return scores
    judged = scope.tables.query(
        "SELECT interaction_id, session_id, service, evaluator, version, batch FROM internal.scores"
        f" WHERE batch BETWEEN $first AND $last AND NOT regexp_matches(coalesce(details, ''), '{_UNJUDGED}')",
        {"first": scope.first, "last": scope.last},
    )
    if judged:
        known = set(_results_of(judged))
        waiting = waiting.filter([each not in known for each in _results_of(waiting)])
    turns: list[str | None] = arrivals.of(waiting)["interaction_id"].to_pylist()
    admitted = _meeting(settings.where, scope.tables, waiting, turns) if settings.where and any(turns) else None

    def cause(turn: str | None, subject: str) -> str | None:
        if turn is None:
            return "imported"
        if admitted is not None and turn not in admitted:
            return "filter"
        return None if is_sampled(subject, settings.sample) else "sample"

    subjects = pc.coalesce(waiting["interaction_id"], waiting["session_id"]).to_pylist()
    return pa.concat_tables(
        [scores.filter(pc.invert(pending)), _skipped(waiting, list(map(cause, turns, subjects, strict=True)))]
    )


def _results_of(rows: pa.Table) -> Iterator[tuple[object, ...]]:
    columns = (subjects_of(rows), rows["evaluator"], rows["version"], rows["batch"])
    return zip(*(column.to_pylist() for column in columns), strict=True)


def _meeting(condition: str, tables: Tables, rows: pa.Table, turns: list[str | None]) -> set[str]:
    batches = rows["batch"].unique().to_pylist()
    try:
        found = Scope(tables, min(batches), max(batches), ",".join(filter(None, set(turns)))).where(condition)
    except Unavailable:
        raise
    except SpanjudgeError as error:
        # One odd value, such as text where a cast expects a number, must not stop all scoring.
        log.error("live.where failed, so %d results are not judged: %r", len(rows), str(error))
        return set()
    return set(found.ids.split(",")) if found and found.ids else set()


def _skipped(rows: pa.Table, causes: Sequence[str | None]) -> pa.Table:
    """Pending rows, with each that has a cause marked as skipped for it."""

    @cache
    def details(text: str, cause: str | None) -> str:
        kept = {name: value for name, value in orjson.loads(text).items() if name != "pending"}
        return orjson.dumps(kept | {"skipped": cause}).decode() if cause else text

    def reason(text: str, outcome: str, cause: str | None) -> str:
        return f"not judged: {_CAUSES[cause]}" if cause and outcome == "abstain" else text

    changed = {
        "details": list(map(details, rows["details"].to_pylist(), causes, strict=True)),
        "reason": list(map(reason, rows["reason"].to_pylist(), rows["outcome"].to_pylist(), causes, strict=True)),
    }
    return pa.table({name: changed.get(name, rows[name]) for name in rows.column_names}, rows.schema)


class Backlog:
    """Reads from the oldest batch that may hold a pending row, so that its cost does not follow the store's size."""

    def __init__(self, tables: Tables, settings: LiveSettings) -> None:
        self._tables, self._settings = tables, settings
        self._first = 0
        self._added: deque[int] = deque()

    def note(self, batch: int) -> None:
        """Pending rows of this batch and later ones have been committed. May be called from any thread."""
        self._added.append(batch)

    def size(self) -> int:
        while self._added:
            self._first = min(self._first, self._added.popleft())
        if self._first == _NO_BATCH:
            return 0
        pending = (
            f"SELECT count(*) AS size, min(batch) AS first FROM internal.scores WHERE batch >= $first AND {_PENDING}"
        )
        [found] = self._tables.query(pending, {"first": self._first}).to_pylist()
        self._first = found["first"] or _NO_BATCH
        return int(found["size"])

    def newest(self, evaluators: Collection[str], apart_from: Collection[str], count: int) -> list[Row]:
        """Subjects that are ready, each with its pending `evaluators`. The newest first, so that alerts stay timely."""
        subjects: list[Row] = self._tables.query(
            "SELECT batch, interaction_id, session_id, service,"
            " list(DISTINCT evaluator ORDER BY evaluator) AS evaluators,"
            f" batch || ' ' || {SUBJECT} AS name"
            f" FROM internal.scores WHERE batch >= $first AND {_PENDING} AND evaluator IN (SELECT unnest($evaluators))"
            " AND (interaction_id IS NOT NULL OR batch < $quiet) GROUP BY batch, interaction_id, session_id, service"
            f" HAVING NOT list_contains($apart::VARCHAR[], name) ORDER BY batch DESC LIMIT {count}",
            {
                "first": self._first,
                "evaluators": list(evaluators),
                "apart": list(apart_from),
                "quiet": self._first_batch_within(self._settings.session_quiet),
            },
        ).to_pylist()
        return subjects

    def expired(self, count: int) -> pa.Table:
        """Rows that have waited too long, marked as skipped."""
        rows = self._tables.query(
            f"FROM internal.scores WHERE batch >= $first AND batch < $recent AND {_PENDING} LIMIT {count}",
            {"first": self._first, "recent": self._first_batch_within(self._settings.backlog)},
        )
        return _skipped(rows, ["backlog"] * len(rows))

    def _first_batch_within(self, seconds: float) -> int:
        """Every rebuild with a lower number has only traffic that arrived longer ago than this."""
        first = self._tables.query(
            "SELECT min(batch) FROM internal.receipts WHERE received_at > $since::TIMESTAMPTZ",
            {"since": (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat()},
        )[0][0].as_py()
        return int(first or _NO_BATCH)
