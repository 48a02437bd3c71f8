"""Sending on over OTLP/HTTP, from the store: at least once, in order, and never in the way of ingest."""

import gzip
import logging
from collections import Counter
from urllib.parse import unquote

from spanjudge_collector.otlp import Signal
from spanjudge_collector.otlp.encode import encode_protobuf
from spanjudge_collector.pipeline.workers import Workers
from spanjudge_evaluators.live import results
from spanjudge_evaluators.live.posting import Poster, Refused
from spanjudge_evaluators.live.settings import OtlpSettings, ResultSettings, from_environment
from spanjudge_storage import kept_telemetry
from spanjudge_storage.errors import SpanjudgeError
from spanjudge_storage.marks import mark, moved
from spanjudge_storage.store import Store
from spanjudge_storage.telemetry import Telemetry
from spanjudge_storage.telemetry_rows import Packed, unpack

FORWARDED = "forwarded"
"""The mark of the first commit that is still to be forwarded; 0 while forwarding is off."""

_COMMITS_AT_A_TIME = 20
_RECORDS_AT_A_TIME = 4000
_RECORDS_A_REQUEST = 512
_REQUEST_BYTES = 4_000_000
_REST_SECONDS = 0.5
# A commit may have no records left, if they were pruned.
_NEXT_COMMITS = f"""
    SELECT batch, count(record) FROM (
        SELECT DISTINCT batch FROM internal.receipts WHERE batch >= $first ORDER BY batch LIMIT {_COMMITS_AT_A_TIME}
    ) LEFT JOIN (
        SELECT batch, 1 AS record FROM (SELECT batch FROM internal.spans UNION ALL SELECT batch FROM internal.logs)
        WHERE batch >= $first
    ) USING (batch) GROUP BY batch ORDER BY batch
"""

Request = tuple[Signal, bytes, int]
"""A gzipped export request, and how many records it holds."""

log = logging.getLogger(__name__)


class Exporter:
    """OTLP gives up on any 4xx. Here only a refused body is dropped: a wrong address or token can be put right."""

    def __init__(self, name: str, settings: OtlpSettings, counts: Counter[tuple[str, ...]]) -> None:
        self._name, self._counts = name, counts
        base = settings.endpoint.rstrip("/").removesuffix("/v1/traces").removesuffix("/v1/logs")
        self.poster = Poster(base)
        self._headers = {"content-type": "application/x-protobuf", "content-encoding": "gzip"}
        for pair in from_environment(settings.headers_env).split(",") if settings.headers_env else ():
            key, _, value = (unquote(part).strip() for part in pair.partition("="))
            if not (key and value and (key + value).isascii() and (key + value).isprintable()):
                raise SpanjudgeError(f"{settings.headers_env} must hold headers as name=value,name=value")
            self._headers[key] = value

    def send(self, requests: list[Request], *, logs_are_optional: bool = False) -> None:
        for signal, body, records in requests:
            try:
                self.poster.post(body, self._headers, f"/v1/{signal}", optional=logs_are_optional and signal == "logs")
                self._counts[self._name, "sent"] += records
            except Refused as error:
                if not self._counts[self._name, "refused"]:
                    log.error("%s: %s to /v1/%s; what it refuses is dropped, and counted", self._name, error, signal)
                self._counts[self._name, "refused"] += records


class Forwarder(Exporter):
    """Sends what the receiver took, as it was stored. Many backends take traces only, so a 404 for logs drops them."""

    def __init__(
        self, store: Store, settings: OtlpSettings, counts: Counter[tuple[str, ...]], workers: Workers
    ) -> None:
        super().__init__("forward", settings, counts)
        self._store, self._workers = store, workers

    def step(self) -> float | None:
        with self._store.cursor() as cursor:
            commits = cursor.execute(
                _NEXT_COMMITS,
                {"first": mark(self._store, FORWARDED)},
            ).fetchall()
            chosen, held = [], 0
            for batch, records in commits:
                if held < _RECORDS_AT_A_TIME:
                    chosen.append(batch)
                    held += records
            if not chosen:
                return None
            packed = kept_telemetry.committed(cursor, chosen)
        size = packed.spans.nbytes + packed.logs.nbytes
        self.send(self._workers.submit(size, _unpacked_requests, packed).result(), logs_are_optional=True)
        self._store.write(moved(FORWARDED, chosen[-1] + 1))
        return 0 if held >= _RECORDS_AT_A_TIME or len(chosen) == _COMMITS_AT_A_TIME else _REST_SECONDS


class ResultSender(Exporter):
    def __init__(self, store: Store, settings: ResultSettings, counts: Counter[tuple[str, ...]]) -> None:
        super().__init__("results", settings, counts)
        self._store, self._explained = store, settings.explanations

    def step(self) -> float | None:
        # The rows of one commit share their time, and go together.
        oldest = f"SELECT created_at FROM internal.unsent_results ORDER BY 1 LIMIT {_RECORDS_AT_A_TIME}"
        rows = self._store.query(f"FROM internal.unsent_results WHERE created_at IN ({oldest})")
        if not rows:
            return None
        self.send(requests_of(Telemetry(logs=results.events(rows, explained=self._explained))))
        with self._store.transaction() as writer:
            sent = rows["created_at"].unique().to_pylist()
            writer.execute("DELETE FROM internal.unsent_results WHERE created_at IN (SELECT unnest(?))", [sent])
        return 0 if len(rows) >= _RECORDS_AT_A_TIME else _REST_SECONDS


def requests_of(telemetry: Telemetry) -> list[Request]:
    """Requests of a size that receivers take."""
    spans, logs = telemetry.spans, telemetry.logs
    if (count := len(spans) + len(logs)) <= _RECORDS_A_REQUEST:
        encoded = encode_protobuf(telemetry)
        if count <= 1 or all(len(body) <= _REQUEST_BYTES for _, body in encoded):
            records = {"traces": len(spans), "logs": len(logs)}
            return [(signal, gzip.compress(body, 1), records[signal]) for signal, body in encoded]
    first = Telemetry(spans[: len(spans) // 2], logs[: (len(logs) + bool(spans)) // 2])
    return requests_of(first) + requests_of(Telemetry(spans[len(first.spans) :], logs[len(first.logs) :]))


def _unpacked_requests(packed: Packed) -> list[Request]:
    return requests_of(unpack(packed))
