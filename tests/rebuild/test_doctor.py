import json
from typing import get_args

import pytest

from spanjudge.backend import open_backend
from spanjudge.config import Config
from spanjudge_collector.doctor.advice import ADVICE
from spanjudge_collector.rebuild.gaps import Gap
from spanjudge_storage.telemetry import Origin, Telemetry
from tests.rebuild import captures
from tests.rebuild.spans import log, span
from tests.support import run


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    def of(service, attributes):
        return span(None, "acme.act", 0, 1, attributes, origin=Origin({"service.name": service}))

    path = tmp_path_factory.mktemp("doctor") / "store.duckdb"
    with open_backend(path, Config()) as backend:
        for name in ("pydantic-ai-no-content/plan-deviation", "strands/simple"):
            backend.ingest(captures.load(name))
        backend.ingest(
            Telemetry([of("web\x1b[2J", {}), of("acme", {"acme.tool.name": "x"})], [log(of("cli", {}), "note")])
        )
        backend.settle()
    return path


def test_each_service_is_told_what_it_lacks_and_how_to_turn_it_on(db):
    rows = {(row["service"], row["gap"]): row for row in run("doctor", "--db", db, "--format", "json").rows}
    arguments = rows["pydantic-ai-no-content", "no_arguments"]
    assert "step_efficiency" in arguments["blocks"] and "include_content=True" in arguments["fix"]
    assert "plan_adherence" in rows["pydantic-ai-no-content", "no_plan_text"]["blocks"]
    assert "acme.act" in json.dumps(rows["acme", "unread_spans"])
    assert {("strands", None), ("web\x1b[2J", "no_agent"), ("cli", "no_spans")} <= rows.keys()


def test_the_table_is_safe_for_a_terminal(db):
    done = run("doctor", "--db", db)
    assert (done.code, "\x1b" in done.out) == (0, False)
    assert "strands: 1 interaction\n  lacks nothing" in done.out


def test_a_recorded_conversation_is_not_told_to_change_its_instrumentation(tmp_path):
    (file := tmp_path / "chat.json").write_text('[{"role": "user", "content": "Hi"}, {"role": "assistant"}]')
    run("import", file, "--db", tmp_path / "s.duckdb")
    rows = run("doctor", "--db", tmp_path / "s.duckdb", "--format", "json").rows
    assert {row["gap"] for row in rows if "wrote the file" in row["fix"]} >= {"no_output", "no_usage"}


def test_every_gap_has_advice():
    assert set(ADVICE) == set(get_args(Gap))
