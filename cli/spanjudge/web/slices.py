"""Two slices of traffic, side by side."""

from starlette.responses import Response

from spanjudge.stories import scope_of
from spanjudge.web import access
from spanjudge.web.selection import choices
from spanjudge.web.visit import Visit
from spanjudge_evaluators.comparison.compare import Comparison, compare
from spanjudge_evaluators.comparison.slices import condition
from spanjudge_storage.errors import SpanjudgeError
from spanjudge_storage.scope import Scope
from spanjudge_storage.tables import Tables

_SAMPLE = 5_000


def show(visit: Visit) -> Response:
    """A slice may be SQL, so one that another site linked to waits to be run."""
    comparison, sampled, problem = None, False, None
    if (visit.text("base") or visit.text("candidate")) and not access.is_from_another_site(visit.request):
        try:
            comparison, sampled = _compared(visit)
        except SpanjudgeError as error:
            problem = str(error)
    columns = {"version": "service_version", "service": "service"}
    return visit.page(
        "compare",
        400 if problem else 200,
        comparison=comparison,
        sampled=_SAMPLE if sampled else None,
        problem=problem,
        terms=[
            f"{key}={each}" for key, column in columns.items() for each in choices(visit.app, "interactions", column)
        ],
    )


def _compared(visit: Visit) -> tuple[Comparison, bool]:
    """The comparison, and whether it leaves out the older part of a large slice."""
    base, candidate, where = visit.text("base"), visit.text("candidate"), visit.text("where") or None
    sides = [f"{condition(side)} AND {condition(where or 'true')}" for side in (base, candidate)]
    counts = ", ".join(f"count(*) FILTER ({side})" for side in sides)
    largest = visit.app.query(f"SELECT greatest({counts}) AS n FROM interactions")["n"][0].as_py()
    latest = None if largest <= _SAMPLE or visit.text("all") else _latest(visit.app, sides)
    return compare(latest or visit.app, base, candidate, where), latest is not None  # type: ignore[arg-type]


def _latest(tables: Tables, conditions: list[str]) -> Scope | None:
    newest = " UNION ALL ".join(
        f"(SELECT interaction_id FROM interactions WHERE {each} ORDER BY started_at DESC, 1 LIMIT {_SAMPLE})"
        for each in conditions
    )
    return scope_of(
        tables, f"SELECT batch, interaction_id FROM internal.interactions WHERE interaction_id IN ({newest})"
    )
