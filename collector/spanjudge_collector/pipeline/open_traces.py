"""The traces whose telemetry is committed but not yet rebuilt. A trace has no end signal, so they wait here."""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

from spanjudge_collector.pipeline.settings import ReceiverSettings
from spanjudge_storage.kept_telemetry import Extent

BACKLOG_RECORDS = 100_000
"""With this many records waiting, the oldest traces are rebuilt early and commits wait."""

_LONGEST_WAIT_SECONDS = 120

Identity = tuple[str, str, str | None, int, int]
"""A record's trace id, own id, parent, end and size."""
Novelty = Literal["new", "better", "known"]


@dataclass(slots=True)
class OpenTrace:
    first_batch: int
    last_batch: int
    waiting_since_batch: int
    opened: float
    touched: float
    ranks: dict[str, tuple[int, int]] = field(default_factory=dict)
    parents: set[str | None] = field(default_factory=set)
    parents_of_tops: set[str] = field(default_factory=set)
    size: int = 0
    waiting: int = 0
    taken: bool = False

    def note(self, own: str, parent: str | None, end: int, size: int) -> Novelty:
        """Of two copies of a span, the one that ended later is the better, and then the fuller one."""
        before = self.ranks.get(own)
        if before is not None and before >= (end, size):
            return "known"
        self.ranks[own] = (end, size)
        self.size += size
        # A root that has not ended yet counts as a parent that is still to come.
        self.parents.add(parent if end or parent else "")
        return "new" if before is None else "better"

    @property
    def has_root(self) -> bool:
        if None in self.parents:
            return True
        return bool(self.parents_of_tops) and self.parents.difference(self.ranks) <= self.parents_of_tops


class OpenTraces:
    """Not safe between threads. Everything here can be learned again from the store."""

    def __init__(self, settings: ReceiverSettings) -> None:
        self._settings = settings
        self.traces: dict[str, OpenTrace] = {}
        self.waiting = 0
        """Records that no rebuild has seen."""

    def reopen(self, extents: Iterable[Extent], stored: Iterable[Identity], since_batch: int) -> None:
        """Learn what the store already holds of these traces."""
        now = time.monotonic()
        for trace_id, first, last in extents:
            self.traces[trace_id] = OpenTrace(first, last, since_batch, now, now)
        for trace_id, *record in stored:
            self.traces[trace_id].note(*record)  # type: ignore[arg-type]

    def note(self, records: Iterable[Identity], batch: int) -> list[Novelty]:
        now, traces = time.monotonic(), self.traces
        found: list[Novelty] = []
        for trace_id, own, parent, end, size in records:
            if (trace := traces.get(trace_id)) is None:
                trace = traces[trace_id] = OpenTrace(batch, batch, batch, now, now)
            found.append(novelty := trace.note(own, parent, end, size))
            if novelty != "known":
                trace.last_batch, trace.touched = batch, now
                trace.waiting += 1
        self.waiting += len(found) - found.count("known")
        return found

    def take(self, size: int, through_batch: int, now: float) -> list[tuple[Extent, int]]:
        """The oldest traces that are due at `now`, up to about `size` bytes, each with its count of waiting records.

        Whatever has waited since `through_batch` or before is due.
        """
        crowded = self.waiting >= BACKLOG_RECORDS
        taken = []
        for trace_id, trace in self.traces.items():
            if not trace.taken and (crowded or trace.waiting_since_batch <= through_batch or self._is_due(trace, now)):
                trace.taken = True
                taken.append((Extent(trace_id, trace.first_batch, trace.last_batch), trace.waiting))
                size -= trace.size + 256 * len(trace.ranks)
                if size <= 0:
                    break
        return taken

    def overdue(self, now: float) -> int:
        """How many records wait only for the processor, and not for the rest of their trace."""
        return sum(trace.waiting for trace in self.traces.values() if trace.taken or self._is_due(trace, now))

    def oldest_waiting_batch(self, apart_from: Collection[Extent] = ()) -> int | None:
        """The first commit with a record that will still be waiting once these extents are rebuilt."""
        rebuilt = {extent.trace_id: extent.last_batch for extent in apart_from}
        return min(
            (
                rebuilt[trace_id] + 1 if trace_id in rebuilt else trace.waiting_since_batch
                for trace_id, trace in self.traces.items()
                if rebuilt.get(trace_id) != trace.last_batch
            ),
            default=None,
        )

    def close(self, taken: Iterable[tuple[Extent, int]]) -> None:
        """These were rebuilt. A trace that has gained records since it was taken stays open."""
        for extent, records in taken:
            if (trace := self.traces.get(extent.trace_id)) is None:
                continue
            if trace.last_batch == extent.last_batch:
                self.waiting -= self.traces.pop(extent.trace_id).waiting
            else:
                records = min(records, trace.waiting)
                self.waiting -= records
                trace.waiting -= records
                trace.waiting_since_batch, trace.opened, trace.taken = extent.last_batch + 1, trace.touched, False

    def give_back(self) -> None:
        for trace in self.traces.values():
            trace.taken = False

    def _is_due(self, trace: OpenTrace, now: float) -> bool:
        quiet = now - trace.touched
        if quiet >= self._settings.quiet_seconds or now - trace.opened >= _LONGEST_WAIT_SECONDS:
            return True
        return quiet >= self._settings.settle_seconds and trace.has_root
