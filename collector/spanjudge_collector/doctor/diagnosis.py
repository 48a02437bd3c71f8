"""The gaps of a store's interactions, counted by service."""

from msgspec import Struct

from spanjudge_collector.dialects import FILES_SCOPE
from spanjudge_collector.doctor.advice import ADVICE, IN_A_RECORD, NO_AGENT, NO_SPANS, Advice, content_setting
from spanjudge_collector.rebuild.gaps import Gap
from spanjudge_storage.kept_telemetry import among, trace_key
from spanjudge_storage.tables import Tables

_GAPS = """
WITH totals AS (SELECT service, count(*) AS interactions FROM interactions GROUP BY service),
latest AS (
    SELECT service, gap, count(*) AS affected,
           arg_max({'id': interaction_id, 'trace': trace_id, 'dialects': dialects}, (started_at, interaction_id))
               AS last
    FROM (SELECT service, interaction_id, trace_id, started_at, dialects, unnest(gaps) AS gap FROM interactions)
    GROUP BY service, gap
)
SELECT totals.service, interactions, gap, affected, last.id AS example, last.trace AS trace_id, last.dialects
FROM totals LEFT JOIN latest ON latest.service IS NOT DISTINCT FROM totals.service
"""
_BATCHES = "SELECT DISTINCT first_batch FROM internal.traces WHERE key IN (SELECT unnest($keys::BIGINT[]))"
# Literal batch numbers let DuckDB skip nearly all of the spans.
_SCOPES = """
SELECT trace_id, list(DISTINCT origins.text ->> 'scope_name') AS scopes
FROM (SELECT DISTINCT trace_id, origin FROM internal.spans WHERE {batches} AND list_contains($traces, trace_id))
JOIN internal.texts AS origins ON origins.id = origin
GROUP BY trace_id
"""
_UNREAD = "SELECT service, min(unread_example) AS name FROM internal.traces WHERE unread_spans > 0 GROUP BY service"
# A trace goes by its root's service, which may be a gateway in front of the agent.
_IDLE = "SELECT service FROM internal.traces WHERE spans > 0 EXCEPT SELECT service FROM internal.interactions"
_GATEWAYS = "SELECT DISTINCT service FROM internal.traces SEMI JOIN internal.interactions USING (trace_id)"
_LOGGING = "SELECT service FROM internal.logs EXCEPT SELECT service FROM internal.traces WHERE spans > 0"
_TRACING = "SELECT DISTINCT service FROM internal.spans"


class Finding(Struct):
    """One gap of one service. A service that lacks nothing has one finding, without a `gap`."""

    service: str | None
    interactions: int
    gap: str | None = None
    affected: int | None = None
    lacks: str | None = None
    blocks: list[str] = []
    fix: str | None = None
    example: str | None = None
    """The latest interaction that has the gap."""


def diagnose(tables: Tables) -> list[Finding]:
    """In order of service, and for each the gravest gap first."""
    rows = tables.query(_GAPS).to_pylist()
    scopes = _scopes(tables, sorted({row["trace_id"] for row in rows if _depends_on_source(row["gap"])}))
    unread = {row["service"]: row["name"] for row in tables.query(_UNREAD).to_pylist()}
    findings = []
    for row in rows:
        finding = Finding(row["service"], row["interactions"], row["gap"], row["affected"], example=row["example"])
        if advice := ADVICE.get(row["gap"]):
            sources = [*row["dialects"], *scopes.get(row["trace_id"], ())] if _depends_on_source(row["gap"]) else []
            _advise(finding, advice, sources)
        if finding.gap == "unread_spans" and finding.service in unread:
            finding.lacks = f"{finding.lacks}, such as {unread[finding.service]!r}"
        findings.append(finding)
    for gap, advice, suspects, cleared in (
        ("no_agent", NO_AGENT, _IDLE, _GATEWAYS),
        ("no_spans", NO_SPANS, _LOGGING, _TRACING),
    ):
        if services := _services(tables, suspects):
            findings += [_advise(Finding(each, 0, gap), advice, []) for each in services - _services(tables, cleared)]
    rank: dict[str | None, int] = {gap: place for place, gap in enumerate(ADVICE)}
    return sorted(findings, key=lambda each: (each.service or "", rank.get(each.gap, 0)))


def _services(tables: Tables, query: str) -> set[str | None]:
    return set(tables.query(query)["service"].to_pylist())


def _depends_on_source(gap: Gap | None) -> bool:
    return gap in ADVICE and (ADVICE[gap].fix is None or gap == "no_usage")


def _scopes(tables: Tables, trace_ids: list[str]) -> dict[str, list[str]]:
    """The instrumentation scopes of each trace, as far as its first commit shows them."""
    keys = {"keys": [trace_key(each) for each in trace_ids]}
    if not trace_ids or not (batches := tables.query(_BATCHES, keys)["first_batch"].to_pylist()):
        return {}
    rows = tables.query(_SCOPES.format(batches=among([(each,) for each in batches])), {"traces": trace_ids})
    return {row["trace_id"]: sorted(filter(None, row["scopes"])) for row in rows.to_pylist()}


def _advise(finding: Finding, advice: Advice, sources: list[str]) -> Finding:
    finding.lacks, finding.blocks = advice.lacks, list(advice.blocks)
    finding.fix = IN_A_RECORD if FILES_SCOPE in sources else advice.fix or content_setting(sources)
    return finding
