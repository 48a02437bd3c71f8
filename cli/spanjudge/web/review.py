"""What people decide: held actions and labels, and how evaluators fare against those labels."""

from datetime import UTC, datetime
from typing import Any, cast

from starlette.responses import Response

from spanjudge import stories
from spanjudge.web.paging import Page
from spanjudge.web.selection import choices
from spanjudge.web.story import session_turns
from spanjudge.web.timeline import Timeline, timelines
from spanjudge.web.visit import Visit, redirect
from spanjudge_evaluators.calibration.agreement import estimate
from spanjudge_evaluators.calibration.labels import Verdict
from spanjudge_evaluators.calibration.pairing import calibrate, to_label
from spanjudge_evaluators.guard import doubts, queue
from spanjudge_storage.errors import SpanjudgeError
from spanjudge_storage.kept_telemetry import among

_QUEUED = 100
_SAMPLE = 20
_TURNS_SHOWN = 25
_STEPS_SHOWN = 60
_DISAGREEMENTS_SHOWN = 20


def held(visit: Visit, problem: str | None = None) -> Response:
    """One held action at a time, the first to expire first."""
    waiting = queue.held_actions(visit.app, _QUEUED).to_pylist()
    page = _place(visit, waiting)
    item = waiting[page.start] if waiting else None
    return visit.page(
        "held",
        400 if problem else 200,
        item=item,
        page=page,
        problem=problem,
        seconds_left=item and (item["expires_at"] - datetime.now(UTC)).total_seconds(),
        ended=visit.rows("FROM held_actions WHERE status <> 'pending' ORDER BY created_at DESC LIMIT 10"),
    )


def decide(visit: Visit) -> Response:
    try:
        if (verdict := visit.text("verdict")) not in ("approve", "deny"):
            raise SpanjudgeError("the verdict is approve or deny")
        visit.app.call("review", id=visit.text("id"), approve=verdict == "approve", **_signature(visit))
    except SpanjudgeError as error:
        return held(visit, str(error))
    return redirect(visit.here())


def doubtful(visit: Visit) -> Response:
    return _queue(visit, stories.records(doubts.doubtful_scores(visit.app, _QUEUED)), tab="Doubtful scores")


def sample(visit: Visit) -> Response:
    """Of one evaluator at a time, so that the labeller keeps one criterion in mind."""
    evaluators = choices(visit.app, "(FROM scores WHERE outcome IN ('pass', 'fail'))", "evaluator")
    chosen = [visit.text("evaluator")] if visit.text("evaluator") else evaluators[:1]
    return _queue(visit, to_label(visit.app, _SAMPLE, chosen).to_pylist(), tab="Random sample", evaluators=evaluators)


def label(visit: Visit) -> Response:
    doubts.label_score(
        visit.app,
        visit.text("interaction_id") or visit.text("session_id"),
        visit.text("evaluator"),
        cast(Verdict, visit.text("label")),
        visit.app.sanitizer.text,
        step=visit.number("step") if visit.text("step") else None,
        service=visit.fields.get("service"),
        source="web",
        **_signature(visit),
    )
    return redirect(visit.text("back"))


def calibration(visit: Visit) -> Response:
    found = calibrate(visit.app)
    pairs = [pair for each in found.calibrations for pair in each.disagreements[:_DISAGREEMENTS_SHOWN]]
    requests = _requests(visit, [pair.subject.interaction_id for pair in pairs if pair.subject.interaction_id])
    return visit.page("calibration", found=found, estimate=estimate, requests=requests, most=_DISAGREEMENTS_SHOWN)


def _requests(visit: Visit, ids: list[str]) -> dict[str, str | None]:
    """The start of the user's text, by interaction."""
    wanted, listed = "interaction_id IN (SELECT unnest($ids::VARCHAR[]))", {"ids": ids}
    batches = visit.app.query(f"SELECT DISTINCT batch FROM internal.interactions WHERE {wanted}", listed)["batch"]
    if not batches:
        return {}
    rows = visit.app.query(
        "SELECT interaction_id, left(input, 200) FROM internal.interactions"
        f" WHERE {among(zip(batches.to_pylist()))} AND {wanted}",
        listed,
    )
    return dict(zip(*rows.to_pydict().values(), strict=True))


def _queue(visit: Visit, scores: list[dict[str, Any]], **heading: object) -> Response:
    """One score at a time. A labelled one leaves the queue, so the same address then shows the next."""
    if not scores:
        return visit.page("queue", item=None, **heading)
    page = _place(visit, scores)
    item = scores[page.start]
    if item["interaction_id"]:
        turns = timelines(stories.find(visit.app, item["interaction_id"]))
    else:
        session = {"session": item["session_id"], "service": item["service"]}
        turns = session_turns(visit, session, Page(1, _TURNS_SHOWN, _TURNS_SHOWN))
    # Other findings would sway the label.
    shown = [item] if "outcome" in item else []
    return visit.page(
        "queue",
        **heading,
        item=item,
        page=page,
        turns=[Timeline(turn.trajectory, shown if item["interaction_id"] else []) for turn in turns],
        most_steps=_STEPS_SHOWN,
        latest=visit.rows("FROM labels WHERE source = 'web' ORDER BY created_at DESC LIMIT 1"),
    )


def _place(visit: Visit, waiting: list[dict[str, Any]]) -> Page:
    """Past the end of a queue that has shrunk, its last item."""
    return Page(max(1, min(visit.number("page"), len(waiting))), 1, len(waiting))


def _signature(visit: Visit) -> dict[str, str | None]:
    return {name: visit.text(name) or None for name in ("by", "note")}
