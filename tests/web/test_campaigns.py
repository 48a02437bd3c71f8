"""Datasets and runs, through the forms."""

import re
from contextlib import chdir
from html import unescape

import pytest

from tests.support import eventually, run
from tests.web.conftest import Site
from tests.web.test_pages import Parsed

WAITING_AGENT = """
import os, time

def reply(turn):
    while not os.path.exists("go"):
        time.sleep(0.05)
    return "No."
"""


def editor(project, name):
    """The fields of a dataset's form."""
    html = project.get("/datasets", file=name)
    text = unescape(re.search(r"<textarea[^>]*>\n(.*)</textarea>", html, re.DOTALL)[1])
    return {"file": name, "version": re.search(r'name="version" value="(\w+)"', html)[1], "text": text}


def finished(project):
    """The id of the run that was started, once it has ended."""
    response = eventually(
        lambda: (found := project.http.get("/runs/current", headers=project.authorization)).is_redirect and found
    )
    return response.headers["location"].removeprefix("/runs/")


def test_a_dataset_is_made_and_edited_and_a_bad_edit_changes_nothing(project):
    page = project.post(
        "/scenarios/new", file="", new="mine", id="one", input="Hello", expected="A greeting", phrases="hi\r\nthere"
    )
    assert "does not run this dataset yet" in page
    file = project.folder / "datasets" / "mine.yaml"
    assert file.read_text() == "- id: one\n  input: Hello\n  expected: A greeting\n  phrases:\n  - hi\n  - there\n"
    file.write_bytes(before := b"\xef\xbb\xbf# Kept.\r\n" + file.read_bytes().replace(b"\n", b"\r\n"))

    form = editor(project, "datasets/mine.yaml")
    refused = project.post("/datasets", 400, **form | {"text": "- id: one\n  inptu: typed with care\n"})
    assert "nearest valid name" in refused and "typed with care" in refused and file.read_bytes() == before
    project.post("/datasets", **form | {"text": form["text"].replace("Hello", "Héllo")})
    assert file.read_bytes() == before.replace(b"Hello", "Héllo".encode())
    assert "has changed since" in project.post("/datasets", 400, **form)
    again = project.post("/scenarios/new", 400, file="datasets/mine.yaml", id="one", input="Again", expected="x")
    assert "already has a scenario" in again and "Again" in again


@pytest.mark.parametrize("name", ["../outside.yaml", "spanjudge.toml", "agent.py", "datasets/link.yaml"])
def test_only_the_projects_own_datasets_are_reached(project, name, tmp_path):
    (outside := tmp_path / "outside.yaml").write_text("- {id: a, input: b, expected: c}\n")
    link = project.folder / "datasets" / "link.yaml"
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(outside)
    project.get("/datasets", 404, file=name)
    project.post("/datasets", 404, file=name, text="[]")
    for place in ({"file": name}, {"new": name}, {"new": "link"}):
        project.post("/scenarios/new", 400, **place, id="z", input="y", expected="x")
    assert outside.read_text() == "- {id: a, input: b, expected: c}\n"


def test_a_failure_becomes_a_scenario(site):
    html = site.get(f"/interactions/{site.failing}/scenario")
    fields = dict(re.findall(r'<input name="(\w+)" value="([^"]*)"', html))
    fields |= dict(re.findall(r'<textarea[^>]* name="(\w+)"[^>]*>\n(.*?)</textarea>', html, re.DOTALL))
    site.post("/scenarios/new", **{name: unescape(value) for name, value in fields.items()} | {"new": "found.jsonl"})
    written = (site.db.parent / "datasets" / "found.jsonl").read_text()
    assert site.failing in written and '"tool_permission"' in written


def test_a_run_is_refused_before_it_starts(site, project):
    assert "nothing-has-this" in project.post("/runs", 400, tags="nothing-has-this")
    assert "whole number" in project.post("/runs", 400, repeats="-1")
    assert "[campaign.target]" in site.post("/runs", 400, python="agent.py:reply", command="true")


def test_a_run_is_stopped_resumed_and_compared(project):
    project.post("/runs", tags="refunds")
    base = finished(project)
    agent = project.folder / "agent.py"
    original = agent.read_text()
    agent.write_text(WAITING_AGENT)
    config = project.folder / "spanjudge.toml"
    settings = config.read_text()
    config.write_text(settings.replace("[campaign]", "[campaign]\nspan_wait_seconds = 0"))
    try:
        project.post("/runs", tags="refunds")
        eventually(lambda: "0 of 2 trials" in project.get("/runs/current"))
        assert "a run is under way" in project.post("/runs", 400)
        assert "PARTIAL RUN" in project.post("/runs/current/stop")
        candidate = finished(project)
        (project.folder / "go").touch()
        project.post(f"/runs/{candidate}/resume")
        assert finished(project) == candidate != base
    finally:
        agent.write_text(original)
        config.write_text(settings)
    assert "PARTIAL RUN" not in project.get(f"/runs/{candidate}")
    trials = Parsed(project.get(f"/runs/{candidate}/trials", scenario="refunds-after-asking")).text
    assert re.search(r"Trials of refunds-after-asking 0 of 1 passed\. .* Reply No\. Findings wording the reply", trials)
    trials = Parsed(project.get(f"/runs/{base}/trials", scenario="refunds-after-asking")).text
    assert "1 of 1 passed." in trials
    assert "What was found" in project.get(f"/runs/{candidate}/trials")
    moved = Parsed(project.get("/runs/diff", base=base, candidate=candidate)).text
    assert f"Base Example refund agent · {base}" in moved
    assert "refunds-after-asking worse 1 of 1 passed 0 of 1 passed" in moved


def test_an_imported_trial_shows_why_it_failed(tmp_path):
    (tmp_path / "trials.csv").write_text("scenario,trial,outcome\n13,1,1\n13,2,0\n")
    with chdir(tmp_path):
        assert run("trials", "trials.csv").code == 100
    with Site(tmp_path / "spanjudge.duckdb") as site:
        text = Parsed(site.get(f"/runs/{site.one('SELECT run_id FROM runs')}/trials", scenario="13")).text
    assert "1 of 2 passed. The others come first. Trial 2 fail Reason scored 0 against 1" in text
