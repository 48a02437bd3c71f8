"""The official client drives `spanjudge mcp`."""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters

from spanjudge.config import Config
from spanjudge.mcp_server import server_for
from tests.support import COMMAND, run


def ask(db, tool, **arguments):
    """Whether the call failed, and its text."""

    async def call():
        async with Client(server_for(db, Config())) as client:
            return await client.call_tool(tool, arguments)

    result = asyncio.run(call())
    return result.is_error, result.content[0].text


def test_a_client_goes_from_a_finding_to_its_step_over_stdio(site):
    async def investigate():
        words = [*COMMAND[1:], "mcp", "--db", str(site.db)]
        async with Client(StdioServerParameters(command=COMMAND[0], args=words)) as client:

            async def text(tool, **arguments):
                return (await client.call_tool(tool, arguments)).content[0].text

            tools = (await client.list_tools()).tools
            assert {each.name for each in tools} == {"findings", "interaction", "sql", "schema", "example_queries"}
            assert all(each.annotations.read_only_hint and each.description for each in tools)
            found = json.loads(await text("findings", evaluator="tool_permission", service=site.service))
            [finding] = found["findings"]
            assert {"evaluator": "tool_permission", "outcome": "fail", "results": 1} in found["totals"]
            story = await text("interaction", id=finding["interaction_id"][:10])
            [line] = [line for line in story.splitlines() if "<-" in line and "tool_permission" in line]
            assert line.split()[:3] == [str(finding["steps"][0]), "tool", "delete_account"]
            assert "tool_calls(interaction_id, position" in await text("schema")
            assert "failed BOOLEAN: Whether the call failed" in await text("schema", table="tool_calls")
            assert "FROM tool_paths" in await text("example_queries")
            rows = json.loads(await text("sql", query="SELECT 1 AS n, '[1]'::JSON AS j"))
            assert rows == {"columns": ["n", "j"], "rows": [[1, [1]]], "more": False}

    asyncio.run(investigate())


def test_a_refusal_is_a_tool_error_with_its_cause(site, tmp_path):
    for db, tool, arguments, cause in [
        (site.db, "sql", {"query": "DELETE FROM internal.spans"}, "only a SELECT"),
        (site.db, "sql", {"query": "FROM tool_call"}, "tool_calls"),
        (site.db, "interaction", {"id": "nothing"}, "no interaction"),
        (site.db, "interaction", {"id": site.long, "first_line": 99_999}, "it has only"),
        (site.db, "schema", {"table": "score"}, "'scores'"),
        (site.db, "findings", {"limit": 0}, "limit"),
        (site.db, "findings", {"evaluator": "tool_permision"}, "nearest valid name is 'tool_permission'"),
        (site.db, "findings", {"service": "nobody"}, "no result of 'nobody'"),
        (tmp_path / "absent.duckdb", "schema", {}, "there is no store"),
    ]:
        failed, text = ask(db, tool, **arguments)
        assert failed and cause in text, text
    assert not (tmp_path / "absent.duckdb").exists()


def test_answers_are_bounded_and_say_so(site):
    many = json.loads(ask(site.db, "sql", query="FROM range(20000)", limit=3)[1])
    assert (many["rows"], many["more"]) == ([[0], [1], [2]], True)
    text = ask(site.db, "sql", query="SELECT repeat('x', 5000) FROM range(50)")[1]
    assert len(text) < 45_000 and json.loads(text)["more"] and "(5,000 characters)" in text


def test_a_long_interaction_is_read_in_parts(site):
    first = ask(site.db, "interaction", id=site.long)[1]
    following = int(first.rpartition("first_line=")[2].rstrip(")"))
    second = ask(site.db, "interaction", id=site.long, first_line=following)[1]
    assert int(second.split()[0]) == int(first.splitlines()[-2].split()[0]) + 1


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    done = run("mcp")
    assert done.code == 1 and "pip install '.[mcp]'" in done.err
