"""Which interactions came through the receiver. Imported files are history: they raise no alert and cost nothing."""

from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spanjudge_storage.tables import Tables

Row = dict[str, Any]
"""A row of `internal.scores`."""

SUBJECT = "coalesce(interaction_id, concat(service, '/', session_id))"
"""`subject_of`, in SQL."""

_ASKED = "batch BETWEEN $first AND $last AND batch IN (SELECT unnest(string_split($batches, ',')::BIGINT[]))"
_TURNS = f"""
    WITH rebuilt AS MATERIALIZED (
        SELECT trace_id, coalesce(group_id, trace_id) AS group_id, last_batch FROM internal.traces WHERE {_ASKED}
    ), received AS (
        SELECT group_id, max(received_at) AS received_at
        FROM internal.receipts JOIN rebuilt ON batch = last_batch GROUP BY group_id
    )
    SELECT service, session_id, interaction_id, trace_id, span_id, ended_at, received_at
    FROM internal.interactions JOIN rebuilt USING (trace_id) JOIN received USING (group_id)
    WHERE {_ASKED} ORDER BY started_at DESC
"""


def subject_of(row: Row) -> str:
    return str(row["interaction_id"] or f"{row['service'] or ''}/{row['session_id']}")


def subjects_of(rows: pa.Table) -> pa.ChunkedArray:
    return pc.coalesce(rows["interaction_id"], _sessions_of(rows))


def _sessions_of(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["service"].fill_null(""), rows["session_id"], "/")


class Arrivals:
    """When the subjects of some scores arrived. A session arrived with its latest turn. Read on first use."""

    def __init__(self, tables: Tables, scores: pa.Table) -> None:
        self._tables, self._scores = tables, scores

    def of(self, rows: pa.Table) -> pa.Table:
        """For each row, the `interaction_id`, `trace_id`, `span_id`, `ended_at` and `received_at` of its turn.

        All are null for a row that is not about live traffic.
        """
        turns = self._turns
        places = (pc.index_in(subjects_of(rows), names) for names in (turns["interaction_id"], _sessions_of(turns)))
        return turns.take(pc.coalesce(*places))

    def among(self, rows: pa.Table) -> tuple[pa.Table, pa.Table]:
        """The rows that are about live traffic, and their turns."""
        turns = self.of(rows)
        live = pc.is_valid(turns["received_at"])
        return rows.filter(live), turns.filter(live)

    @cached_property
    def _turns(self) -> pa.Table:
        batches = self._scores["batch"].unique().to_pylist()
        bounds = {"first": min(batches), "last": max(batches), "batches": ",".join(map(str, batches))}
        return self._tables.query(_TURNS, bounds)
