#!/usr/bin/env python3
"""Measures live evaluation in `spanjudge serve`, on the seeded workload.

    live.py latency [--rate 2000] [--seconds 30]   from sending a forbidden call's root span to its alert's arrival
    live.py kills [--kills 20] [--rate 2000]       SIGKILL at random moments; what was lost or doubled
    live.py ingest [--traces 20000]                spans a second, until all is scored, and until all is sent on

--everything adds all the built-in sanitizers, a rate alert, results, forwarding, retention, and a judge that never
answers. Prints one JSON line, and exits 1 if an answer is wrong.
"""

import argparse
import collections
import itertools
import json
import random
import socket
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import loads
import product
import workload

CONFIG = f"""
[evaluators.tool_permission]
deny = ["{workload.FORBIDDEN}"]
[evaluators.step_efficiency]
[[alerts]]
evaluator = "tool_permission"
webhook = "{{sink}}/hook"
"""
EVERYTHING = """
[[alerts]]
evaluator = "tool_permission"
rate = 0.5
window = "5m"
webhook = "{sink}/rate"
[sanitize]
emails = "pseudonymise"
cards = "mask"
phones = "pseudonymise"
[results]
endpoint = "{sink}/results"
[forward]
endpoint = "{sink}/forward"
[retention]
days = 3650
[judge]
base_url = "http://127.0.0.1:{judge}/v1"
model = "hung"
[live]
sample = 0.01
[evaluators.task_completion]
"""
CHEAP = "FROM scores WHERE evaluator <> 'task_completion'"
UNDECIDED = "FROM scores WHERE evaluator = 'tool_permission' AND outcome NOT IN ('pass', 'fail')"


class Sink(ThreadingHTTPServer):
    """Takes whatever is posted, and notes the alerts: when each session's first came, and under which ids."""

    def __init__(self):
        self.arrived, self.ids = {}, collections.defaultdict(set)
        super().__init__(("127.0.0.1", 0), SinkHandler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """A server that is killed hangs up in mid-request."""


class SinkHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        for alert in json.loads(body)["alerts"] if self.path == "/hook" else ():
            self.server.arrived.setdefault(alert["session_id"], time.monotonic())
            self.server.ids[alert["session_id"]].add((alert["id"], self.headers["webhook-id"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Load:
    """The requests, each with the sessions whose root it holds and that make a forbidden call."""

    def __init__(self, traces, batch, seed):
        self.facts, self.traces, self.requests, guilty = collections.Counter(), traces, [], set()
        spans = workload.make_traces(traces, seed, self.facts)
        while some := list(itertools.islice(spans, batch)):
            guilty |= {span[0] for span in some if span[-1].get("gen_ai.tool.name") == workload.FORBIDDEN}
            roots = [span[-1]["gen_ai.conversation.id"] for span in some if not span[2] and span[0] in guilty]
            self.requests.append((workload.request_of(some).SerializeToString(), roots))
            self.facts["spans"] += len(some)
        self.sent_at = {}

    def send(self, server, interval):
        """Post each request at its time, again and again until it is acknowledged."""
        began = time.monotonic()

        def deliver(number, body, roots):
            time.sleep(max(0, began + number * interval - time.monotonic()))
            self.sent_at |= dict.fromkeys(roots, began + number * interval)
            loads.post(f"{server.url}/v1/traces", body)

        with ThreadPoolExecutor(4) as pool:
            for each in [pool.submit(deliver, number, *request) for number, request in enumerate(self.requests)]:
                each.result()


def await_scores(server, load):
    server.wait_for(f"SELECT count(*) {CHEAP}", 2 * load.traces, 60)


def faults(server, load, sink):
    """Wait for the work to end, and say what differs from the right answers."""
    await_scores(server, load)
    server.wait_for("SELECT count(delivered_at) FROM alerts", len(load.sent_at), 60)
    found = {
        "spans": server.sql("SELECT count(*) FROM spans")[0][0] - load.facts["spans"],
        "scores": server.sql(f"SELECT count(*) {CHEAP}")[0][0] - 2 * load.traces,
        "undecided": server.sql(f"SELECT count(*) {UNDECIDED}")[0][0],
        "doubled_scores": len(
            server.sql("SELECT 1 FROM scores GROUP BY interaction_id, evaluator HAVING count(*) > 1")
        ),
        "lost_alerts": len(load.sent_at.keys() - sink.arrived.keys()),
        "false_alerts": len(sink.arrived.keys() - load.sent_at.keys()),
        "alerts_under_two_ids": sum(len(ids) > 1 for ids in sink.ids.values()),
    }
    return {name: count for name, count in found.items() if count}


def latency(args, server, sink):
    load = Load(round(args.rate * args.seconds / 10.3), args.rate // 10, args.seed)
    with server:
        load.send(server, 0.1)
        wrong = faults(server, load, sink)
    waits = sorted(sink.arrived[name] - sent for name, sent in load.sent_at.items() if name in sink.arrived)
    shown = {f"p{n}_s": round(waits[min(len(waits) * n // 100, len(waits) - 1)], 2) for n in (50, 99, 100)}
    return {"spans_per_s": args.rate, "alerts": len(waits), **shown, "wrong": wrong}


def kills(args, server, sink):
    chance = random.Random(args.seed)
    lives = [chance.uniform(0.1, 2.5) for _ in range(args.kills)]
    # A start takes a second or two, in which requests pile up.
    load = Load(round(args.rate * (sum(lives) + 1.5 * args.kills) / 10.3), args.rate // 10, args.seed)
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(load.send, server, 0.1)
        for life in lives:
            with server:
                time.sleep(life)
        with server:
            sending.result()
            wrong = faults(server, load, sink)
            if (verified := product.run("evidence", "verify", "--db", args.db)).returncode:
                wrong["evidence"] = verified.stdout + verified.stderr
    return {"kills": args.kills, "spans": load.facts["spans"], "alerts": len(sink.arrived), "wrong": wrong}


def ingest(args, server, sink):
    load = Load(args.traces, 512, args.seed)
    with server:
        began, idle = time.monotonic(), loads.cpu_seconds(server.process)
        load.send(server, 0)
        await_scores(server, load)
        scored = time.monotonic()
        cpu = round((loads.cpu_seconds(server.process) - idle) / load.facts["spans"] * 1e6)
        wrong = faults(server, load, sink)
        unsent = (
            "SELECT (SELECT count(*) FROM internal.unsent_results) + count(*) FROM internal.receipts"
            " WHERE batch >= (SELECT value FROM internal.marks WHERE name = 'forwarded' AND value > 0)"
        )
        if server.wait_for(unsent, 0, 600):
            wrong["unsent"] = True
    ends = {"spans_per_s": scored, "sent_on_spans_per_s": time.monotonic()}
    rates = {name: round(load.facts["spans"] / (end - began)) for name, end in ends.items()}
    return {**rates, "cpu_us_per_span": cpu, "wrong": wrong}


def main(args, folder):
    sink, config, args.db = Sink(), folder / "spanjudge.toml", folder / "store.duckdb"
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as hung_judge:
        text = CONFIG + (EVERYTHING if args.everything else "")
        config.write_text(text.format(sink=f"http://127.0.0.1:{sink.server_port}", judge=hung_judge.getsockname()[1]))
        found = MEASURES[args.measure](args, product.Server(args.db, "--config", config), sink)
    print(json.dumps(found))
    return bool(found["wrong"])


MEASURES = {"latency": latency, "kills": kills, "ingest": ingest}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=MEASURES)
    for option, default in {"rate": 2000, "seconds": 30, "kills": 20, "traces": 20_000, "seed": 1}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    parser.add_argument("--everything", action="store_true")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(parser.parse_args(), Path(scratch)))
