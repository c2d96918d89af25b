"""Logging in and out."""

import re
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from filterd.web.access import COOKIE, SESSION_SECONDS, Keys
from filterd.web.pages import page

# Browsers read `//` and `/\` as the start of another site's address.
_OWN_PAGE = re.compile(r"/(?![/\\]|log(?:in|out)\b)[!-~]*")


def to_login(request: Request) -> Response:
    """The login leads back to the page that was asked for."""
    wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
    query = f"?{urlencode({'next': wanted})}" if wanted != "/" and _is_own(wanted) else ""
    return RedirectResponse(f"/login{query}", 303)


def _is_own(address: str) -> bool:
    return bool(_OWN_PAGE.fullmatch(address))


async def _login(request: Request) -> Response:
    keys: Keys | None = request.app.state.keys
    wanted = request.query_params.get("next", "")
    response = RedirectResponse(wanted if _is_own(wanted) else "/", 303)
    if not keys or keys.has_session(request):
        return response
    if request.method != "POST":
        return page(request, "login.html")
    form = await request.form(max_files=0, max_fields=5, max_part_size=4096)
    if not await keys.is_secret(request, str(form.get("secret", ""))):
        return page(request, "login.html", 401, errors=["that is not the secret"])
    response.set_cookie(
        COOKIE,
        keys.new_session(),
        SESSION_SECONDS,
        httponly=True,
        samesite="lax",  # so that a link from elsewhere opens; only a POST changes anything
        secure=request.headers.get("origin", "").startswith("https:"),
    )
    return response


async def _logout(request: Request) -> Response:
    if keys := request.app.state.keys:
        keys.end_session(request)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(COOKIE)
    return response


ROUTES = [
    Route("/login", _login, methods=["GET", "POST"]),
    Route("/logout", _logout, methods=["POST"]),
]
