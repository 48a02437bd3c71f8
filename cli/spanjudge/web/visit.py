"""One request for a page, and the ways to answer it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from spanjudge.application import Application
from spanjudge.server.listening import Server
from spanjudge.stories import records
from spanjudge.web import wording
from spanjudge_storage.errors import SpanjudgeError
from spanjudge_storage.tables import Parameters


class NotFound(SpanjudgeError):
    """The address names nothing that the store or the project has."""


@dataclass(frozen=True)
class Visit:
    """`fields` are those of the address, and of the form if one was posted."""

    server: Server
    request: Request
    fields: Mapping[str, str]

    @property
    def app(self) -> Application:
        return self.server.app

    def text(self, name: str) -> str:
        return self.fields.get(name, "").strip()

    def number(self, name: str, default: int = 1) -> int:
        """A field that counts from 1."""
        text = self.text(name) or str(default)
        if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text)):
            raise SpanjudgeError(f"{name} must be a whole number from 1, not {text[:40]!r}")
        return int(text)

    def rows(self, sql: str, parameters: Parameters | None = None) -> list[dict[str, Any]]:
        return records(self.app.query(sql, parameters))

    def here(self, **changes: object) -> str:
        """This page's address with some fields changed. None removes one."""
        return link(self.request.url.path, **{**self.request.query_params, **changes})

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        return HTMLResponse(_templates().get_template(f"{template}.html").render(visit=self, **values), status)


Handler = Callable[[Visit], Response]


def link(path: str, /, **fields: object) -> str:
    query = urlencode({name: value for name, value in fields.items() if value not in (None, "")})
    return f"{path}?{query}" if query else path


def redirect(address: str) -> Response:
    """Lead to one of our own pages, and never to another host."""
    is_ours = address.startswith("/") and address[1:2] not in ("/", "\\")
    return RedirectResponse(address if is_ours else "/", 303)


def prepare() -> None:
    """Load what the first page would wait for: its intervals' code, its template, and those that pages share."""
    import_module("scipy.special")
    for name in ("frame", "parts", "turn", "overview"):
        _templates().get_template(f"{name}.html")


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(wording.FILTERS)
    templates.globals.update(link=link, release=version("spanjudge"))
    return templates
