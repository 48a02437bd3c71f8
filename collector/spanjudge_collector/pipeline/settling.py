"""Rebuilding the traces that are due, from what the store holds of them."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future

import pyarrow as pa

from spanjudge_collector.pipeline.deriving import derive, only_traces
from spanjudge_collector.pipeline.intake import SETTLED, Intake
from spanjudge_collector.pipeline.workers import Workers
from spanjudge_collector.rebuild.settings import RebuildSettings
from spanjudge_storage import kept_telemetry, kept_trajectories
from spanjudge_storage.kept_telemetry import Extent, trace_key
from spanjudge_storage.marks import moved
from spanjudge_storage.store import Store, apply
from spanjudge_storage.trajectory_rows import Rows, appended

_JOB_BYTES = 12_500_000


class Settler:
    def __init__(self, store: Store, intake: Intake, workers: Workers, settings: RebuildSettings) -> None:
        self._store, self._intake, self._workers = store, intake, workers
        self.settings = settings
        self.lock = threading.RLock()
        """Held while traces are being rebuilt."""
        self.listeners: list[Callable[[], None]] = []
        """Called after each rebuild has been committed."""

    def settle(self, through_batch: int = 0) -> None:
        """Rebuild all that was committed up to `through_batch`, and what was due on entry."""
        jobs: deque[tuple[list[tuple[Extent, int]], Future[Rows]]] = deque()
        with self.lock:
            now = time.monotonic()
            try:
                while True:
                    # One job more than there are workers, so that they stay busy while we read and write.
                    while len(jobs) <= self._workers.count and (taken := self._take(through_batch, now)):
                        jobs.append((taken, self._derive([extent for extent, _ in taken])))
                    if not jobs:
                        return
                    taken, rows = jobs.popleft()
                    self._write([extent for extent, _ in taken], rows.result(), taken)
            except BaseException:
                with self._intake.lock:
                    self._intake.open.give_back()
                raise

    def rebuild(self, extents: list[Extent], settings: RebuildSettings) -> None:
        """Derive settled traces again, with these settings."""
        with self.lock:
            usual, self.settings = self.settings, settings
            try:
                self._write(extents, self._derive(extents).result(), [])
            finally:
                self.settings = usual

    def _take(self, through_batch: int, now: float) -> list[tuple[Extent, int]]:
        with self._intake.lock:
            return self._intake.open.take(_JOB_BYTES, through_batch, now)

    def _derive(self, extents: Collection[Extent]) -> Future[Rows]:
        with self._store.cursor() as cursor:
            packed = kept_telemetry.load(cursor, extents)
        return self._workers.submit(packed.spans.nbytes + packed.logs.nbytes, derive, packed, self.settings)

    def _write(self, extents: list[Extent], rows: Rows, taken: list[tuple[Extent, int]]) -> None:
        involved = {extent.trace_id: extent for extent in extents}
        rows = self._with_partners(rows, involved)
        rows["traces"] = _located(rows["traces"], involved)
        with self._intake.lock:
            self._intake.batch = batch = self._intake.batch + 1
            waiting = self._intake.open.oldest_waiting_batch(apart_from=[extent for extent, _ in taken])
            again = self._intake.rebuilt.among(involved)
            self._intake.rebuilt.add(involved)
        marks = moved(SETTLED, waiting - 1 if waiting else batch, rebuilt=batch)
        with self._store.transaction() as writer:
            if again:
                kept_trajectories.remove(writer, again)
            for change in (*appended(rows, batch), marks):
                apply(writer, change)
        with self._intake.lock:
            self._intake.open.close(taken)
            self._intake.lock.notify_all()
        self._store.release_cache()
        for listener in self.listeners:
            listener()

    def _with_partners(self, rows: Rows, involved: dict[str, Extent]) -> Rows:
        """Derive again, together with stored traces, the groups that turn out to be linked to them."""
        traces = rows["traces"]
        with self._intake.lock:
            if traces["links_from"].null_count == len(traces) and not self._intake.rebuilt.among(involved):
                return rows
        with self._store.cursor() as cursor:
            partners = kept_trajectories.partners(cursor, traces)
        if not partners:
            return rows
        group_of = dict(zip(traces["trace_id"].to_pylist(), traces["group_id"].to_pylist(), strict=True))
        groups = {group for group, _ in partners} | {group_of.get(extent.trace_id) for _, extent in partners}
        alone = {trace_id for trace_id, group in group_of.items() if group not in groups}
        for _, extent in partners:
            involved.setdefault(extent.trace_id, extent)
        joined = self._derive([extent for trace_id, extent in involved.items() if trace_id not in alone]).result()
        return {name: pa.concat_tables([table, joined[name]]) for name, table in only_traces(rows, alone).items()}


def _located(traces: pa.Table, extents: dict[str, Extent]) -> pa.Table:
    """The traces with what finds them again. No links is NULL, which a search for linked traces skips."""
    found = [extents[trace_id] for trace_id in traces["trace_id"].to_pylist()]
    columns = {
        "key": pa.array([trace_key(extent.trace_id) for extent in found], pa.int64()),
        "first_batch": pa.array([extent.first_batch for extent in found], pa.int64()),
        "last_batch": pa.array([extent.last_batch for extent in found], pa.int64()),
        "links": pa.array([links or None for links in traces["links"].to_pylist()], pa.list_(pa.int64())),
    }
    return pa.table({name: traces[name] for name in traces.column_names} | columns)
