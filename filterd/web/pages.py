"""What all pages share: rendering, and the handling of forms."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple
from urllib.parse import urlencode

from jinja2 import Template
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from filterd import limits
from filterd.web.console import console_of
from filterd.web.notices import Notice
from filterd.web.rendering import templates

Endpoint = Callable[[Request], Awaitable[Response]]

_DOUBLE_CLICK_SECONDS = 5


class NextPage(NamedTuple):
    """The page that follows a form's action."""

    path: str
    query: Mapping[str, object]
    notice: Notice | None = None


def page(
    request: Request, template: str | Template, status: int = 200, /, **values: object
) -> HTMLResponse:
    console, key = console_of(request), request.query_params.get("notice", "")
    common = {
        "console": console,
        "root": "",
        "here": request.url.path,
        "notice": console.notices.get(key) or Notice(),
        "notice_key": key,
        "form_key": secrets.token_hex(8),
        "errors": [],
    }
    return HTMLResponse(templates.get_template(template).render(common | values), status)


def place_in(request: Request, *names: str) -> dict[str, str]:
    """Return these parameters of the query, such as the search and page, for links to keep."""
    return {name: value for name in names if (value := request.query_params.get(name))}


def in_turn(show: Callable[[Request], Response]) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        return await console_of(request).in_turn(show, request)

    return endpoint


def form_action(
    act: Callable[[Request, FormData], NextPage], *, takes_mail: bool = False
) -> Endpoint:
    """A form that is sent twice, as by a double click, acts once and gets one answer."""

    async def run(request: Request, form: FormData) -> str:
        console = console_of(request)
        in_thread = console.in_turn if takes_mail else run_in_threadpool
        path, query, notice = await in_thread(act, request, form)
        if notice:
            query = {**query, "notice": console.notices.add(notice)}
        return f"{path}?{urlencode(query)}".removesuffix("?")

    async def endpoint(request: Request) -> Response:
        recent = console_of(request).recent_forms
        async with request.form(
            max_files=int(takes_mail),
            max_fields=limits.RECIPIENTS + 10,
            max_part_size=limits.MESSAGE_SIZE if takes_mail else limits.IN_MEMORY,
        ) as form:
            fields = [(name, value) for name, value in form.multi_items() if isinstance(value, str)]
            key = hash((str(request.url), form.get("form_key") or secrets.token_hex(8), *fields))
            if key not in recent:
                forget = asyncio.get_running_loop().call_later
                recent[key] = asyncio.create_task(run(request, form))
                recent[key].add_done_callback(
                    lambda _: forget(_DOUBLE_CLICK_SECONDS, recent.pop, key)
                )
            return RedirectResponse(await asyncio.shield(recent[key]), 303)

    return endpoint
