"""One client's connection to the proxy.

aiosmtpd's own MAIL, RCPT and DATA are replaced, because they rewrite addresses, and refuse
parameters and long lines that a next hop accepts.
"""

import re
import ssl
import time
from functools import cache
from typing import Protocol

from aiosmtpd.smtp import syntax

from filterd import limits, log
from filterd.address import Address
from filterd.checks.lists import is_among
from filterd.errors import RelayError
from filterd.frontends.accepting import client_of
from filterd.frontends.smtp import sasl, xforward
from filterd.frontends.smtp.framing import DataDecoder
from filterd.frontends.smtp.hop import Hop
from filterd.frontends.smtp.protocol import SmtpProtocol
from filterd.frontends.stream import TooSlowError
from filterd.mail.envelope import Envelope
from filterd.mail.spool import Spool, TooLargeError
from filterd.pipeline.pipeline import Pipeline
from filterd.pipeline.reply import DEFERRAL, TOO_LARGE
from filterd.settings import Proxy

# A CR or NUL could end the line for the next hop.
_MAIL = re.compile(r"(?ai:FROM:)[^\r\0]*")
_RCPT = re.compile(r"(?ai:TO:)[^\r\0]*")
_DECLARED_SIZE = re.compile(r">.*\sSIZE=(\d{1,20})(?:\s|$)", re.IGNORECASE)
_KEEP_ALIVE_SECONDS = 30
# What each mechanism asks of a client. Its first answer may come with the command.
_CHALLENGES = {
    "PLAIN": [""],
    "LOGIN": ["Username:", "Password:"],
    "CRAM-MD5": ["<1.1@filterd.invalid>"],
    "XOAUTH2": [""],
    "OAUTHBEARER": [""],
}
SHUTTING_DOWN = "421 4.3.2 The mail filter is shutting down; try again later"


class Server(Protocol):
    """What a session needs of the proxy that accepted it."""

    pipeline: Pipeline
    hostname: str
    tls: ssl.SSLContext | None
    accepts_auth: bool
    is_draining: bool
    sessions: set["Session"]

    @property
    def settings(self) -> Proxy: ...

    def new_hop(self, relay: Address) -> Hop: ...


class Session(SmtpProtocol):
    def __init__(self, server: Server) -> None:
        self._server = server
        self._client = ""
        self._forwarded = xforward.Forwarded()
        self._hop: Hop | None = None
        self._envelope = Envelope()
        self._rcpts: list[str] = []
        self._was_deferred = False
        timeout = server.settings.client_timeout
        super().__init__(server.hostname, server.tls, timeout)

    @property
    def is_in_transaction(self) -> bool:
        return self._hop is not None

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._server.sessions.discard(self)

    def admit(self) -> bool:
        assert self.session
        self._client = client_of(self.session.peer)
        if not is_among(self._client, self._server.settings.clients):
            log.warning("client-refused", client=self._client, fix="add it to proxy.clients")
            self.hang_up("554 5.7.1 This mail filter does not serve your address")
        elif len(self._server.sessions) >= limits.CONNECTIONS:
            self.hang_up("421 4.3.2 Too many connections; try again later")
        elif self._server.is_draining:
            self.hang_up(SHUTTING_DOWN)
        else:
            self._server.sessions.add(self)
            return True
        return False

    async def push(self, status: str | bytes) -> None:
        self._send(status.encode(errors="replace") if isinstance(status, str) else status)

    def _send(self, reply: bytes, may_wait: bool = False) -> None:
        """Never blocks: the stream gives no further command while the client is behind.

        Replies to pipelined commands of the envelope `may_wait` for one write (RFC 2920 3.2).
        """
        if not self.stream.write(reply + b"\r\n", may_wait):
            raise ConnectionResetError
        if reply.startswith(b"4"):
            self._was_deferred = True
            if reply.startswith(b"421"):
                self.stream.close()
        if self._server.is_draining and not self._hop:
            self.hang_up(SHUTTING_DOWN)

    async def handle_exception(self, error: Exception) -> str:
        if isinstance(error, TooSlowError):
            self.hang_up("421 4.4.2 Idle for too long")
            self.stream.transport.abort()  # a client that does not read would keep it open
        elif not isinstance(error, ConnectionError):
            self._server.pipeline.fault(error)
        self.end_transaction()
        return str(DEFERRAL)

    def end_transaction(self) -> None:
        if self._hop:
            self._hop.close()
        # XFORWARD_README: the attributes end with the transaction. Postfix sends them anew.
        self._forwarded.clear()
        self._hop, self._rcpts = None, []

    def _out_of_order(self, reply: bytes) -> None:
        # A pipelining client must not see a permanent failure that follows from a temporary one.
        self._send(DEFERRAL.text if self._was_deferred else reply)

    @property
    def _may_forward(self) -> bool:
        return is_among(self._client, self._server.settings.xforward_clients)

    @property
    def _ehlo_name(self) -> str:
        """It counts only if the client is trusted, and has sent XFORWARD for this message."""
        assert self.session
        return self.session.host_name or ""

    def _next_hop(self) -> Address:
        """Submitted mail has had the site's checks and aliases, so it has a port of its own."""
        settings = self._server.settings
        if not self._envelope.xforward or self._ehlo_name != sasl.SUBMISSION:
            return settings.relay
        if not settings.submission_relay:
            raise RelayError("proxy.submission_relay is not set; the Postfix script prints it")
        return settings.submission_relay

    @syntax("EHLO hostname")
    async def smtp_EHLO(self, hostname: str | None) -> None:
        if not hostname:
            self._send(b"501 5.5.4 Syntax: EHLO hostname")
            return
        assert self.session
        self.end_transaction()
        self.session.host_name, self.session.extended_smtp = hostname, True
        offers_tls = bool(self.tls_context) and not self.session.ssl
        self._send(_offers(self.hostname, self._may_forward, offers_tls, self._server.accepts_auth))

    async def smtp_AUTH(self, arg: str | None) -> None:
        """Only `filterd dev` offers it. Any credentials pass, and they grant nothing."""
        mechanism, *given = (arg or "").split() or [""]
        if not self._server.accepts_auth:
            self._send(b"502 5.5.1 Command not offered")
        elif not mechanism:
            self._send(b"501 5.5.4 Syntax: AUTH mechanism [initial-response]")
        elif not await self.check_helo_needed("EHLO"):
            for challenge in _CHALLENGES.get(mechanism.upper(), [""])[len(given) :]:
                if not isinstance(await self.challenge_auth(challenge), bytes):
                    return  # the client cancelled or sent no base64, and has been told
            self._send(b"235 2.7.0 Authentication successful")

    @syntax("XFORWARD attribute=value ...")
    async def smtp_XFORWARD(self, arg: str | None) -> None:
        if not self._may_forward:
            self._send(b"550 5.7.0 XFORWARD is not allowed from your address")
        elif self._hop:
            self._send(b"503 5.5.1 XFORWARD must come before MAIL")
        elif not arg or "\r" in arg or "\0" in arg or not self._forwarded.add(arg):
            self._send(b"501 5.5.4 Syntax: XFORWARD attribute=value ...")
        else:
            self._send(b"250 2.0.0 Ok", may_wait=True)

    @syntax("MAIL FROM:<address> [parameters]")
    async def smtp_MAIL(self, arg: str | None) -> None:
        assert self.session
        if not self.session.host_name:
            await self.check_helo_needed()
        elif self._hop:
            self._send(b"503 5.5.1 Nested MAIL command")
        elif not arg or not _MAIL.fullmatch(arg):
            self._send(b"501 5.5.4 Syntax: MAIL FROM:<address>")
        elif "=" in arg and _declared_size(arg) > limits.MESSAGE_SIZE:
            self._send(TOO_LARGE.text)
        else:
            self._envelope = self._forwarded.envelope(arg, self._client)
            self._hop, self._was_deferred = self._server.new_hop(self._next_hop()), False
            reply = await self._hop.mail(self._envelope)
            if not (is_ok := reply.is_ok):
                self.end_transaction()
            self._send(reply.text, may_wait=is_ok)

    @syntax("RCPT TO:<address> [parameters]")
    async def smtp_RCPT(self, arg: str | None) -> None:
        if not self._hop:
            self._out_of_order(b"503 5.5.1 Send MAIL first")
        elif not arg or not _RCPT.fullmatch(arg):
            self._send(b"501 5.5.4 Syntax: RCPT TO:<address>")
        elif len(self._rcpts) >= limits.RECIPIENTS:
            self._send(b"452 4.5.3 Too many recipients")
        else:
            reply = await self._hop.rcpt(arg)
            if is_ok := reply.is_ok:
                self._rcpts.append(arg)
            self._send(reply.text, may_wait=is_ok)

    @syntax("DATA")
    async def smtp_DATA(self, arg: str | None) -> None:
        hop, pipeline = self._hop, self._server.pipeline
        if not hop or not self._rcpts:
            self._out_of_order(b"503 5.5.1 No valid recipients")
            return
        self._send(b"354 End data with <CR><LF>.<CR><LF>")
        spool = Spool(pipeline.settings.state_dir)
        try:
            await self._receive(spool, hop)
            data, envelope = spool.read(), self._envelope._replace(rcpts=tuple(self._rcpts))
            if envelope.xforward and sasl.is_authenticated(self._ehlo_name, data):
                envelope = envelope._replace(is_authenticated=True)
            reply = (await pipeline.process(envelope, data, hop.deliver)).reply
        except TooLargeError:
            log.warning("message-too-large", client=self._envelope.client, size=spool.size)
            reply = TOO_LARGE
        finally:
            spool.close()
        self.end_transaction()
        self._send(reply.text)

    async def _receive(self, spool: Spool, hop: Hop) -> None:
        """Read to the end of the data whatever happens, or the rest would be taken for commands."""
        decoder, hop_used = DataDecoder(), time.monotonic()
        failure: Exception | None = None
        while decoder.rest is None:
            if not (chunk := await self.stream.read()):
                raise ConnectionResetError
            try:
                spool.write(decoder.feed(chunk))
                if not failure and time.monotonic() - hop_used > _KEEP_ALIVE_SECONDS:
                    hop_used = time.monotonic()
                    await hop.keep_alive()
            except RelayError as error:
                failure = error
            except Exception as error:
                self._server.pipeline.fault(error)
                self.hang_up(str(DEFERRAL).replace("451", "421", 1))
                raise ConnectionResetError from error
        if decoder.rest:
            self.stream.unread[:0] = decoder.rest  # the next commands
        if failure:
            raise failure


@cache
def _offers(hostname: str, offers_xforward: bool, offers_tls: bool, offers_auth: bool) -> bytes:
    offers = [hostname, "PIPELINING", f"SIZE {limits.MESSAGE_SIZE}", "8BITMIME", "DSN"]
    if offers_xforward:
        offers.append(" ".join(("XFORWARD", *xforward.NAMES)))
    if offers_tls:
        offers.append("STARTTLS")
    if offers_auth:
        offers.append(" ".join(("AUTH", *_CHALLENGES)))
    return "".join([*(f"250-{offer}\r\n" for offer in offers), "250 SMTPUTF8"]).encode()


def _declared_size(mail: str) -> int:
    found = _DECLARED_SIZE.match(mail, mail.rfind(">"))
    return int(found[1]) if found else 0
