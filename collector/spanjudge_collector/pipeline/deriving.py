"""From stored telemetry to trajectory rows. Pure, so that any process can do it."""

from collections.abc import Collection
from importlib import import_module

import pyarrow as pa
import pyarrow.compute as pc

from spanjudge_collector.dialects import needs_events
from spanjudge_collector.rebuild import rebuild
from spanjudge_collector.rebuild.settings import RebuildSettings
from spanjudge_storage.columns import to_arrow
from spanjudge_storage.telemetry_rows import Packed, unpack
from spanjudge_storage.trajectory import Trace
from spanjudge_storage.trajectory_rows import Rows, flatten


def load_code() -> None:
    """Import what a worker's first jobs would otherwise wait for."""
    for name in ("spanjudge_collector.rebuild.traces", "genai_prices.data"):
        import_module(name)


def derive(packed: Packed, settings: RebuildSettings) -> Rows:
    """The rows of the trajectory tables for these whole traces, and their `Trace` records under "traces"."""
    rebuilt = rebuild(unpack(packed, needs_events), settings)
    if len(logs := packed.logs):
        # A log record outside any trace is found again under its own id.
        rebuilt.traces += [Trace(each, each) for each in logs["trace_id"].filter(pc.invert(logs["traced"])).to_pylist()]
    return {**flatten(rebuilt.trajectories), "traces": to_arrow(Trace, rebuilt.traces)}


def only_traces(rows: Rows, trace_ids: Collection[str]) -> Rows:
    """The rows that come from these traces."""
    traces = pa.array(list(trace_ids), pa.string())
    interactions = rows["interactions"].filter(pc.is_in(rows["interactions"]["trace_id"], traces))["interaction_id"]
    return {
        name: table.filter(
            pc.is_in(table["trace_id"], traces) if name == "traces" else pc.is_in(table["interaction_id"], interactions)
        )
        for name, table in rows.items()
    }
