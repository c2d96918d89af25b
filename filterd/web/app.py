"""The console as an application: every request passes the same guards, and fails the same way."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from filterd import limits, log
from filterd.errors import FilterdError, InputError, NotFoundError
from filterd.settings import Web
from filterd.web import (
    access,
    api,
    history,
    lessons,
    login,
    messages,
    monitoring,
    overview,
    pages,
    submitted,
)
from filterd.web.console import Console, console_of

_MONITORING = ("/metrics", "/healthz")
_OPEN = ("/login", "/static/style.css")
_LOGIN_SIZE = 8192

ROUTES = [
    route
    for module in (api, overview, messages, history, lessons, submitted, login)
    for route in module.ROUTES
]


def build_app(console: Console, secret: str | None) -> Starlette:
    """Without a secret, there is no login."""
    app = Starlette(
        routes=[
            *ROUTES,
            Route("/metrics", lambda _: monitoring.metrics(console.pipeline)),
            Route("/healthz", lambda _: monitoring.health(console.pipeline)),
            Mount("/static", StaticFiles(packages=[("filterd.web", "static")])),
        ],
        middleware=[Middleware(_Guard)],
        exception_handlers={HTTPException: _failed, FilterdError: _failed},
    )
    # Or deleting /api/v1/messages/ID with an empty ID would be sent on to delete all mail.
    app.router.redirect_slashes = False
    app.state.console = console
    app.state.keys = secret and access.Keys(secret, lambda c: log.warning("wrong-secret", client=c))
    return app


class _Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        try:
            responder = await _refusal(request) or self._app
        except HTTPException as error:
            responder = _failed(request, error)
        await responder(scope, receive, access.with_security_headers(send))


async def _refusal(request: Request) -> Response | None:
    path = request.scope["path"]
    if path in _MONITORING:
        return None
    web = console_of(request).pipeline.settings.web or Web()
    access.check_host(request, (web.listen.host, *web.hosts))
    access.check_same_site(request)
    keys: access.Keys | None = request.app.state.keys
    if keys and path not in _OPEN and not await keys.admits(request):
        if not _is_api(request):
            return login.to_login(request)
        hint = "Send `Authorization: Bearer` with the secret from the state directory."
        raise HTTPException(401, hint, {"WWW-Authenticate": "Bearer"})
    access.check_size(request, _LOGIN_SIZE + (0 if path in _OPEN else limits.MESSAGE_SIZE))
    return None


def _is_api(request: Request) -> bool:
    return str(request.scope["path"]).startswith("/api/")


def _failed(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, text, headers = error.status_code, error.detail, error.headers
    else:
        is_ours = not isinstance(error, InputError)
        status = 404 if isinstance(error, NotFoundError) else 503 if is_ours else 400
        text, headers = str(error), None
    if _is_api(request):
        return JSONResponse({"error": text}, status, headers)
    place = pages.place_in(request, "q", "page") if status == 404 else {}
    return pages.page(request, "error.html", status, errors=[text], place=place)
