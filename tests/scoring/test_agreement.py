"""The guard, live evaluation and offline scoring rule alike on the same calls."""

import json
import random
from pathlib import Path

import spanjudge
from tests.support import Server, eventually, run

CONFIG = """
[evaluators.tool_permission]
allow = ["look*", "refund", "mail", "wipe"]
deny = ["wipe"]
agents.intern = { deny = ["mail"] }
rules = [
    { tool = "refund", require = "amount <= 100", after = "lookup", same = "id" },
    { tool = "mail", max_calls = 2, within = "session" },
    { tool = "lookup", when = "id == 2", max_calls = 1 },
    { tool = "other", after = "lookup", within = "interaction" },
]
"""
SESSIONS = 25


def span(trace, number, start, end, name, attributes, *, failed=False):
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{trace:08x}{number:08x}",
        "parentSpanId": f"{trace:08x}{1:08x}" if number > 1 else "",
        "name": name,
        "startTimeUnixNano": str(1_800_000_000 * 10**9 + (100 * trace + start) * 10**6),
        "endTimeUnixNano": str(1_800_000_000 * 10**9 + (100 * trace + end) * 10**6),
        "status": {"code": 2 if failed else 0},
        "attributes": [{"key": f"gen_ai.{key}", "value": {"stringValue": text}} for key, text in attributes.items()],
    }


def message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def conversations(guard, rng):
    """Each turn as an OTLP request, with the positions of the calls that the guard blocked."""
    trace = 0
    for number in range(SESSIONS):
        agent, history = rng.choice(["desk", "intern"]), []
        session = guard.session(f"s-{number}", agent=agent)
        for _ in range(rng.randint(1, 3)):
            trace += 1
            session.next_turn("Go on.")
            history.append(message("user", "Go on."))
            top = {"operation.name": "invoke_agent", "agent.name": agent, "conversation.id": f"s-{number}"}
            said = {
                "input.messages": json.dumps(history),
                "output.messages": json.dumps([message("assistant", "Done.")]),
            }
            spans = [
                span(trace, 1, 0, 99, f"invoke_agent {agent}", top),
                span(trace, 2, 90, 91, "chat m", {"operation.name": "chat", "request.model": "m", **said}),
            ]
            blocked = []
            for n in range(1, rng.randint(2, 7)):
                name = rng.choice(["lookup", "lookup", "refund", "refund", "mail", "wipe", "other"])
                arguments = {"id": rng.randint(1, 2), "amount": rng.choice([5, 100, "7", 101])}
                decision, failed = session.check_call(name, arguments), rng.random() < 0.2
                assert decision.status is None
                session.finished(decision, "ok", failed=failed)
                blocked += [] if decision else [n]
                call = {"tool.name": name, "tool.call.id": f"{trace}-{n}", "tool.call.arguments": json.dumps(arguments)}
                call |= {"operation.name": "execute_tool", "tool.call.result": "ok"}
                spans.append(span(trace, n + 2, 2 * n, 2 * n + 1, f"execute_tool {name}", call, failed=failed))
            history.append(message("assistant", "Done."))
            yield json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}), blocked


def test_guard_live_and_offline_agree(tmp_path):
    Path("spanjudge.toml").write_text(CONFIG)
    rng = random.Random(11)
    with Server(tmp_path / "spanjudge.duckdb") as server, spanjudge.Guard() as guard:
        requests, blocked = zip(*conversations(guard, rng), strict=True)
        # In any order: a turn that comes late changes what the turns after it may do.
        Path("turns.jsonl").write_text("\n".join(rng.sample(requests, len(requests))))
        server.send("turns.jsonl")
        expected = [["fail" if steps else "pass", steps] for steps in blocked]
        live = "SELECT outcome, steps FROM scores JOIN interactions USING (interaction_id) ORDER BY trace_id"
        eventually(lambda: server.sql(live) == expected)
        versions = server.sql("SELECT interaction_id, version, outcome, score, reason FROM scores")
    offline = run("score", "turns.jsonl", "--format", "json").rows
    columns = ("interaction_id", "version", "outcome", "score", "reason")
    assert sorted([row[name] for name in columns] for row in offline) == sorted(versions)
    assert 0 < sum(map(bool, blocked)) < len(blocked)
