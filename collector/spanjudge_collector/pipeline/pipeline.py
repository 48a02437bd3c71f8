"""The stages put together."""

import logging
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from spanjudge_collector.pipeline.deriving import load_code
from spanjudge_collector.pipeline.intake import Intake
from spanjudge_collector.pipeline.preparing import Encoded, Prepared, Tally, prepare, prepare_encoded
from spanjudge_collector.pipeline.settings import ReceiverSettings
from spanjudge_collector.pipeline.settling import Settler
from spanjudge_collector.pipeline.workers import Workers
from spanjudge_collector.rebuild.settings import RebuildSettings
from spanjudge_collector.sanitizers.sanitizer import Sanitizer
from spanjudge_storage.store import Store
from spanjudge_storage.telemetry import Telemetry

_TICK_SECONDS = 0.03
_RETRY_SECONDS = 2

log = logging.getLogger(__name__)


class Pipeline:
    """Takes telemetry from any thread. A thread of its own rebuilds traces as they fall due."""

    def __init__(self, store: Store, receiver: ReceiverSettings, rebuild: RebuildSettings) -> None:
        self.workers = Workers(receiver.workers, load_code)
        self.intake = Intake(store, receiver)
        self.settler = Settler(store, self.intake, self.workers, rebuild)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_settling, name="settler", daemon=True)
        self._thread.start()

    def ingest(self, telemetry: Telemetry, sanitizer: Sanitizer) -> None:
        """Sanitize and commit. What is stored already is passed over."""
        self._commit(prepare(telemetry, sanitizer), received=False)

    def receive(self, request: Encoded, sanitizer: Sanitizer) -> Tally:
        """Decode, sanitize and commit what a live sender sent."""
        with self.intake.expecting():
            prepared, tally = self._preparing(request, sanitizer).result()
        self._commit(prepared, received=True)
        return tally

    def ingest_each(self, parts: Iterable[Encoded], sanitizer: Sanitizer) -> Iterator[Tally]:
        """Decode, sanitize and commit each part, in order."""
        ahead: deque[Future[tuple[Prepared, Tally]]] = deque()

        def commit_oldest() -> Tally:
            prepared, tally = ahead.popleft().result()
            self._commit(prepared, received=False)
            return tally

        for part in parts:
            ahead.append(self._preparing(part, sanitizer))
            while ahead and (ahead[0].done() or len(ahead) > 2 * self.workers.count):
                yield commit_oldest()
        while ahead:
            yield commit_oldest()

    def settle(self) -> None:
        """Rebuild all that has been committed, without waiting for more of it."""
        self.settler.settle(through_batch=self.intake.batch)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Everything is rebuilt, and nothing is committed until the block ends. For deleting telemetry."""
        with self.settler.lock, self.intake.lock:
            self.settle()
            try:
                yield
            finally:
                self.intake.forget()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()
        self.workers.close()

    def _preparing(self, part: Encoded, sanitizer: Sanitizer) -> Future[tuple[Prepared, Tally]]:
        """A worker that has nothing to rebuild takes it."""
        return self.workers.submit(part.size, prepare_encoded, part, sanitizer, wait=False)

    def _commit(self, prepared: Prepared, *, received: bool) -> None:
        if len(prepared.packed.spans) or len(prepared.packed.logs):
            self.intake.commit(prepared, received=received)

    def _keep_settling(self) -> None:
        while not self._stopping.wait(_TICK_SECONDS):
            try:
                self.settler.settle()
            except Exception as error:
                log.error("rebuilding failed and will be tried again: %s", error)
                self._stopping.wait(_RETRY_SECONDS)
