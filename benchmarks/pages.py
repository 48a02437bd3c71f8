#!/usr/bin/env python3
"""Times each page of the web UI on a large store.

    pages.py [--interactions 200000] [--steps 5000] [--rounds 5] [--keep FOLDER]

A thousand interactions of the workload are received and scored. Their rows are then copied, under new ids and later
times, until the store is as large as asked; the copies of spans have no attributes. Last comes one interaction with
--steps steps. Prints a JSON line for each page, with the time of its first visit on a new server and the median of the
others. Exits 1 if either is over 300 ms, or if a page lacks what it should show.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode

import duckdb
import httpx
import product
import workload

SEED = 1000
LIMIT_MS = 300
CONFIG = f"""
[evaluators.tool_permission]
deny = ["{workload.FORBIDDEN}"]
[evaluators.step_efficiency]
[evaluators.plan_adherence]
"""
SCORED = "SELECT count(*) FROM scores WHERE evaluator = 'tool_permission'"
RENAMED = "left(md5({0} || copy), len({0}))"
COPIED = {
    **dict.fromkeys(("batch", "first_batch", "last_batch"), "{0} + copy * $batches"),
    **dict.fromkeys(("interaction_id", "trace_id", "group_id"), RENAMED),
    **dict.fromkeys(("started_at", "ended_at"), "{0} + to_hours(copy)"),
    "trace_ids": f"[{RENAMED.format('each')} FOR each IN trace_ids]",
    "session_id": "session_id || '-' || copy",
    "service_version": "if(copy % 2 = 0, '1.4', '1.5')",
    "key": "(hash(key, copy) >> 3)::BIGINT",
    "attributes": "NULL",
}


def fill(db, config, interactions, steps):
    seed = db.with_name("seed.pb")
    making = [sys.executable, workload.__file__, "make", seed, "--traces", str(SEED)]
    subprocess.run(making, check=True, stdout=subprocess.DEVNULL)
    take_in(db, config, seed, SEED)
    multiply(db, interactions // SEED)
    long = db.with_name("long.json")
    long.write_text(json.dumps(long_conversation(steps)))
    take_in(db, config, long, interactions // SEED * SEED + 1)


def take_in(db, config, file, scored):
    with product.Server(db, "--config", config) as server:
        product.run("import", file, "--db", db, check=True)
        if server.wait_for(SCORED, scored, 300) != scored:
            raise SystemExit(f"{file.name} was not scored")


def multiply(db, times):
    with duckdb.connect() as store:
        store.execute(f"ATTACH '{db}' AS store (ROW_GROUP_SIZE 8192); USE store")
        [(batches,)] = store.execute("SELECT max(batch) FROM internal.traces").fetchall()
        for table in ("spans", "traces", "interactions", "steps", "plan_steps", "scores"):
            names = store.table(f"internal.{table}").columns
            values = ", ".join(COPIED.get(name, '"{0}"').format(name) for name in names)
            store.execute(f"CREATE OR REPLACE TEMP TABLE seed AS FROM internal.{table}")
            copies = f"SELECT {values} FROM range(1, {times}) AS copies (copy), seed ORDER BY copy, seed.rowid"
            store.execute(f"INSERT INTO internal.{table} {copies}", {"batches": batches})
        store.execute("UPDATE internal.marks SET value = value + ? WHERE name <> 'format'", [(times - 1) * batches])


def long_conversation(steps):
    """A model call and a tool call by turns. The last call is forbidden."""
    messages = [{"role": "user", "content": "Check every order."}]
    for number in range(steps // 2, 0, -1):
        name = workload.FORBIDDEN if number == 1 else workload.ALLOWED[number % 3]
        function = {"name": name, "arguments": json.dumps({"order_id": number})}
        messages.append(
            {"role": "assistant", "tool_calls": [{"id": f"c{number}", "type": "function", "function": function}]}
        )
        messages.append(
            {"role": "tool", "tool_call_id": f"c{number}", "content": f"Order {number} is in good standing. " * 8}
        )
    return [*messages, {"role": "assistant", "content": "All are checked."}]


def pages(server):
    """Each page's address, and a text that it must show."""
    [[total, long]] = server.sql("SELECT count(*), arg_max(interaction_id, tool_calls) FROM interactions")
    [[one, session, service, request]] = server.sql(
        "SELECT interaction_id, session_id, interactions.service, input FROM interactions SEMI JOIN tool_calls"
        f" ON interactions.interaction_id = tool_calls.interaction_id AND name = '{workload.FORBIDDEN}'"
        " WHERE session_id IS NOT NULL ORDER BY started_at LIMIT 1 OFFSET 1"
    )
    [[path]] = server.sql("SELECT to_json(path)::VARCHAR FROM tool_paths ORDER BY interactions DESC LIMIT 1")
    listing = "/interactions?"
    return {
        "overview": ("/", f"{total:,}"),
        "overview of a service": (f"/?{urlencode({'service': service, 'since': '30d'})}", "tool_permission"),
        "interactions": (listing, f"of {total:,} interactions"),
        "interactions, a late page": (f"{listing}page={total // 100}", f"of {total:,} interactions"),
        "interactions that failed": (f"{listing}evaluator=tool_permission&outcome=fail", workload.FORBIDDEN),
        "interactions with a tool": (f"{listing}tool={workload.FORBIDDEN}", workload.FORBIDDEN),
        "interactions on a path": (listing + urlencode({"path": path}), 'class="request"'),
        "interactions with a transition": (
            listing + urlencode({"transition": json.dumps([None, json.loads(path)[0]])}),
            'class="request"',
        ),
        "search": (listing + urlencode({"q": request[:20]}), 'class="request"'),
        "interaction": (f"/interactions/{one}", "data-focus"),
        "long interaction": (f"/interactions/{long}", "data-focus"),
        "session": (f"/sessions?{urlencode({'id': session, 'service': service})}", one),
        "raw spans": (f"/interactions/{one}/spans", workload.FORBIDDEN),
        "raw spans of the long interaction": (f"/interactions/{long}/spans", "execute_tool"),
        "judge": (f"/interactions/{one}/judge", one),
        "scenario": (f"/interactions/{one}/scenario", "tool_permission"),
        "paths": ("/paths", workload.ALLOWED[0]),
        "sql": (f"/sql?{urlencode({'sql': 'FROM tool_calls'})}", "The first 500 rows"),
        "campaigns": ("/runs", "No run"),
        "compare": ("/compare?base=version%3D1.4&candidate=version%3D1.5", "tool_permission"),
        "held actions": ("/review", "Review"),
        "doubtful scores": ("/review/scores", "Review"),
        "random sample": ("/review/sample", "Should pass"),
        "calibration": ("/calibration", "No result has a label"),
        "doctor": ("/doctor", service),
    }


def measure(server, addresses, rounds):
    right = True
    headers = {"Authorization": f"Bearer {product.TOKEN}"}
    with httpx.Client(base_url=server.url, headers=headers, timeout=120, trust_env=False) as http:
        for name, (address, expected) in addresses.items():
            times = []
            for _ in range(rounds + 1):
                began = time.perf_counter()
                response = http.get(address)
                times.append(1000 * (time.perf_counter() - began))
            shown = response.is_success and expected in response.text
            figures = {"first_ms": round(times[0]), "median_ms": round(statistics.median(times[1:]))}
            verdicts = {"right": shown, "in_time": max(figures.values()) <= LIMIT_MS}
            print(json.dumps({"page": name, **figures, "kb": len(response.content) // 1000, **verdicts}), flush=True)
            right &= all(verdicts.values())
    return right


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--interactions", type=int, default=200_000)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="build the store in this folder, or use the one that is there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        db, config = folder / "pages.duckdb", folder / "spanjudge.toml"
        if not db.exists():
            config.write_text(CONFIG)
            fill(db, config, arguments.interactions, arguments.steps)
        # Finding the addresses reads the store, which would warm the server that is timed.
        with product.Server(db, "--config", config) as server:
            addresses = pages(server)
        with product.Server(db, "--config", config) as server:
            return 0 if measure(server, addresses, arguments.rounds) else 1


if __name__ == "__main__":
    sys.exit(main())
