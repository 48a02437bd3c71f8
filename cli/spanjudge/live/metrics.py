"""`/metrics` for Prometheus, and `/readyz`. They show counts and evaluators' names, and no trace text."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from spanjudge.server import api
from spanjudge.server.listening import Server
from spanjudge_collector.pipeline.open_traces import BACKLOG_RECORDS
from spanjudge_evaluators.live.evaluation import SCORED
from spanjudge_storage.errors import SpanjudgeError

if TYPE_CHECKING:
    from spanjudge.live.serving import Live

_GAUGES = f"""
    SELECT
        (SELECT count(*) FROM internal.interactions
         WHERE batch > coalesce((SELECT value FROM internal.marks WHERE name = '{SCORED}'), 0)
        ) AS unscored_interactions,
        (SELECT count(*) FROM internal.alerts WHERE closed_at IS NULL) AS undelivered_alerts,
        (SELECT count(*) FROM internal.unsent_results) AS unsent_results,
        (SELECT count(*) FROM internal.traces
         WHERE batch > (SELECT max(value) FROM internal.marks WHERE name LIKE 'published to %')) AS unpublished_traces
"""
_MEANINGS = {
    "unscored_interactions": "Interactions that are rebuilt and not yet scored.",
    "undelivered_alerts": "Alerts that no webhook has taken yet.",
    "unsent_results": "Results that wait to go out over OTLP.",
    "unpublished_traces": "Traces that wait to be published to the lake.",
}


def routes(server: Server, live: Live) -> list[Route]:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Figures(server, live))

    def metrics(request: Request, body: bytes = b"") -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    def ready(request: Request) -> Response:
        hindrance = _hindrance(server, live)
        return PlainTextResponse(f"{hindrance or 'ready'}\n", 503 if hindrance else 200)

    # Open where OTLP is, which is on loopback alone.
    guarded = api.endpoint(metrics, server.address.token, os.environ.get("SPANJUDGE_METRICS_TOKEN", ""))
    return [Route("/metrics", guarded if server.address.ingest_token else metrics), Route("/readyz", ready)]


def _hindrance(server: Server, live: Live) -> str | None:
    try:
        server.app.query("FROM internal.marks")
    except SpanjudgeError:
        return "the store cannot be read"
    if _unsettled(server) >= BACKLOG_RECORDS:
        return "rebuilding is behind"
    return "scores cannot be written" if live.crew.failures().get("scoring", 0) > 2 else None


def _unsettled(server: Server) -> int:
    with server.app.pipeline.intake.lock:
        return server.app.pipeline.intake.open.waiting


class _Figures(Collector):
    def __init__(self, server: Server, live: Live) -> None:
        self._server, self._live = server, live

    def collect(self) -> Iterator[Metric]:
        app, live = self._server.app, self._live
        crew, counts = live.crew, live.counts
        yield _counter("spans", "Spans stored.", {(): app.pipeline.intake.spans})
        yield _counter("refused_requests", "Requests pushed back by a full queue.", {(): self._server.receiver.refused})
        yield _counter("scores", "Results written.", counts["scores"], "evaluator", "outcome")
        yield _counter("skipped", "Results that the judge was not asked for.", counts["skipped"], "evaluator", "cause")
        yield _counter("exported_records", "Records sent on over OTLP.", counts["exported"], "to", "fate")
        yield _counter("reloads", "Changes of the configuration file.", counts["reloads"], "fate")
        waiting = _unsettled(self._server)
        yield GaugeMetricFamily("spanjudge_unsettled_records", "Spans and logs that wait to be rebuilt.", waiting)
        for name, value in app.query(_GAUGES).to_pylist()[0].items():
            yield GaugeMetricFamily(f"spanjudge_{name}", _MEANINGS[name], value)
        if judging := crew.judging:
            yield GaugeMetricFamily("spanjudge_judge_backlog", "Results that wait for the judge.", judging.waiting)
            yield GaugeMetricFamily("spanjudge_judge_stopped", "1 while no calls are made.", bool(judging.stopped))
            yield GaugeMetricFamily("spanjudge_judge_tokens_today", "Tokens spent today, by UTC.", judging.spent.tokens)
            yield GaugeMetricFamily("spanjudge_judge_dollars_today", "US dollars spent today.", judging.spent.cost)
        failures = GaugeMetricFamily(
            "spanjudge_failures_in_a_row", "Failed tries of a background task.", labels=["task"]
        )
        for name, count in crew.failures().items():
            failures.add_metric([name], count)
        yield failures


def _counter(name: str, meaning: str, values: dict[tuple[str, ...], int], *labels: str) -> Metric:
    family = CounterMetricFamily(f"spanjudge_{name}", meaning, labels=labels)
    for key, value in dict(values).items():
        family.add_metric(key, value)
    return family
