"""One interaction or session: its steps, what the judge was asked about it, and its raw spans."""

from typing import Any

import orjson
from starlette.responses import Response

from spanjudge import stories
from spanjudge.stories import Story
from spanjudge.web.paging import Page
from spanjudge.web.timeline import Timeline, timelines
from spanjudge.web.visit import NotFound, Visit, link, redirect
from spanjudge.web.wording import FIRST_REAL_TIME
from spanjudge_collector.doctor.advice import ADVICE
from spanjudge_storage.errors import SpanjudgeError, Unavailable

_STEPS_A_PAGE = 150
_TURNS_A_PAGE = 25
_STEPS_A_TURN = 40
_SPANS_A_PAGE = 50
_JUDGE_CALLS_SHOWN = 20

_IN_SESSION = "session_id = $session AND service IS NOT DISTINCT FROM $service"
_ITS_OWN = f"interaction_id = $id OR interaction_id IS NULL AND {_IN_SESSION}"


def interaction(visit: Visit) -> Response:
    """Opens on the step that the address names, or else on the first that a failure rests on."""
    story = _found(visit)
    about = story.turns[0].interaction
    if story.session_id is not None or (len(story.turns) > 1 and about.session_id is not None):
        return redirect(link("/sessions", id=about.session_id, service=about.service))
    if len(story.turns) > 1:
        return redirect(link("/interactions", q=about.trace_id))
    turn = timelines(story)[0]
    focus = visit.number("step") if visit.text("step") else next(iter(turn.offending), None)
    number = visit.number("page", ((focus or 1) - 1) // _STEPS_A_PAGE + 1)
    session = {"session": about.session_id, "service": about.service}
    return visit.page(
        "interaction",
        turn=turn,
        focus=focus,
        page=Page(number, _STEPS_A_PAGE, len(turn.trajectory.steps)),
        place=_place_in_session(visit, session, about.interaction_id),
        session_scores=_session_scores(visit, session),
        labels=_labels(visit, session | {"id": about.interaction_id}),
        lacks=[advice.lacks for gap, advice in ADVICE.items() if gap in about.gaps],
        history=orjson.loads(about.history or "[]"),
    )


def session(visit: Visit) -> Response:
    which = {"session": visit.fields.get("id"), "service": visit.fields.get("service") or None}
    totals = visit.rows(f"FROM sessions WHERE {_IN_SESSION}", which)
    if not totals:
        raise NotFound(f"the store has no session {which['session']!r} of the service {which['service']!r}")
    [about] = totals
    page = Page(visit.number("page"), _TURNS_A_PAGE, about["interactions"])
    return visit.page(
        "session",
        about=about,
        turns=session_turns(visit, which, page),
        page=page,
        most_steps=_STEPS_A_TURN,
        session_scores=_session_scores(visit, which),
        labels=_labels(visit, which | {"id": None}),
    )


def session_by_id(visit: Visit) -> Response:
    """Where several services use the id, their turns are listed."""
    session_id = visit.request.path_params["id"]
    found = visit.rows("SELECT DISTINCT service FROM interactions WHERE session_id = $id", {"id": session_id})
    if len(found) > 1:
        return redirect(link("/interactions", q=session_id))
    return redirect(link("/sessions", id=session_id, service=found[0]["service"] if found else None))


def session_turns(visit: Visit, session: dict[str, Any], page: Page) -> list[Timeline]:
    turns = f"SELECT batch, interaction_id FROM internal.interactions WHERE {_IN_SESSION}"
    window = f"ORDER BY started_at, interaction_id LIMIT {page.size} OFFSET {page.start}"
    scope = stories.scope_of(visit.app, f"{turns} {window}", session)
    return timelines(stories.story_of(scope, None, None)) if scope else []


def judge_calls(visit: Visit) -> Response:
    """A verdict may have come from a call about another interaction with the same content."""
    turn = timelines(_found(visit))[0]
    about = turn.trajectory.interaction
    calls = visit.app.query(
        f"FROM judge_calls WHERE {_ITS_OWN} OR call_id IN (SELECT call_id FROM verdicts WHERE {_ITS_OWN})"
        f" ORDER BY created_at DESC LIMIT {_JUDGE_CALLS_SHOWN}",
        {"id": about.interaction_id, "session": about.session_id, "service": about.service},
    )
    return visit.page("judge_calls", turn=turn, calls=calls.to_pylist())


def spans(visit: Visit) -> Response:
    """Opens on the span that the address names."""
    story = _found(visit)
    order = story.scope.query("SELECT span_id FROM spans ORDER BY started_at, trace_id, span_id")["span_id"].to_pylist()
    focus = visit.text("span")
    number = visit.number("page", order.index(focus) // _SPANS_A_PAGE + 1 if focus in order else 1)
    page = Page(number, _SPANS_A_PAGE, len(order))
    rows = story.scope.query(
        "SELECT *, if(started_at >= $real::TIMESTAMPTZ, epoch(ended_at - started_at), NULL) AS seconds FROM spans"
        " WHERE span_id IN (SELECT unnest($ids::VARCHAR[])) ORDER BY started_at, trace_id, span_id",
        {"ids": order[page.span], "real": str(FIRST_REAL_TIME)},
    )
    return visit.page("spans", turn=timelines(story)[0], spans=stories.records(rows), page=page, focus=focus)


def _found(visit: Visit) -> Story:
    try:
        return stories.find(visit.app, visit.request.path_params["id"])
    except Unavailable:
        raise
    except SpanjudgeError as error:
        raise NotFound(str(error)) from None


def _place_in_session(visit: Visit, session: dict[str, Any], interaction_id: str) -> dict[str, Any] | None:
    places = visit.app.query(
        f"""
        SELECT row_number() OVER turns AS number, count(*) OVER () AS total,
               lag(interaction_id) OVER turns AS previous, lead(interaction_id) OVER turns AS next
        FROM interactions WHERE {_IN_SESSION}
        WINDOW turns AS (ORDER BY started_at, interaction_id) QUALIFY interaction_id = $id
        """,
        session | {"id": interaction_id},
    )
    return next(iter(places.to_pylist()), None)


def _session_scores(visit: Visit, session: dict[str, Any]) -> list[dict[str, Any]]:
    found = f"FROM scores WHERE interaction_id IS NULL AND {_IN_SESSION} ORDER BY outcome <> 'fail', evaluator"
    return visit.rows(found, session)


def _labels(visit: Visit, parameters: dict[str, Any]) -> list[dict[str, Any]]:
    return visit.rows(f"FROM labels WHERE {_ITS_OWN} ORDER BY created_at", parameters)
