"""Running a query read-only, within limits on time and on the size of its result."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection

from spanjudge_storage.errors import SpanjudgeError, TooLarge
from spanjudge_storage.tables import SQL_TYPE, Parameters

_ROWS_AT_A_TIME = 4096
_LOOK_SECONDS = 0.25


class TimeLimit:
    """Interrupts each wait for DuckDB that lasts longer than `seconds`. One thread watches them all."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadlines: dict[DuckDBPyConnection, float] = {}
        self._lock = threading.Lock()
        self._is_watching = False

    @contextmanager
    def on(self, cursor: DuckDBPyConnection) -> Iterator[None]:
        with self._lock:
            self._deadlines[cursor] = deadline = time.monotonic() + self._seconds
            if not self._is_watching:
                threading.Thread(target=self._watch, name="time limit", daemon=True).start()
                self._is_watching = True
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise (_too_slow(self._seconds) if time.monotonic() >= deadline else SpanjudgeError(str(error))) from None
        finally:
            with self._lock:
                del self._deadlines[cursor]

    def _watch(self) -> None:
        while True:
            time.sleep(min(self._seconds, _LOOK_SECONDS))
            with self._lock:
                if not self._deadlines:
                    self._is_watching = False
                    return
                for cursor, deadline in self._deadlines.items():
                    if time.monotonic() >= deadline:
                        with suppress(duckdb.Error):
                            cursor.interrupt()


@contextmanager
def rows(
    cursor: DuckDBPyConnection, sql: str, parameters: Parameters, limit: TimeLimit
) -> Iterator[pa.RecordBatchReader]:
    """The query's rows. The time limit holds for each wait for more, so a slow consumer does not use it up."""

    def batches() -> Iterator[pa.RecordBatch]:
        while True:
            with limit.on(cursor):
                batch = next(source, None)
            if batch is None:
                return
            yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)

    cursor.execute("BEGIN TRANSACTION READ ONLY")
    try:
        with limit.on(cursor):
            relation = cursor.sql(sql, params=parameters or None)
            types = [str(each) for each in relation.types]
            source = relation.to_arrow_reader(_ROWS_AT_A_TIME)
        schema = pa.schema(
            field.with_metadata({SQL_TYPE: each}) for field, each in zip(source.schema, types, strict=True)
        )
        with source:
            yield pa.RecordBatchReader.from_batches(schema, batches())
    finally:
        with suppress(duckdb.Error):
            cursor.rollback()


def whole(reader: pa.RecordBatchReader, seconds: float, megabytes: int) -> pa.Table:
    batches, size, deadline = [], 0, time.monotonic() + seconds
    for batch in reader:
        batches.append(batch)
        size += batch.get_total_buffer_size()
        if size > megabytes << 20:
            raise TooLarge(f"the result is larger than {megabytes} MB; narrow the query, or stream it with `sql`")
        if time.monotonic() > deadline:
            raise _too_slow(seconds)
    return pa.Table.from_batches(batches, reader.schema)


def _too_slow(seconds: float) -> SpanjudgeError:
    return SpanjudgeError(f"the query was stopped after {seconds:g} s; the limit is query_seconds in [store]")
