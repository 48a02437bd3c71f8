"""The first page: traffic, pass rates and the commonest failures."""

from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from starlette.responses import Response

from spanjudge.web import charts, doctor, wording
from spanjudge.web.charts import Axis
from spanjudge.web.selection import CAUSE, FINDING, Selection, choices
from spanjudge.web.visit import Visit
from spanjudge_evaluators.live.rates import STANDING, Results
from spanjudge_evaluators.statistics import interval
from spanjudge_storage.tables import Tables

_MOST_REASONS = 5_000
"""Where failures have more different reasons than this, only this many of the latest are grouped by cause."""
_CAUSES_SHOWN = 8
_SERVICES_SHOWN = 25

_CHARTED = {"interactions": wording.count, "p95": wording.duration, "tokens": wording.count, "cost": wording.dollars}


@dataclass
class Rate(Results):
    """One evaluator's results, also by bucket of time, for one service or for all."""

    buckets: dict[int, Results] = field(default_factory=lambda: defaultdict(Results))
    outcomes: Counter[str] = field(default_factory=Counter)

    def add(self, bucket: int, standing: str, outcome: str, results: int) -> None:
        self.counts[standing, outcome] += results
        self.buckets[bucket].counts[standing, outcome] += results
        self.outcomes[outcome] += results

    @property
    def share(self) -> float | None:
        passed, total = self.tally
        return passed / total if total else None

    @property
    def interval(self) -> tuple[float, float]:
        return interval(*self.tally)

    @property
    def coverage(self) -> float | None:
        """The share that passed or failed, among the results to which the evaluator applies."""
        return self.decided / self.applicable if self.applicable else None

    def trend(self, axis: Axis) -> charts.Trend:
        return charts.trend(axis, {at: results.tally for at, results in self.buckets.items()})


def show(visit: Visit) -> Response:
    app, selection = visit.app, Selection.of(visit, "service", "since")
    if not app.query("SELECT batch FROM internal.interactions LIMIT 1"):
        [counts] = app.query("SELECT count(*) AS spans FROM internal.spans").to_pylist()
        return visit.page("welcome", **counts)
    # Side by side, since each query spends part of its time on one core.
    with ThreadPoolExecutor(2) as pool:
        failures, findings = pool.submit(_causes, app, selection), pool.submit(doctor.findings, visit)
        axis = _axis(app, selection)
        bucket = f"epoch_ms(started_at) // {axis.width * 1000}" if axis else "0"
        traffic = pool.submit(_traffic, app, selection, bucket)
        services = pool.submit(choices, app, "interactions", "service")
        rates, by_service = _rates(app, selection, bucket)
    (totals, by_bucket), causes = traffic.result(), failures.result()
    return visit.page(
        "overview",
        axis=axis,
        totals=totals,
        charts={
            name: charts.bars(axis, {row["bucket"]: row[name] for row in by_bucket}, write) if axis else []
            for name, write in _CHARTED.items()
        },
        rates=rates,
        by_service=by_service,
        causes=causes,
        sampled=_MOST_REASONS if causes and causes[0]["sampled"] else None,
        gaps=sorted((each for each in findings.result() if each.gap), key=lambda each: -len(each.blocks)),
        services=services.result(),
    )


def _axis(tables: Tables, selection: Selection) -> Axis | None:
    """A clock that is plainly wrong does not stretch the charts. Its interactions still count in the totals."""
    now = datetime.now(UTC)
    [times] = tables.query(
        "SELECT min(started_at) AS first, max(started_at) AS last FROM interactions"
        f" WHERE {selection.condition} AND started_at BETWEEN $low::TIMESTAMPTZ AND $high::TIMESTAMPTZ",
        selection.parameters | {"low": str(wording.FIRST_REAL_TIME), "high": str(now + timedelta(days=1))},
    ).to_pylist()
    if times["first"] is None:
        return None
    start = selection.start and max(selection.start, wording.FIRST_REAL_TIME)
    return Axis.over(start, max(now, times["last"])) if start else Axis.over(times["first"], times["last"])


def _traffic(tables: Tables, selection: Selection, bucket: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    totals, *by_bucket = tables.query(
        f"""
        SELECT bucket, count(*) AS interactions, count(cost) AS priced, sum(cost) AS cost,
               count(*) - count(input_tokens::DOUBLE + output_tokens) AS uncounted,
               sum(input_tokens)::DOUBLE AS input_tokens, sum(output_tokens)::DOUBLE AS output_tokens,
               sum(input_tokens::DOUBLE + output_tokens) AS tokens, count(*) FILTER (NOT complete) AS incomplete,
               quantile_cont(seconds, [0.5, 0.95]) AS latency, latency[1] AS median, latency[2] AS p95
        FROM (
            SELECT *, {bucket} AS bucket, (epoch_us(ended_at) - epoch_us(started_at)) / 1e6 AS seconds
            FROM interactions WHERE {selection.condition}
        )
        GROUP BY ROLLUP (bucket) ORDER BY grouping(bucket) DESC
        """,
        selection.parameters,
    ).to_pylist()
    return totals, by_bucket


def _rates(tables: Tables, selection: Selection, bucket: str) -> tuple[dict[str, Rate], dict[str, dict[str, Rate]]]:
    """By evaluator, and by evaluator and service with the most failures first. A session counts at its last turn."""
    rows = tables.query(
        f"""
        WITH chosen AS NOT MATERIALIZED (
            SELECT hash(interaction_id) AS key, session_id, service, {bucket} AS bucket
            FROM interactions WHERE {selection.condition}
        )
        SELECT evaluator, scored.service, bucket, standing, outcome, count(*) AS results
        FROM (SELECT *, hash(interaction_id) AS key, {STANDING} AS standing FROM scores) AS scored
        JOIN chosen USING (key) GROUP BY ALL
        UNION ALL
        SELECT evaluator, service, bucket, standing, outcome, count(*) FROM (
            SELECT evaluator, scores.service, max(bucket) AS bucket, {STANDING} AS standing, outcome
            FROM scores JOIN chosen
              ON scores.session_id = chosen.session_id AND scores.service IS NOT DISTINCT FROM chosen.service
            WHERE scores.interaction_id IS NULL
            GROUP BY evaluator, scores.service, scores.session_id, standing, outcome
        ) GROUP BY ALL
        ORDER BY evaluator, 2
        """,
        selection.parameters,
    )
    overall: dict[str, Rate] = defaultdict(Rate)
    apart: dict[str, dict[str, Rate]] = defaultdict(lambda: defaultdict(Rate))
    for evaluator, service, *result in zip(*rows.to_pydict().values(), strict=True):
        overall[evaluator].add(*result)
        apart[evaluator][service].add(*result)
    return overall, {
        evaluator: dict(sorted(rates.items(), key=lambda item: -item[1].outcomes["fail"])[:_SERVICES_SHOWN])
        for evaluator, rates in apart.items()
    }


def _causes(tables: Tables, selection: Selection) -> list[dict[str, Any]]:
    """Each with its latest example. A reason is read once, however many failures give it."""
    failures = "internal.scores WHERE outcome = 'fail' AND ($service = '' OR service = $service)"
    if selection.since:
        recent = f"FROM interactions WHERE {selection.condition}"
        failures = (
            f"(FROM {failures} AND hash(interaction_id) IN (SELECT hash(interaction_id) {recent}) UNION ALL"
            f" FROM {failures} AND interaction_id IS NULL AND session_id IN (SELECT session_id {recent}))"
        )
    causes: list[dict[str, Any]] = tables.query(
        f"""
        WITH failed AS MATERIALIZED (
            SELECT batch, evaluator, reason, interaction_id, session_id, service, coalesce(step, steps[1]) AS step
            FROM {failures}
        ), variety AS MATERIALIZED (
            SELECT count(DISTINCT hash(evaluator, reason)) > {_MOST_REASONS} AS sampled FROM failed
        ), reasons AS (
            SELECT evaluator, reason, count(*) AS failures, max(batch) AS latest,
                   arg_max(struct_pack(interaction_id, session_id, service, step), batch) AS example
            FROM (
                FROM failed WHERE NOT (FROM variety)
                UNION ALL (FROM failed WHERE (FROM variety) ORDER BY batch DESC LIMIT {_MOST_REASONS})
            ) GROUP BY evaluator, reason
        )
        SELECT evaluator, {CAUSE} AS cause, sum(failures)::BIGINT AS failures, arg_max(example, latest) AS example,
               if(min({FINDING}) = max({FINDING}), min({FINDING}), min({CAUSE})) AS title, (FROM variety) AS sampled
        FROM reasons GROUP BY evaluator, cause ORDER BY failures DESC, evaluator, cause LIMIT {_CAUSES_SHOWN}
        """,
        selection.parameters,
    ).to_pylist()
    return causes
