"""Campaigns: starting a run, following it, its report, and what moved between two."""

from collections import Counter
from pathlib import Path

from starlette.responses import Response

from spanjudge.campaigns import records, running
from spanjudge.web.launcher import Launcher
from spanjudge.web.paging import Page
from spanjudge.web.timeline import OUTCOMES
from spanjudge.web.visit import NotFound, Visit, redirect
from spanjudge_evaluators.campaigns import diff
from spanjudge_evaluators.campaigns.preflight import Selection
from spanjudge_evaluators.campaigns.record import Record, read_record, record_paths
from spanjudge_evaluators.campaigns.repeats import VERDICTS
from spanjudge_evaluators.campaigns.report import report_of
from spanjudge_storage.errors import SpanjudgeError

_RUNS_A_PAGE = 20
_ROWS_A_PAGE = 100
_WORST_FIRST = ("failed", "varied", "undecided", "no result", "passed")


def listing(launcher: Launcher, visit: Visit, problem: str | None = None) -> Response:
    config, launch = visit.app.config, launcher.latest()
    paths = record_paths(records.records_folder(config))
    page = Page(visit.number("page"), _RUNS_A_PAGE, len(paths))
    runs, unreadable = [], []
    for path in paths[page.span]:
        try:
            record = records.current(read_record(path), _store(visit), config)
            runs.append((path.stem, record.run, Counter(each.verdict for each in record.standings)))
        except SpanjudgeError as error:
            unreadable.append(str(error))
    return visit.page(
        "runs",
        400 if problem else 200,
        runs=runs,
        page=page,
        verdicts=VERDICTS,
        campaign=config.campaign,
        launch=launch if launch and launch.running else None,
        problem=problem or "\n".join(unreadable),
    )


def start(launcher: Launcher, visit: Visit) -> Response:
    """The form chooses scenarios and repeats. The target comes from the configuration alone."""
    config = visit.app.config
    tags = [tag.strip() for tag in visit.text("tags").split(",") if tag.strip()]
    try:
        repeats = visit.number("repeats", config.campaign.repeats)
        running.plan_of(config, Selection(tags), repeats=repeats)
        launcher.start([f"--repeats={repeats}", *(f"--tag={tag}" for tag in tags)])
    except SpanjudgeError as error:
        return listing(launcher, visit, str(error))
    return redirect("/runs/current")


def resume(launcher: Launcher, visit: Visit) -> Response:
    record = _record(visit, visit.request.path_params["name"])
    running.resumed_job(visit.app, visit.app.config, record)
    launcher.start([f"--resume={record.path}"], resumes=record.run.id)
    return redirect("/runs/current")


def stop(launcher: Launcher, visit: Visit) -> Response:
    launcher.stop()
    return redirect("/runs/current")


def follow(launcher: Launcher, visit: Visit) -> Response:
    """The run that was started here, until it ends. If the command failed, its messages stay on the page."""
    if (launch := launcher.latest()) is None:
        return redirect("/runs")
    is_running, which = launch.running, {"run": launch.run_id}
    if not is_running and launch.run_id and launch.process.returncode != 1:
        return redirect(f"/runs/{launch.run_id}")
    counts = visit.app.query("SELECT outcome, count(*) FROM trials WHERE run_id = $run GROUP BY outcome", which)
    planned = "SELECT sum(repeats)::BIGINT AS trials FROM runs JOIN scenarios USING (run_id) WHERE run_id = $run"
    latest = "FROM trials WHERE run_id = $run ORDER BY ended_at DESC, scenario_id, repeat LIMIT 15"
    return visit.page(
        "run_progress",
        launch=launch,
        is_running=is_running,
        outcomes=dict(zip(*counts.to_pydict().values(), strict=True)),
        planned=visit.app.query(planned, which)["trials"][0].as_py(),
        trials=visit.app.query(latest, which).to_pylist(),
    )


def report(visit: Visit) -> Response:
    name = visit.request.path_params["name"]
    record, summary = records.results(_record(visit, name), _store(visit), visit.app.config)
    last = records.last_before(record)
    standings = sorted(summary.standings, key=lambda each: _WORST_FIRST.index(each.verdict))
    page = Page(visit.number("page"), _ROWS_A_PAGE, len(standings))
    return visit.page(
        "run",
        name=name,
        run=record.run,
        summary=summary,
        report=report_of(summary, record, last),
        last=last and last.path.stem,
        standings=standings[page.span],
        page=page,
    )


def trials(visit: Visit) -> Response:
    """One scenario's trials, those that did not pass first."""
    name = visit.request.path_params["name"]
    if not visit.text("scenario"):
        return redirect(visit.request.url.path.removesuffix("/trials"))
    which = {"run": _record(visit, name).run.id, "scenario": visit.fields.get("scenario")}
    chosen = "run_id = $run AND scenario_id = $scenario"
    counts = f"SELECT count(*) AS trials, count(*) FILTER (outcome = 'pass') AS passed FROM trials WHERE {chosen}"
    scenarios = visit.app.query(f"FROM scenarios, ({counts}) WHERE {chosen}", which).to_pylist()
    if not scenarios:
        raise NotFound(f"this store holds no scenario {which['scenario']!r} of the run {which['run']}")
    page = Page(visit.number("page"), _ROWS_A_PAGE, scenarios[0]["trials"])
    rows = f"FROM trials WHERE {chosen} ORDER BY outcome = 'pass', repeat LIMIT {page.size} OFFSET {page.start}"
    return visit.page(
        "trials", name=name, scenario=scenarios[0], trials=visit.rows(rows, which), page=page, outcomes=OUTCOMES
    )


def difference(visit: Visit) -> Response:
    base, candidate = (
        records.current(_record(visit, visit.text(side)), _store(visit), visit.app.config)
        for side in ("base", "candidate")
    )
    found = diff.compare(base, candidate)
    page = Page(visit.number("page"), _ROWS_A_PAGE, len(found.moves))
    runs = {"base": base.run, "candidate": candidate.run}
    return visit.page("run_diff", diff=found, runs=runs, moves=found.moves[page.span], page=page)


def _record(visit: Visit, name: str) -> Record:
    """Only a record in the campaign's own folder, whatever the name."""
    for path in record_paths(records.records_folder(visit.app.config)):
        if path.stem == name:
            return read_record(path)
    raise NotFound(f"there is no run {name!r}")


def _store(visit: Visit) -> Path:
    assert visit.app.store.path is not None
    return visit.app.store.path
