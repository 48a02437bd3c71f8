"""The background tasks that one configuration asks for."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib import import_module

from spanjudge import maintenance
from spanjudge.config import Config
from spanjudge.live.exporting import FORWARDED, Forwarder, ResultSender
from spanjudge.server.listening import Server
from spanjudge_evaluators.live.backlog import Backlog
from spanjudge_evaluators.live.evaluation import score_new
from spanjudge_evaluators.live.judging import Judging
from spanjudge_evaluators.live.lanes import Lane
from spanjudge_evaluators.live.outcomes import Outcomes
from spanjudge_evaluators.live.posting import Poster
from spanjudge_evaluators.live.settings import AlertSettings, named
from spanjudge_evaluators.live.watches import Watch
from spanjudge_evaluators.live.webhook import Webhook
from spanjudge_storage.errors import SpanjudgeError
from spanjudge_storage.marks import mark, moved
from spanjudge_storage.scope import Scope
from spanjudge_storage.settings import suggestion

Counts = Mapping[str, Counter[tuple[str, ...]]]

_FINISH_SECONDS = 5
_FORWARD_SECONDS = 0.5
_RETENTION_SECONDS = 3600
_PRESSED_RECORDS = 1500
_PRESSED_SECONDS = 3
"""While rebuilding is so many records behind, scoring leaves the processor to ingest this long."""
_LONGEST_YIELD_SECONDS = 15


class Crew:
    """Making one checks the configuration and starts nothing, so a faulty one can be refused while the old one runs."""

    def __init__(self, server: Server, config: Config, counts: Counts, listening_since: float) -> None:
        self._app, self._config = server.app, config
        self._lanes: list[Lane] = []
        self._posters: list[Poster] = []
        self._webhooks: list[Webhook] = []
        _check(server, config)
        if config.judge:
            # Importing it takes over half a second, in which ingest and the guard would share the interpreter with it.
            import_module("spanjudge_evaluators.judge.transport")
        rules, store = named(config.alerts), server.app.store
        self._outcomes = Outcomes(
            store, rules, config.results is not None, Backlog(store, config.live), counts["scores"], counts["skipped"]
        )
        for name, rule in rules.items():
            webhook = Webhook(store, name, rule, config.live.base_url or server.address.url)
            self._webhooks.append(webhook)
            self._add(f"alert {name}", webhook.deliver, poster=webhook.poster, woken_by="alerts")
            if rule.rate or rule.silent:
                self._add_watch(name, rule, listening_since)
        if config.results:
            sender = ResultSender(store, config.results, counts["exported"])
            self._add(
                "results",
                self._yielding(sender.step),
                _PRESSED_SECONDS,
                poster=sender.poster,
                woken_by="unsent_results",
            )
        if config.forward:
            forwarder = Forwarder(store, config.forward, counts["exported"], server.app.pipeline.workers)
            self._add("forwarding", self._yielding(forwarder.step), _FORWARD_SECONDS, poster=forwarder.poster)
        if config.retention.days:
            self._add("retention", partial(self._expire, timedelta(config.retention.days)), _RETENTION_SECONDS)
        self.judging = Judging(store, config.suite, config.live, self._outcomes) if config.live.enabled else None
        self._score = partial(score_new, store, config.suite, config.live, self._outcomes)
        self._scoring = self._add("scoring", self._score, _PRESSED_SECONDS) if config.live.enabled else None

    @contextmanager
    def running(self) -> Iterator[None]:
        self._place_forwarding_mark()
        with ExitStack() as stack:
            for poster in self._posters:
                stack.enter_context(closing(poster))
            for lane in self._lanes:
                stack.enter_context(lane)
            if self.judging:
                stack.enter_context(self.judging.running())
            yield

    def rebuilt(self) -> None:
        if self._scoring and not self._is_pressed():
            self._scoring.wake()

    def finish(self) -> None:
        """Once the tasks have stopped, score and report the last traffic. Anything more waits for the next start."""
        deadline = time.monotonic() + _FINISH_SECONDS
        while self._scoring and self._score() == 0 and time.monotonic() < deadline:
            pass
        for webhook in self._webhooks:
            with suppress(SpanjudgeError), closing(webhook.poster):
                webhook.deliver()

    def failures(self) -> dict[str, int]:
        return {lane.name: lane.failures for lane in self._lanes}

    def _add(
        self,
        name: str,
        step: Callable[[], float | None],
        every: float | None = None,
        poster: Poster | None = None,
        woken_by: str | None = None,
    ) -> Lane:
        self._lanes.append(lane := Lane(name, step, every))
        if poster:
            self._posters.append(poster)
        if woken_by:
            self._outcomes.listeners.append((woken_by, lane.wake))
        return lane

    def _add_watch(self, name: str, rule: AlertSettings, listening_since: float) -> None:
        watch = Watch(self._app, name, rule, listening_since)
        self._add(f"watch {name}", lambda: self._outcomes.announce("alerts") if watch.look() else None, watch.interval)

    def _is_pressed(self) -> bool:
        with self._app.pipeline.intake.lock:
            return self._app.pipeline.intake.open.overdue(time.monotonic()) >= _PRESSED_RECORDS

    def _yielding(self, step: Callable[[], float | None]) -> Callable[[], float | None]:
        """What is sent on can wait in the store while senders need the processor."""
        last = time.monotonic()

        def yielding() -> float | None:
            nonlocal last
            if self._is_pressed() and time.monotonic() < last + _LONGEST_YIELD_SECONDS:
                return _PRESSED_SECONDS
            last = time.monotonic()
            return step()

        return yielding

    def _expire(self, age: timedelta) -> None:
        maintenance.expire(self._app, datetime.now(UTC) - age)

    def _place_forwarding_mark(self) -> None:
        """What arrived while forwarding was off is never sent."""
        was_on = mark(self._app, FORWARDED) > 0
        if was_on != bool(self._config.forward):
            self._app.write(moved(FORWARDED, 0 if was_on else self._app.pipeline.intake.batch + 1))


def _check(server: Server, config: Config) -> None:
    names = [entry.name for entry in config.suite.entries]
    for number, rule in enumerate(config.alerts):
        if rule.evaluator and rule.evaluator not in names:
            raise SpanjudgeError(
                f"{config.path}: alerts[{number}].evaluator: no table [evaluators.{rule.evaluator}] makes it run"
                + suggestion(rule.evaluator, names)
            )
        if rule.evaluator and not config.live.enabled:
            raise SpanjudgeError(f"{config.path}: alerts[{number}]: nothing is scored while live.enabled is false")
    try:
        Scope(server.app, 0, 0).where(config.live.where or "true")
    except SpanjudgeError as error:
        raise SpanjudgeError(f"{config.path}: live.where: {error}") from None
