"""The recipients' page as an application. It has none of the console's routes, and no cookie.

Another site cannot know a link's token, so requests need no check of where they come from.
"""

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from filterd.digest import links, pages
from filterd.digest.mailbox import Mailbox
from filterd.errors import FilterdError, InputError, NotFoundError
from filterd.pipeline.pipeline import Pipeline
from filterd.web import access
from filterd.web.console import Console, console_of
from filterd.web.notices import Notice, Recent

_FORM_SIZE = 16 * 1024
_NOTICES = 2000  # all recipients share them, and each Undo needs its own
_STATIC = "static"


def build_app(pipeline: Pipeline) -> Starlette:
    app = Starlette(
        routes=[
            Mount(f"{links.FOLDER}/{_STATIC}", StaticFiles(packages=[("filterd.web", "static")])),
            Mount(links.FOLDER, routes=pages.ROUTES),
        ],
        middleware=[Middleware(_Guard)],
        exception_handlers={HTTPException: _failed, FilterdError: _failed},
    )
    app.state.console = Console(pipeline, is_dev=False, may_release=True)
    app.state.console.notices = Recent[Notice](_NOTICES)
    return app


class _Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, responder = Request(scope), self._app
        try:
            await _admit(request)
        except (HTTPException, FilterdError) as error:
            responder = _failed(request, error)
        await responder(scope, receive, access.with_security_headers(send))


async def _admit(request: Request) -> None:
    """Give the request its recipient's mailbox, which is the pages' only way to any mail."""
    console = console_of(request)
    settings = console.pipeline.settings
    base = request.scope["root_path"] = links.base_path(settings.digest) if settings.digest else ""
    root = request.state.root = base + links.FOLDER
    path = request.scope["path"].rstrip("/")
    # A web server in front may or may not take the base off.
    path = request.scope["path"] = path if path.startswith(f"{root}/") else base + path
    if not settings.digest or not path.startswith(f"{root}/"):
        raise HTTPException(404, "To see your held mail, open the link in your digest.")
    access.check_size(request, _FORM_SIZE)
    token = path.removeprefix(f"{root}/").partition("/")[0]
    if token != _STATIC:
        address = await run_in_threadpool(
            links.recipient_of, token, console.store.digests, settings
        )
        request.state.mailbox, request.state.home = Mailbox(console, address), f"{root}/{token}"


def _failed(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, text = error.status_code, error.detail
    elif isinstance(error, links.LinkError):
        status, text = 403, str(error)
    elif isinstance(error, NotFoundError):
        status, text = (
            404,
            "This is no longer held: it was released or deleted, or it expired.",
        )
    elif isinstance(error, InputError):
        status, text = 400, str(error)
    else:  # its text names hosts and files, which are only the administrator's business
        console_of(request).pipeline.fault(error, task="digest-page")
        status, text = 503, "Held mail cannot be reached just now. Try again later."
    return pages.page(request, "failed.html", status, errors=[text])
