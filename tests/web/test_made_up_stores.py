"""Pages of made-up stores, drawn in this process so that their caps can be lowered."""

import re
from datetime import UTC, datetime
from itertools import product
from types import SimpleNamespace

import pyarrow as pa
import pytest
from starlette.requests import Request

from spanjudge.web import listing, overview, paths, slices, story
from spanjudge.web.visit import Visit
from spanjudge_storage.tables import Change
from tests.checks.stores import Traffic
from tests.web.test_pages import Parsed


def visit_of(store, path_params=None, **fields):
    request = Request({"type": "http", "path": "/", "query_string": b"", "headers": [], "path_params": path_params})
    return Visit(SimpleNamespace(app=store), request, fields)


def read(page, store, **fields):
    return Parsed(page.show(visit_of(store, **fields)).body.decode()).text


def test_the_page_of_paths_agrees_with_the_views(monkeypatch):
    traffic, shown = Traffic(), {}
    for number, tools in enumerate(each for size in range(5) for each in product("abc", repeat=size)):
        for repeat in range(number % 3 + 1):
            traffic.add(tools=tools, tone=("pass", "fail", "abstain")[(number // 3 + repeat) % 3])
    traffic.add(known=False, tone="fail")
    monkeypatch.setattr(paths, "_PATHS_SHOWN", 1000)
    monkeypatch.setattr(Visit, "page", lambda _, template, **values: shown.update(values))
    with traffic.stored() as store:
        paths.show(visit_of(store))
        assert shown["paths"] == store.query("FROM tool_paths ORDER BY interactions DESC, path").to_pylist()
        assert shown["transitions"] == store.query("FROM tool_transitions ORDER BY 3 DESC, 1, 2").to_pylist()
    assert (shown["different"], shown["sampled"]) == (121, False)


@pytest.mark.parametrize(
    ("most", "summary", "taken"),
    [(3, "3 paths in 12 interactions", 10), (2, "2 paths in the latest 2 interactions", 1)],
)
def test_paths_leave_older_traffic_out_only_when_it_is_very_varied(monkeypatch, most, summary, taken):
    traffic = Traffic()
    for tools in ["b", *["a"] * 10, "c"]:
        traffic.add(tools=tools, tone="pass")
    monkeypatch.setattr(paths, "_MOST_SHAPES", most)
    with traffic.stored() as store:
        assert summary in read(paths, store)
        assert re.search(rf" {taken} interactions?$", read(listing, store, path='["a"]'))


@pytest.mark.parametrize(("most", "note", "counted"), [(4, "", 12), (3, "Among the latest 3. ", 3)])
def test_causes_leave_older_failures_out_only_when_reasons_are_very_varied(monkeypatch, most, note, counted):
    traffic = Traffic()
    for number in range(12):
        traffic.score("tone", "fail", interaction_id=traffic.add(), reason=f"order {number % 4} was lost")
    monkeypatch.setattr(overview, "_MOST_REASONS", most)
    with traffic.stored() as store:
        assert f"Commonest failures {note}order # was lost tone {counted} " in read(overview, store)


def test_causes_keep_to_the_period():
    traffic = Traffic()
    for day, session in ((400, "old"), (500, "new"), (500, "new")):
        traffic.add(day=day, session=session, tone="fail")
    for session in ("old", "new"):
        traffic.score("whole", "fail", session_id=session)
    with traffic.stored() as store:
        assert "it is a fail tone 2 it is a fail whole 1 " in read(overview, store, since="1971-04-01")


def test_the_judges_tab_marks_a_faulty_reply_and_one_about_another_interaction():
    traffic = Traffic()
    asked, alike = traffic.add(tone="pass"), traffic.add(tone="pass")
    call = {"call_id": "c", "created_at": datetime(2026, 1, 1, tzinfo=UTC)}
    made = call | {"interaction_id": asked, "model": "m", "questions": ["tone", "style"], "fault": "style: no answer"}
    verdict = call | {"interaction_id": alike, "key": "k", "question": "tone"}
    with traffic.stored() as store:
        store.write(
            Change("judge_calls", pa.Table.from_pylist([made])), Change("verdicts", pa.Table.from_pylist([verdict]))
        )
        own, shared = (
            Parsed(story.judge_calls(visit_of(store, {"id": each})).body.decode()).text for each in (asked, alike)
        )
    assert "What could not be used: style: no answer" in own
    assert "another interaction" in shared and "another interaction" not in own


def test_a_comparison_says_when_it_reads_only_the_latest_and_can_read_all(monkeypatch):
    traffic = Traffic()
    for version in "12" * 5:
        traffic.add(version, tone="pass")
    monkeypatch.setattr(slices, "_SAMPLE", 3)
    with traffic.stored() as store:
        latest, whole = (read(slices, store, base="version=1", candidate="version=2", all=each) for each in ("", "1"))
    assert "the latest 3 interactions" in latest and "100% of 3 " in latest
    assert "the latest" not in whole and "100% of 5 " in whole
