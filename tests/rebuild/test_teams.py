"""AutoGen's teams, whose members run in a trace each, or side by side under a plain span."""

import json

from spanjudge.backend import open_backend
from spanjudge.config import Config
from spanjudge_storage.telemetry import Link, Origin, Telemetry
from tests.rebuild.spans import agent, chat, every, one, says, span, system, tool

RUNTIME, CORE = Origin({}, "autogen SingleThreadedAgentRuntime"), Origin({}, "autogen-core")
TEAM = "2750838f-3e03-409d-a2d1-abcb600739ed"


def delivery(parent, verb, to, start, cause=None):
    links = [Link(cause.trace_id, cause.span_id, {})] if cause else []
    return span(parent, f"autogen {verb} {to}_{TEAM}.({TEAM})-T", start, start + 9, origin=RUNTIME, links=links)


def team_run(parent, start, *members):
    records = [cause := delivery(parent, "send", "SwarmGroupChatManager", start)]
    for place, name in enumerate(members):
        at = start + 10 + 20 * place
        asked = delivery(parent, "publish", name, at, cause)
        run = agent(asked, name, at + 1, at + 8, origin=CORE)
        cause = delivery(parent, "publish", "group_topic", at + 10, asked)
        records += [asked, run, tool(run, at + 2, "lookup"), cause]
    return records


def counted(*records):
    return [(each.interaction.agent, each.interaction.tool_calls) for each in every(*records)]


def test_each_run_of_a_team_is_one_interaction():
    for request in (None, span(None, "request", 0, 1000)):
        runs = *team_run(request, 0, "support", "support", "billing"), *team_run(request, 100, "support", "billing")
        assert counted(request, *runs) == [("support", 3), ("support", 2)]


def test_runs_of_an_agent_outside_a_team_stay_apart():
    request = span(None, "request", 0, 1000)
    runs = [agent(request, start=start, end=start + 5, origin=CORE) for start in (0, 10)]
    assert len(every(request, *runs)) == 2


def test_a_teams_traces_find_each_other_when_each_span_arrives_alone():
    with open_backend(None, Config()) as backend:
        for each in reversed(team_run(None, 0, "support", "billing")):
            backend.ingest(Telemetry([each], []))
            backend.settle()
        assert backend.query("SELECT tool_calls FROM interactions").to_pylist() == [{"tool_calls": 2}]


def test_the_request_is_the_task_and_not_the_prompt_that_picks_a_speaker():
    opening, *rest = team_run(None, 0, "support")
    received = span(opening, "autogen process", 1, 8, {"message": json.dumps({"messages": [{"content": "Help me."}]})})
    picking = chat(received, 2, [system("Pick a role.")], says("support"))
    assert one(opening, received, picking, *rest).interaction.input == "Help me."
