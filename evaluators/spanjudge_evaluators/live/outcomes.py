"""Committing live scores together with all that must follow from them."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from spanjudge_evaluators.live import alerts, results
from spanjudge_evaluators.live.arrivals import Arrivals
from spanjudge_evaluators.live.backlog import Backlog, is_pending, is_skipped
from spanjudge_evaluators.live.settings import AlertSettings
from spanjudge_storage.tables import Change, Tables


@dataclass(frozen=True)
class Outcomes:
    """Counts `final` results by evaluator and outcome, and `skipped` ones by evaluator and cause.

    Each of the `listeners` is called after a commit that added to the table that it names.
    """

    tables: Tables
    rules: Mapping[str, AlertSettings]
    sends_results: bool
    backlog: Backlog
    final: Counter[tuple[str, ...]]
    skipped: Counter[tuple[str, ...]]
    listeners: list[tuple[str, Callable[[], None]]] = field(default_factory=list)

    def commit(self, scores: pa.Table, arrivals: Arrivals, *more: Change) -> None:
        """One transaction, so that a crash can lose no alert."""
        pending, skipped = is_pending(scores), is_skipped(scores)
        final = scores.filter(pc.invert(pc.or_(pending, skipped)))
        changes = [Change("scores", scores), *more]
        if found := alerts.of_failures(self.tables, self.rules, scores, arrivals):
            changes.append(alerts.raised(found))
        if self.sends_results and final:
            changes.append(results.queued(final, arrivals))
        self.tables.write(*changes)
        self.final.update(zip(final["evaluator"].to_pylist(), final["outcome"].to_pylist(), strict=True))
        alike = Counter(
            zip(*(scores[name].filter(skipped).to_pylist() for name in ("evaluator", "details")), strict=True)
        )
        for (evaluator, details), count in alike.items():
            self.skipped[evaluator, orjson.loads(details)["skipped"]] += count
        if oldest := pc.min(scores["batch"].filter(pending)).as_py():
            self.backlog.note(oldest)
        self.announce(*(change.table for change in changes if len(change.rows)))

    def announce(self, *tables: str) -> None:
        for table, listener in self.listeners:
            if table in tables:
                listener()
