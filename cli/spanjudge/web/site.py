"""The pages' addresses, and the gate in front of them."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from spanjudge import wire
from spanjudge.server.listening import Server
from spanjudge.web import access, console, datasets, doctor, listing, overview, paths, review, runs, slices, story
from spanjudge.web.access import Access
from spanjudge.web.launcher import Launcher
from spanjudge.web.visit import Handler, NotFound, Visit, prepare, redirect
from spanjudge_storage.errors import SpanjudgeError, TooLarge

_MAX_FORM_BYTES = 8 << 20
_MAX_SIGN_IN_BYTES = 8 << 10


@contextmanager
def part(server: Server) -> Iterator[list[BaseRoute]]:
    prepare()
    with closing(Launcher(server.app)) as launcher:
        routes: list[BaseRoute] = [Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))]
        for address, handler in _pages(launcher).items():
            method, path = address.split()
            routes.append(Route(path, _gated(server, handler), methods=[method]))
        yield routes


def _pages(launcher: Launcher) -> dict[str, Handler]:
    return {
        "GET /": overview.show,
        "GET /doctor": doctor.show,
        "GET /interactions": listing.show,
        "GET /interactions/{id}": story.interaction,
        "GET /interactions/{id}/judge": story.judge_calls,
        "GET /interactions/{id}/spans": story.spans,
        "GET /interactions/{id}/scenario": datasets.draft,
        "GET /sessions": story.session,
        "GET /sessions/{id:path}": story.session_by_id,
        "GET /paths": paths.show,
        "GET /sql": console.show,
        "POST /sql": console.show,
        "POST /sql.csv": console.download,
        "GET /runs": partial(runs.listing, launcher),
        "POST /runs": partial(runs.start, launcher),
        "GET /runs/current": partial(runs.follow, launcher),
        "POST /runs/current/stop": partial(runs.stop, launcher),
        "GET /runs/diff": runs.difference,
        "GET /runs/{name}": runs.report,
        "GET /runs/{name}/trials": runs.trials,
        "POST /runs/{name}/resume": partial(runs.resume, launcher),
        "GET /datasets": datasets.show,
        "POST /datasets": datasets.save,
        "GET /scenarios/new": datasets.new_scenario,
        "POST /scenarios/new": datasets.add,
        "GET /compare": slices.show,
        "GET /review": review.held,
        "POST /review": review.decide,
        "GET /review/scores": review.doubtful,
        "GET /review/sample": review.sample,
        "GET /calibration": review.calibration,
        "POST /labels": review.label,
        "POST /sign-in": lambda visit: redirect(visit.text("back")),
        "POST /sign-out": _sign_out,
    }


def _gated(server: Server, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    """Runs the handler in a thread, for those who have signed in."""
    gate = Access(server.address.token)

    async def answer(request: Request) -> Response:
        bearer = gate.has_bearer(request)
        admitted = bearer or gate.has_cookie(request)
        form = await _form(request, _MAX_FORM_BYTES if admitted else _MAX_SIGN_IN_BYTES)
        visit = Visit(server, request, {**request.query_params, **form})
        back = visit.text("back") if request.method == "POST" else visit.here(token=None)
        if (offered := visit.fields.get("token")) is not None and gate.is_token(offered):
            response = redirect(back)
            gate.sign_in(request, response)
            return response
        if not admitted:
            return visit.page("sign_in", 401, back=back, refused=offered is not None)
        if request.method == "POST" and not (bearer or access.is_from_our_page(request)):
            return visit.page("problem", 403, message="This request did not come from one of this server's pages.")
        return await run_in_threadpool(handler, visit)

    async def respond(request: Request) -> Response:
        try:
            response = await answer(request)
        except SpanjudgeError as error:
            status = 404 if isinstance(error, NotFound) else wire.status_of(error)
            response = Visit(server, request, {}).page("problem", status, message=str(error))
        response.headers.update(access.HEADERS)
        return response

    return respond


async def _form(request: Request, limit: int) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise TooLarge(f"a form may have at most {limit:,} bytes")
    # Browsers send every line break of a text area as CRLF.
    fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in fields}


def _sign_out(visit: Visit) -> Response:
    response = redirect("/")
    access.sign_out(visit.request, response)
    return response
