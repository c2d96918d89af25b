"""Who may use the console: the Host check, the cross-site guard, the secret and sessions."""

import asyncio
import hmac
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Send

from filterd.address import parse_ip
from filterd.errors import SettingsError
from filterd.mail.text import decode
from filterd.store.files import make_folder, replacing

COOKIE = "filterd-session"
SESSION_SECONDS = 12 * 3600
_SHORTEST_SECRET = 12
_PENALTY_SECONDS = 1.0
_MOST_WAITING = 10
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self';"
        " img-src data:; frame-src 'self'; form-action 'self'; frame-ancestors 'none';"
        " base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Robots-Tag": "noindex",
    "Cache-Control": "no-store",
}


def secret_file(state_dir: Path) -> Path:
    return state_dir / "console-secret"


def read_secret(state_dir: Path) -> str:
    """Return the secret, which is generated the first time."""
    path = secret_file(state_dir)
    if not path.exists():
        make_folder(state_dir)
        with replacing(path, durable=True) as file:
            file.write(f"{secrets.token_urlsafe(24)}\n".encode())
    secret = decode(path.read_bytes()).strip()
    if len(secret) < _SHORTEST_SECRET:
        raise SettingsError(
            f"{path}: the secret has under {_SHORTEST_SECRET} characters; delete it for a new one"
        )
    return secret


def check_host(request: Request, names: Collection[str]) -> None:
    """A page whose own name was pointed at this host would count as the same site."""
    try:
        host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
    except ValueError:
        host = ""
    if not (parse_ip(host) or host == "localhost" or host in map(str.lower, names)):
        raise HTTPException(400, "This Host name is not listed in web.hosts.")


def check_same_site(request: Request) -> None:
    """Browsers say where a request comes from. Other programs send neither header."""
    if request.method in ("GET", "HEAD"):
        return
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site:
        is_ours = site in ("same-origin", "none")
    else:
        is_ours = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_ours:
        raise HTTPException(403, "Requests from other sites are refused.")


def check_size(request: Request, most: int) -> None:
    if "transfer-encoding" in request.headers:
        raise HTTPException(411, "Send a Content-Length.")
    if int(request.headers.get("content-length", 0)) > most:
        raise HTTPException(413, f"The request is larger than the limit of {most:,} bytes.")


def with_security_headers(send: Send) -> Send:
    async def send_guarded(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in _HEADERS.items():
                headers.setdefault(name, value)
        await send(message)

    return send_guarded


class Keys:
    """The secret is both the password and the API token."""

    def __init__(self, secret: str, on_wrong_guess: Callable[[str], None]) -> None:
        self._secret = secret.encode()
        self._on_wrong_guess = on_wrong_guess
        # When each ends. Only in memory, so that no restart can bring back one that has ended.
        self._sessions: dict[str, float] = {}
        self._turns: dict[str, asyncio.Lock] = {}
        self._waiting: Counter[str] = Counter()

    async def admits(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return await self.is_secret(request, token)
        return self.has_session(request)

    async def is_secret(self, request: Request, guess: str) -> bool:
        """A client's guesses take turns, so that making many at once is no faster."""
        client = request.client.host if request.client else ""
        if self._waiting[client] >= _MOST_WAITING:
            raise HTTPException(429, "Too many wrong guesses; wait a moment.")
        self._waiting[client] += 1
        try:
            async with self._turns.setdefault(client, asyncio.Lock()):
                if hmac.compare_digest(guess.strip().encode(errors="replace"), self._secret):
                    return True
                self._on_wrong_guess(client)
                await asyncio.sleep(_PENALTY_SECONDS)
                return False
        finally:
            self._waiting[client] -= 1
            if not self._waiting[client]:
                del self._waiting[client], self._turns[client]

    def new_session(self) -> str:
        now, session = time.time(), secrets.token_urlsafe(32)
        self._sessions = {key: end for key, end in self._sessions.items() if end > now}
        self._sessions[session] = now + SESSION_SECONDS
        return session

    def has_session(self, request: Request) -> bool:
        return self._sessions.get(request.cookies.get(COOKIE, ""), 0) > time.time()

    def end_session(self, request: Request) -> None:
        self._sessions.pop(request.cookies.get(COOKIE, ""), None)
