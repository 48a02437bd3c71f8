"""Asking the guard from inside an agent. It imports nothing heavy."""

import logging
import os
import ssl
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import httpx

from spanjudge import discovery
from spanjudge.guarding.decision import Decision
from spanjudge.guarding.json_text import as_json
from spanjudge.guarding.session import Session
from spanjudge_storage.errors import SpanjudgeError

URL_VARIABLE = "SPANJUDGE_GUARD_URL"
TOKEN_VARIABLE = "SPANJUDGE_GUARD_TOKEN"


_POLL_SECONDS = 0.5

log = logging.getLogger(__name__)


def token_file(db: Path) -> Path:
    return Path(f"{db.resolve()}.guard-token")


class Guard:
    """A connection to `spanjudge serve`, safe to share between threads.

    The address and the token are the arguments, or else the environment's, or else those of the server that holds
    `db`. When no answer comes within `timeout` the action is blocked, unless `fail_open`.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        db: str | os.PathLike[str] | None = None,
        timeout: float = 5,
        fail_open: bool = False,
        certificate: str | None = None,
    ) -> None:
        url, token = url or os.environ.get(URL_VARIABLE), token or os.environ.get(TOKEN_VARIABLE)
        store = Path(db or os.environ.get("SPANJUDGE_DB") or "spanjudge.duckdb")
        trust, hint = None, f"pass token=, or set {TOKEN_VARIABLE}"
        if url is None:
            address = discovery.find(store)
            url = address.url if address else "http://127.0.0.1:4318"
            trust = discovery.trusting(address.certificate if address else None)
            token = token or (token_file(store).read_text().strip() if token_file(store).exists() else None)
            hint += f", or pass db= the store that `spanjudge serve` holds; {store} was tried"
        if not url.lower().startswith(("http://", "https://")):
            raise SpanjudgeError(f"the guard's address must start with http:// or https://, and {url!r} does not")
        if not token:
            raise SpanjudgeError(
                f"the guard needs its token, which is in a file named STORE.guard-token beside the store: {hint}"
            )
        self._fail_open = fail_open
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            timeout=timeout,
            trust_env=False,  # A proxy must not see the token.
            verify=trust or ssl.create_default_context(cafile=certificate),
        )

    def session(
        self, session_id: str | None = None, *, service: str | None = None, agent: str | None = None
    ) -> Session:
        """One conversation. Keep it for as long as that lasts, since it remembers the calls."""
        return Session(self.ask, {"session_id": session_id, "service": service, "agent": agent})

    def ask(self, request: Mapping[str, Any], *, wait: bool = True) -> Decision:
        """Post one request as it stands. With `wait`, a held action is waited on until it is decided or expires."""
        try:
            response = self._http.post("/v1/guard", content=as_json(request).encode(errors="replace"))
            if response.status_code == httpx.codes.UNAUTHORIZED:
                return Decision(False, "block", "the guard refused the token", status="refused")
            if response.is_client_error:
                # Not covered by `fail_open`: an agent could otherwise get past the guard with an oversized argument.
                return Decision(False, "block", f"the guard refused the request: {response.text}", status="refused")
            answer = response.raise_for_status().json()
            known = {name: answer[name] for name in ("action", "reason", "id", "findings", "expires_in")}
            decision = Decision(allowed=answer["allowed"] is True, **known)
        except (httpx.HTTPError, ValueError, KeyError, TypeError) as error:
            action = "allow" if self._fail_open else "block"
            if self._fail_open:
                log.warning("the guard gave no answer, and the action goes ahead unchecked: %r", error)
            return Decision(self._fail_open, action, f"the guard gave no answer: {error!r}", status="unanswered")
        if decision.action != "escalate":
            return decision
        held = replace(decision, status="pending")
        return self.wait(held) if wait else held

    def wait(self, held: Decision) -> Decision:
        """What a person decides about a held action. The server may restart meanwhile."""
        deadline = time.monotonic() + (held.expires_in or 0)
        while held.status == "pending":
            overdue = time.monotonic() > deadline
            try:
                answer = self._http.get(f"/v1/guard/{held.id}").raise_for_status().json()
                reason = f"{held.reason} ({': '.join(filter(None, (answer['status'], answer['note'])))})"
                if answer["status"] != "pending":
                    return replace(held, allowed=answer["allowed"] is True, status=answer["status"], reason=reason)
            except httpx.HTTPError, ValueError, KeyError, TypeError:
                if overdue:
                    return replace(held, status="expired")
            time.sleep(_POLL_SECONDS)
        return held

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
