"""Finding, adding and reading back the telemetry in the store, at a cost that does not follow the store's size."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from spanjudge_storage.store import Store, apply, registered
from spanjudge_storage.telemetry_rows import LOGS, SPANS, Packed
from spanjudge_storage.trajectory_rows import appended

_BRIEF_BATCHES = 4
_WANTED = "batch BETWEEN $first AND $last AND trace_id IN (SELECT unnest(string_split($ids, ',')))"


class Extent(NamedTuple):
    """A trace, and the first and last commit that hold any of it."""

    trace_id: str
    first_batch: int
    last_batch: int


def trace_key(trace_id: str) -> int:
    """A number that stands for the id in searches, since numbers are much quicker to scan than text."""
    return int(trace_id, 16) % (2**61 - 1)


def last_batch(store: Store) -> int:
    tables = ("spans", "logs", "traces", "interactions")
    highest = ", ".join(f"(SELECT max(batch) FROM internal.{name})" for name in tables)
    with store.cursor() as cursor:
        # The marks count too: numbers must not be used again after the rows that bore them are pruned.
        marks = "(SELECT max(value) FROM internal.marks WHERE name IN ('settled', 'rebuilt'))"
        [(found,)] = cursor.execute(f"SELECT greatest(0, {highest}, {marks})").fetchall()
    return int(found)


def append(writer: DuckDBPyConnection, packed: Packed, batch: int) -> None:
    for change in appended({"spans": packed.spans, "logs": packed.logs}, batch):
        apply(writer, change)
    if len(packed.texts):
        with registered(writer, "incoming", packed.texts):
            writer.execute(
                "INSERT INTO internal.texts SELECT DISTINCT ON (id) * FROM incoming"
                " WHERE id NOT IN (SELECT id FROM internal.texts SEMI JOIN incoming USING (id))"
            )


def add_receipts(writer: DuckDBPyConnection, packed: Packed, batch: int) -> None:
    services = {name for table in (packed.spans, packed.logs) for name in pc.unique(table["service"]).to_pylist()}
    writer.execute("INSERT INTO internal.receipts SELECT ?, now(), unnest(?::VARCHAR[])", [batch, list(services)])


def remove_spans(writer: DuckDBPyConnection, spans: Collection[tuple[Extent, str]]) -> None:
    if spans:
        writer.execute(
            f"DELETE FROM internal.spans WHERE {_WANTED}"
            " AND trace_id || span_id IN (SELECT unnest(string_split($spans, ',')))",
            _bounds([extent for extent, _ in spans]) | {"spans": ",".join(e.trace_id + span for e, span in spans)},
        )


def settled(cursor: DuckDBPyConnection, trace_ids: Collection[str]) -> list[Extent]:
    """Those of these traces that have been rebuilt before."""
    keys = ",".join(str(trace_key(each)) for each in trace_ids) or None
    matching = "FROM internal.traces WHERE key IN (SELECT unnest(string_split(?, ',')::BIGINT[]))"
    # The keys tell which rebuilds to open, so that the ids of the others are not read.
    if not (batches := set(cursor.execute(f"SELECT batch {matching}", [keys]).fetchall())):
        return []
    found = cursor.execute(f"SELECT trace_id, first_batch, last_batch {matching} AND {among(batches)}", [keys])
    return [Extent(*row) for row in found.fetchall() if row[0] in trace_ids]


def settled_keys(cursor: DuckDBPyConnection) -> Iterator[pa.Array]:
    """The keys of all the traces that have been rebuilt."""
    with cursor.sql("SELECT key FROM internal.traces").to_arrow_reader(100_000) as reader:
        yield from (batch["key"] for batch in reader)


def among(batches: Iterable[tuple[int]]) -> str:
    """A condition for these batch numbers. As literals they let DuckDB skip the row groups that hold none of them."""
    return f"batch IN ({', '.join(str(int(batch)) for (batch,) in batches)})"


def unsettled(cursor: DuckDBPyConnection, after: int) -> list[Extent]:
    """The traces with telemetry in commits later than `after` that no rebuild has seen. Extents cover only those."""
    found = cursor.execute(
        "SELECT trace_id, min(batch), max(batch) AS last FROM ("
        "  SELECT trace_id, batch FROM internal.spans WHERE batch > $after"
        "  UNION ALL SELECT trace_id, batch FROM internal.logs WHERE batch > $after"
        ") AS new ANTI JOIN (SELECT trace_id, last_batch FROM internal.traces WHERE batch > $after) AS done"
        " ON done.trace_id = new.trace_id AND done.last_batch >= new.batch GROUP BY trace_id ORDER BY last",
        {"after": after},
    )
    return [Extent(*row) for row in found.fetchall()]


def identities(cursor: DuckDBPyConnection, extents: Collection[Extent]) -> list[tuple[str, str, str | None, int, int]]:
    """Trace id, own id, parent, end and size of each span and log record. A log record is its own parent."""
    return cursor.execute(
        f"SELECT trace_id, span_id, parent_span_id, end_ns, size FROM internal.spans WHERE {_WANTED}"
        f" UNION ALL SELECT trace_id, log_id, log_id, 0, size FROM internal.logs WHERE {_WANTED}",
        _bounds(extents),
    ).fetchall()


def load(cursor: DuckDBPyConnection, extents: Collection[Extent]) -> Packed:
    """All the telemetry of these traces. Log records are in order of arrival."""
    bounds = _bounds(extents)
    are_brief = all(last - first <= _BRIEF_BATCHES for _, first, last in extents)

    def rows(table: str) -> pa.Table:
        if are_brief and table == "spans":
            covered = {(batch,) for _, first, last in extents for batch in range(first, last + 1)}
            return _rows(cursor, table, covered, _WANTED, bounds)
        # The narrow columns tell which commits to open, so that one old trace does not unpack all the text since then.
        batches = cursor.execute(f"SELECT DISTINCT batch FROM internal.{table} WHERE {_WANTED}", bounds).fetchall()
        return _rows(cursor, table, batches, _WANTED, bounds)

    return _with_texts(cursor, rows("spans"), rows("logs"))


def committed(cursor: DuckDBPyConnection, batches: Iterable[int]) -> Packed:
    """All the telemetry of these commits."""
    listed = [(batch,) for batch in batches]
    return _with_texts(cursor, _rows(cursor, "spans", listed), _rows(cursor, "logs", listed))


def _rows(
    cursor: DuckDBPyConnection,
    table: str,
    batches: Collection[tuple[int]],
    condition: str = "true",
    parameters: dict[str, object] | None = None,
) -> pa.Table:
    schema, order = (SPANS, "") if table == "spans" else (LOGS, "ORDER BY batch, rowid")
    if not batches:
        return schema.empty_table()
    query = f"SELECT {', '.join(schema.names)} FROM internal.{table} WHERE {among(batches)} AND {condition} {order}"
    return cursor.sql(query, params=parameters).to_arrow_table()


def _with_texts(cursor: DuckDBPyConnection, spans: pa.Table, logs: pa.Table) -> Packed:
    chunks = [chunk for rows in (spans, logs) for name in ("origin", "shared") for chunk in rows[name].chunks]
    keys = pc.unique(pa.chunked_array(chunks, "int64"))
    texts = "FROM internal.texts WHERE id IN (SELECT unnest(string_split(?, ',')::BIGINT[]))"
    listed = ",".join(map(str, keys.drop_null().to_pylist())) or None
    return Packed(spans, logs, cursor.sql(texts, params=[listed]).to_arrow_table())


def _bounds(extents: Collection[Extent]) -> dict[str, object]:
    ids, firsts, lasts = zip(*extents, strict=True)
    return {"ids": ",".join(ids), "first": min(firsts), "last": max(lasts)}
