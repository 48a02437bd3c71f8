"""The commonest sequences of tools, and which tool follows which."""

from dataclasses import dataclass
from typing import Any

import msgspec
from starlette.responses import Response

from spanjudge.web import graph
from spanjudge.web.selection import Selection, choices
from spanjudge.web.visit import Visit
from spanjudge_storage import schema
from spanjudge_storage.errors import SpanjudgeError
from spanjudge_storage.scope import Scope, everything
from spanjudge_storage.tables import Tables

_MOST_SHAPES = 10_000
"""Traffic that is more varied than this is read only as far back as this many interactions."""
_PATHS_SHOWN = 15
_TRANSITIONS_SHOWN = 40

_TOO_VARIED = "(SELECT count(*) > $most FROM examples)"


@dataclass(frozen=True)
class Route:
    """A whole path, or else one transition: two tools, where None is the start or the end."""

    tools: list[str | None]
    whole: bool


def show(visit: Visit) -> Response:
    found, sampled = _read(
        visit.app,
        Selection.of(visit, "service", "since"),
        f"""
        , tool_paths AS MATERIALIZED (
            SELECT path, sum(n)::BIGINT AS interactions, sum(settled)::BIGINT AS decided, sum(lost)::BIGINT AS failures,
                   failures / nullif(decided, 0) AS failure_rate
            FROM spelled JOIN (
                SELECT shape, count(*) AS n, count(failed) AS settled, count(*) FILTER (failed) AS lost
                FROM shaped LEFT JOIN (
                    SELECT hash(interaction_id) AS key, bool_or(outcome = 'fail') AS failed
                    FROM scores WHERE outcome IN ('pass', 'fail') GROUP BY key
                ) USING (key) GROUP BY shape
            ) USING (shape) GROUP BY path
        )
        SELECT {_TOO_VARIED} AS too_varied, sum(interactions)::BIGINT AS counted, count(*) AS different,
               (SELECT list(each ORDER BY interactions DESC, path)
                FROM (FROM tool_paths ORDER BY interactions DESC, path LIMIT {_PATHS_SHOWN}) AS each) AS paths,
               (SELECT list(each ORDER BY transitions DESC, source, target)[:{_TRANSITIONS_SHOWN}]
                FROM ({schema.views()["tool_transitions"]}) AS each) AS transitions
        FROM tool_paths
        """,
    )
    return visit.page(
        "paths",
        **found,
        sampled=sampled,
        graph=graph.draw(found["transitions"] or []),
        services=choices(visit.app, "interactions", "service"),
    )


def route_of(visit: Visit) -> Route | None:
    """From the field `path` or `transition`, each a JSON array of names."""
    if not (text := visit.text("path") or visit.text("transition")):
        return None
    try:
        return Route(msgspec.json.decode(text, type=list[str | None]), whole=bool(visit.text("path")))
    except msgspec.DecodeError as error:
        raise SpanjudgeError(f"a path or transition must be a JSON array of tools' names: {error}") from None


def taking(tables: Tables, selection: Selection, route: Route) -> Scope | None:
    """The interactions that take a route, among those that the page of paths counts."""
    taken = (
        "path = $tools::VARCHAR[]"
        if route.whole
        else "list_contains(list_zip([NULL] || path, path), row($tools[1]::VARCHAR, $tools[2]::VARCHAR))"
    )
    found, _ = _read(
        tables,
        Selection(service=selection.service, since=selection.since),
        f"SELECT {_TOO_VARIED} AS too_varied, min(batch) AS first, max(batch) AS last,"
        f" string_agg(interaction_id, ',') AS ids FROM shaped SEMI JOIN (FROM spelled WHERE {taken}) USING (shape)",
        tools=route.tools,
    )
    return Scope(tables, **found) if found["ids"] else None


def _read(tables: Tables, selection: Selection, sql: str, **more: Any) -> tuple[dict[str, Any], bool]:
    """The one row of a query that follows `_shapes`, and whether it leaves older interactions out."""
    sql, parameters = _shapes(selection) + sql, selection.parameters | more | {"most": _MOST_SHAPES}
    [found] = everything(tables).query(sql, parameters).to_pylist()
    if latest := found.pop("too_varied") and selection.latest(tables, _MOST_SHAPES):
        [found] = latest.query(sql, parameters).to_pylist()
        del found["too_varied"]
    return found, bool(latest)


def _shapes(selection: Selection) -> str:
    """Defines `shaped`, each chosen interaction with a number made from its calls, and `spelled`, each number's path.

    Interactions of one shape take one path, so the costly view `interaction_paths` reads only an example of each.
    """
    # A hash of several values is nearly linear in them, so it is hashed again before it is summed.
    return f"""
    WITH shaped AS MATERIALIZED (
        SELECT batch, interaction_id, key, coalesce(shape, 0) AS shape
        FROM (SELECT *, hash(interaction_id) AS key FROM scoped_interactions WHERE {selection.condition}) LEFT JOIN (
            SELECT hash(interaction_id) AS key, sum(hash(hash(coalesce(round, position), name))) AS shape
            FROM tool_calls GROUP BY key
        ) USING (key)
        WHERE shape IS NOT NULL OR calls_known
    ), examples AS MATERIALIZED (
        SELECT shape, any_value(interaction_id) AS interaction_id FROM shaped GROUP BY shape
    ), spelled AS (
        WITH wanted AS MATERIALIZED (
            SELECT interaction_id, NULL AS service, true AS calls_known FROM examples WHERE NOT {_TOO_VARIED}
        ), interactions AS (FROM wanted),
        tool_calls AS (FROM tool_calls SEMI JOIN wanted USING (interaction_id)),
        scores AS (FROM scores LIMIT 0)
        SELECT shape, path FROM ({schema.views()["interaction_paths"]}) JOIN examples USING (interaction_id)
    )"""
