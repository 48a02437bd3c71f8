"""The DuckDB file: opening it, the one writer, and bounded readers."""

import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection
from pydantic import Field

from spanjudge_storage import fence, reading, schema, scores
from spanjudge_storage.errors import SpanjudgeError, Unavailable
from spanjudge_storage.settings import Settings
from spanjudge_storage.tables import Change, Parameters

ROW_GROUP = 8192
BLOCK_BYTES = 128 << 10
"""Half of DuckDB's default. Each compressed text column of each row group ends in a block that is partly empty."""

_CACHE_MB = 48
_MERGES_A_CHECKPOINT = 4


class StoreSettings(Settings):
    """The `[store]` table."""

    memory_mb: int = Field(default=2048, ge=128)
    query_seconds: float = Field(default=60, gt=0)
    threads: int | None = Field(default=None, ge=1)


class StoreLocked(Unavailable):
    """Another process holds the file."""


class Store:
    """A store that this process holds. Safe to share between threads.

    Without a path it lives in memory. One that is not `durable` keeps no log, and is for scratch work.
    """

    def __init__(self, path: Path | None = None, settings: StoreSettings | None = None, *, durable: bool = True):
        self.path = path
        self.settings = settings or StoreSettings()
        self.durable = durable and path is not None
        self._time_limit = reading.TimeLimit(self.settings.query_seconds)
        self._writing = threading.RLock()
        self._state = threading.Lock()
        self._busy: set[DuckDBPyConnection] = set()
        self._idle: list[DuckDBPyConnection] = []
        self._merges = _MERGES_A_CHECKPOINT
        self._database: DuckDBPyConnection | None = self._open()
        self._closed = False
        self.observers: list[Callable[[DuckDBPyConnection, Change], None]] = []
        """Called with each change given to `write`, inside its transaction."""

    def query(self, sql: str, parameters: Parameters | None = None) -> pa.Table:
        with self.stream(sql, parameters) as reader:
            return reading.whole(reader, self.settings.query_seconds, self.settings.memory_mb)

    @contextmanager
    def stream(self, sql: str, parameters: Parameters | None = None) -> Iterator[pa.RecordBatchReader]:
        names = fence.parameter_names(sql)
        used = {name: value for name, value in (parameters or {}).items() if name in names}
        with self.cursor() as cursor, reading.rows(cursor, sql, used, self._time_limit) as reader:
            yield reader

    def write(self, *changes: Change) -> None:
        with self.transaction() as writer:
            for change in changes:
                apply(writer, change)
                for observe in self.observers:
                    observe(writer, change)

    @contextmanager
    def transaction(self) -> Iterator[DuckDBPyConnection]:
        """The one writer. What it did is on disk once the block ends without an error."""
        with self._writing, self.cursor() as cursor:
            cursor.begin()
            try:
                yield cursor
                cursor.commit()
                self._guard_log()
            except BaseException as error:
                with suppress(duckdb.Error):
                    cursor.rollback()
                if isinstance(error, duckdb.IOException | duckdb.OutOfMemoryException | duckdb.TransactionException):
                    raise Unavailable(f"cannot write to {self.path}: {error}") from error
                raise

    @contextmanager
    def cursor(self) -> Iterator[DuckDBPyConnection]:
        """A connection for our own reading, outside the fence and its time limit."""
        with self._state:
            if self._closed:
                raise Unavailable("the store is closed")
            database = self._database = self._database or self._reopened()
            is_new = not self._idle
            cursor = database.cursor() if is_new else self._idle.pop()
            self._busy.add(cursor)
        try:
            yield cursor.execute("USE store") if is_new else cursor
        except (duckdb.Error, SpanjudgeError) as error:
            # After a failed checkpoint DuckDB refuses all work until the file is opened again.
            if not _is_broken(database):
                raise
            with self._state:
                if self._database is database and self.durable:
                    self._disconnect()
            raise Unavailable(f"cannot use {self.path}: {error}") from error
        finally:
            with self._state:
                if cursor in self._busy:
                    self._busy.remove(cursor)
                    self._idle.append(cursor)

    def release_cache(self) -> None:
        """Drop cached blocks if the store is idle. DuckDB would keep all that it has read, up to the memory limit."""
        usage = (
            "SELECT sum(memory_usage_bytes), sum(memory_usage_bytes) FILTER (tag = 'BASE_TABLE') FROM duckdb_memory()"
        )
        with self._writing, self._state, suppress(duckdb.Error):
            if self._database is None or self._busy:
                return
            [(total, cached)] = self._database.execute(usage).fetchall()
            if cached > _CACHE_MB << 20:
                try:
                    self._database.execute(f"SET memory_limit = '{total - cached + (_CACHE_MB << 19)}B'")
                finally:
                    self._database.execute(f"SET memory_limit = '{self.settings.memory_mb}MiB'")

    def defer_merging(self, deferred: bool) -> None:
        """Checkpoints merge small row groups, which takes a fifth of their time and can wait until a burst is over."""
        if (merges := 0 if deferred else _MERGES_A_CHECKPOINT) != self._merges:
            with self.cursor() as cursor:
                cursor.execute(f"SET GLOBAL max_vacuum_tasks = {merges}")
            self._merges = merges

    @contextmanager
    def released(self) -> Iterator[None]:
        """Let go of the file for the block, once no query runs. Other threads wait."""
        deadline = time.monotonic() + self.settings.query_seconds
        with self._writing:
            while time.monotonic() < deadline:
                with self._state:
                    if not self._busy:
                        self._disconnect()
                        try:
                            yield
                        finally:
                            self._database = self._open()
                        return
                time.sleep(0.01)
        raise Unavailable("a query has been reading the store for too long; try again when it has ended")

    def close(self) -> None:
        with self._writing, self._state:
            self._closed = True
            self._disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _disconnect(self) -> None:
        for cursor in self._busy:
            cursor.interrupt()
        for connection in (*self._busy, *self._idle, self._database):
            if connection is not None:
                with suppress(duckdb.Error):
                    connection.close()
        self._database, self._busy, self._idle = None, set(), []

    def _reopened(self) -> DuckDBPyConnection:
        try:
            return self._open()
        except SpanjudgeError as error:
            raise Unavailable(str(error)) from None

    def _open(self) -> DuckDBPyConnection:
        database = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
        try:
            self._attach(database)
            self._lock_down(database)
        except BaseException as error:
            database.close()
            if isinstance(error, duckdb.IOException) and "lock on file" in str(error):
                holder = re.search(r"\(PID \d+\)", str(error))
                raise StoreLocked(
                    f"{self.path} is held by another process {holder[0] if holder else ''}".strip()
                ) from None
            if isinstance(error, duckdb.Error):
                raise SpanjudgeError(f"cannot open the store {self.path}: {error}") from None
            raise
        return database

    def _attach(self, database: DuckDBPyConnection) -> None:
        target = _literal(self.path.absolute() if self.path else ":memory:")
        version, is_new = 0, not (self.path and self.path.exists())
        if not is_new:
            # Read-only first: opening for writing would already change a store that we then refuse.
            database.execute(f"ATTACH {target} AS store (TYPE duckdb, READ_ONLY); USE store")
            version = schema.stored_version(database, str(self.path))
            database.execute("USE memory; DETACH store")
        options = f"TYPE duckdb, ROW_GROUP_SIZE {ROW_GROUP}"
        if self.path and is_new:
            options += f", BLOCK_SIZE {BLOCK_BYTES}"
        if self.path and not self.durable:
            options += ", RECOVERY_MODE no_wal_writes"
        database.execute(f"ATTACH {target} AS store ({options}); USE store")
        if self.path and is_new:
            self.path.chmod(0o600)
        version = version or schema.stored_version(database, str(self.path))
        schema.migrate(database, version, comments=self.durable)
        self._guard_log()

    def _guard_log(self) -> None:
        """Give the write-ahead log, which DuckDB makes anew after each checkpoint, the store's own permissions."""
        if self.path and self.durable:
            with suppress(OSError):
                shutil.copymode(self.path, f"{self.path}.wal")

    def _lock_down(self, database: DuckDBPyConnection) -> None:
        settings = {
            "TimeZone": "'UTC'",
            "checkpoint_threshold": "'32MB'",
            "max_vacuum_tasks": str(self._merges),
            "memory_limit": f"'{self.settings.memory_mb}MiB'",
            "max_temp_directory_size": f"'{4 * self.settings.memory_mb}MiB'",
            "temp_directory": _literal(f"{self.path.absolute()}.tmp" if self.path else ""),
            "python_enable_replacements": "false",
            **({"threads": str(self.settings.threads)} if self.settings.threads else {}),
            "enable_external_access": "false",
            "allowed_configs": "['memory_limit', 'max_vacuum_tasks']",
            "lock_configuration": "true",
        }
        database.execute(";".join(f"SET GLOBAL {name} = {value}" for name, value in settings.items()))


def apply(writer: DuckDBPyConnection, change: Change) -> None:
    """Make one change inside a transaction."""
    if not all(re.fullmatch(r"\w+", name) for name in (change.table, *change.key)):
        raise SpanjudgeError(f"{change.table!r} with the key {change.key} names no table of the store")
    if not len(change.rows):
        return
    with registered(writer, "incoming", change.rows):
        if change.table == "scores":
            scores.replace(writer, change.rows)
            return
        if change.key:
            same = " AND ".join(f'old."{name}" IS NOT DISTINCT FROM new."{name}"' for name in change.key)
            writer.execute(f"DELETE FROM internal.{change.table} AS old USING incoming AS new WHERE {same}")
        writer.execute(f"INSERT INTO internal.{change.table} BY NAME FROM incoming")


@contextmanager
def registered(cursor: DuckDBPyConnection, name: str, rows: pa.Table) -> Iterator[None]:
    """Let the cursor's queries read `rows` under `name`."""
    cursor.register(name, rows)
    try:
        yield
    finally:
        with suppress(duckdb.Error):
            cursor.unregister(name)


def _literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def _is_broken(database: DuckDBPyConnection) -> bool:
    try:
        with database.cursor() as probe:
            probe.execute("FROM store.internal.marks").fetchall()
    except duckdb.Error:
        return True
    return False
