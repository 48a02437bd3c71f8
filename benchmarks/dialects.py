#!/usr/bin/env python3
"""Times `spanjudge serve` on each framework's captures, multiplied under fresh ids, against the seeded workload.

    dialects.py [--megabytes 200] [--repeats 3] [--only NAME] [--json]

As in ingest.py, requests of 512 records go over four connections, until every interaction is rebuilt and scored. Each
copy also gets words of its own, so that only what a real agent repeats, such as its tools, is repeated. Each framework
takes turns with the workload, since a machine's speed drifts, and the best run of each counts. Prints one JSON line for
each framework, and exits 1 if an answer is wrong or one takes over twice the workload's time or CPU per byte.
"""

import argparse
import json
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

import ingest
import loads
import product
import workload
from msgspec.structs import replace

from spanjudge_collector.otlp import decode_json
from spanjudge_collector.otlp.encode import encode_json, encode_protobuf
from spanjudge_storage.telemetry import Telemetry, joined

CAPTURES = Path(__file__).resolve().parent.parent / "tests" / "captures"
SLOWEST_RATIO = 2
BATCH = 512
APART_NS = 3600 * 10**9
IDS = r"\bcall_(?=\w+_\d)|chatcmpl-|-[0-9a-f]{4}-[0-9a-f]{12}\b|\.\d{6}(?=\+00:00)"
"""Where a copy's number goes in the ids of calls and replies, in UUIDs, and in times that are sent as text."""
MARK = b"@copy@"
COUNTS = "SELECT count(*), sum(tool_calls)::BIGINT FROM interactions"


def words_of(truth):
    """What the user, the agent and the tools said."""
    yield truth["session_id"]
    for each in truth["interactions"]:
        yield from (each["input"], each["output"], *(each["plan"] or ()))
        for call in each["tool_calls"]:
            yield from (call["result"], *call["arguments"].values())


def marked(folder, truths):
    """The captures' lines, with `MARK` after each id and each of their own phrases."""
    said = {word for truth in truths for word in words_of(truth) if isinstance(word, str) and len(word) > 4}
    pattern = "|".join([*map(re.escape, sorted(said, key=len, reverse=True)), IDS]).encode()
    text = b"\n".join(file.read_bytes() for file in sorted(folder.glob("*.otlp.jsonl")))
    return re.sub(pattern, rb"\g<0>" + MARK, text)


def copy_of(text, number):
    lines = text.replace(MARK, b"%d" % number).splitlines()
    telemetry, later = joined(decode_json(None, line) for line in lines if line), number * APART_NS

    def moved(record, *times, **more):
        return replace(
            record, **{name: getattr(record, name) + later for name in times if getattr(record, name)}, **more
        )

    def fresh(trace_id):
        return trace_id and f"{number:08x}{trace_id[8:]}"

    spans = [
        moved(
            span,
            *("start_ns", "end_ns"),
            trace_id=fresh(span.trace_id),
            events=[moved(event, "time_ns") for event in span.events],
        )
        for span in telemetry.spans
    ]
    logs = [moved(log, "time_ns", "observed_ns", trace_id=fresh(log.trace_id)) for log in telemetry.logs]
    return Telemetry(spans, logs)


def full_batch(records):
    """Taken off the front, once there are enough. As in the workload, a batch may end in the middle of a trace."""
    return [records.pop(0) for _ in range(BATCH)] if len(records) >= BATCH else []


def captured(folder, size, encode):
    """Requests of about `size` bytes in all, and how many interactions and tool calls they hold."""
    truths = [json.loads(file.read_bytes()) for file in folder.glob("*.truth.json")]
    text, requests = marked(folder, truths), []
    first = copy_of(text, 0)
    copies = max(size // sum(len(body) for _, body in encode(first)), 1)
    spans, logs = [], []
    for number in range(copies):
        copy = copy_of(text, number)
        for record, original in zip((*copy.spans, *copy.logs), (*first.spans, *first.logs), strict=True):
            record.origin = original.origin
        spans, logs = spans + copy.spans, logs + copy.logs
        requests += encode(Telemetry(full_batch(spans), full_batch(logs)))
    requests += encode(Telemetry(spans, logs))
    turns = [each for truth in truths for each in truth["interactions"]]
    return requests, [copies * len(turns), copies * sum(len(each["tool_calls"]) for each in turns)]


def seeded(size, as_json):
    facts, traces = Counter(), max(size // (33_000 if as_json else 26_000), 1)
    requests = map(workload.request_of, batched(workload.make_traces(traces, 1, facts), BATCH, strict=False))
    bodies = [workload.json_line(each) if as_json else each.SerializeToString() for each in requests]
    return [("traces", body) for body in bodies], [traces, facts["tool_calls"]]


def served(requests, expected, as_json):
    """The seconds and the server's CPU seconds until all is scored, and whether the counts are right."""
    with tempfile.TemporaryDirectory() as scratch:
        (config := Path(scratch, "spanjudge.toml")).write_text(ingest.CONFIG)
        with product.Server(Path(scratch, "s.duckdb"), "--config", config) as server, ThreadPoolExecutor(4) as pool:
            began, idle = time.monotonic(), loads.cpu_seconds(server.process)
            list(pool.map(lambda each: loads.post(f"{server.url}/v1/{each[0]}", each[1], as_json=as_json), requests))
            scores = server.wait_for("SELECT count(*) FROM scores", 2 * expected[0], 60)
            took = time.monotonic() - began, loads.cpu_seconds(server.process) - idle
            return *took, scores == 2 * expected[0] and server.sql(COUNTS) == [expected]


def best(runs, requests):
    """Nanoseconds a byte: of time, and of CPU."""
    size = sum(len(body) for _, body in requests)
    return [min(run[column] for run in runs) / size * 1e9 for column in (0, 1)]


def measure(load, base, args):
    pairs = [(served(*base, args.json), served(*load, args.json)) for _ in range(args.repeats)]
    base_runs, runs = zip(*pairs, strict=True)
    (base_time, base_cpu), (taken, cpu) = best(base_runs, base[0]), best(runs, load[0])
    return {
        "ns_per_byte": round(taken, 1),
        "cpu_ns_per_byte": round(cpu, 1),
        "times_the_workload": round(taken / base_time, 2),
        "cpu_times_the_workload": round(cpu / base_cpu, 2),
        "right": all(right for *_, right in (*base_runs, *runs)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=float, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="a regular expression for the frameworks' folder names")
    parser.add_argument("--json", action="store_true", help="OTLP JSON, as the captures are kept, and not protobuf")
    args = parser.parse_args()
    size, encode = int(args.megabytes * 1e6), encode_json if args.json else encode_protobuf
    base, good = seeded(size, args.json), True
    for folder in sorted(each for each in CAPTURES.iterdir() if each.is_dir() and re.search(args.only, each.name)):
        row = measure(captured(folder, size, encode), base, args)
        print(json.dumps({"producer": folder.name, **row}), flush=True)
        good &= row["right"] and max(row["times_the_workload"], row["cpu_times_the_workload"]) <= SLOWEST_RATIO
    return not good


if __name__ == "__main__":
    sys.exit(main())
