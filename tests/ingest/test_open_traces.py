import time

from spanjudge_collector.pipeline.open_traces import OpenTraces
from spanjudge_collector.pipeline.settings import ReceiverSettings


def test_a_trace_that_is_still_running_does_not_make_rebuilding_overdue():
    traces = OpenTraces(ReceiverSettings(settle_seconds=5, quiet_seconds=60))
    traces.note([("running", f"s{n}", "root", 1, 1) for n in range(3)] + [("ended", "root", None, 1, 1)], 1)
    now = time.monotonic()
    assert [traces.overdue(now + later) for later in (-1, 10, 100)] == [0, 1, 4]
    traces.close(traces.take(1000, 0, now + 10))
    assert (traces.overdue(now + 10), traces.waiting) == (0, 3)
