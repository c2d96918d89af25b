"""The proxy as `filterd dev` runs it."""

import asyncio
import socket
import ssl
from pathlib import Path

from filterd.address import Address
from filterd.dev.answers import Answer, trouble_for
from filterd.frontends.smtp.hop import Hop
from filterd.frontends.smtp.proxy import ProxyServer
from filterd.frontends.smtp.session import Session
from filterd.mail.envelope import Envelope, address_of
from filterd.pipeline.pipeline import Pipeline
from filterd.pipeline.reply import OK, Reply
from filterd.pipeline.scan import Scan
from filterd.store.files import make_folder, replacing


class DevProxy(ProxyServer):
    accepts_auth = True

    def __init__(self, answers: list[Answer], forwards: bool, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self.answers = answers
        self._forwards = forwards
        self.tls = _tls_context(pipeline.settings.state_dir)

    def new_hop(self, relay: Address) -> Hop:
        return _Inbox(self, super().new_hop(relay) if self._forwards else None)


class ImplicitTlsProxy(DevProxy):
    """TLS from the first byte, as on port 465 (RFC 8314)."""

    async def start(self, listener: socket.socket) -> None:
        context, self.tls = self.tls, None  # so no STARTTLS is offered
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(lambda: Session(self), sock=listener, ssl=context)


class _Inbox:
    """Keeps each message as it would be delivered, after `relay`, if there is one, has taken it."""

    def __init__(self, server: DevProxy, relay: Hop | None) -> None:
        self._server = server
        self._relay = relay

    async def mail(self, envelope: Envelope) -> Reply:
        return await self._relay.mail(envelope) if self._relay else OK

    async def rcpt(self, argument: str) -> Reply:
        if refusal := await trouble_for(self._server.answers, address_of(argument)):
            return refusal
        return await self._relay.rcpt(argument) if self._relay else OK

    async def keep_alive(self) -> None:
        if self._relay:
            await self._relay.keep_alive()

    async def deliver(self, scan: Scan) -> Reply:
        reply = await self._relay.deliver(scan) if self._relay else OK
        if reply.is_ok:
            await asyncio.to_thread(self._keep, scan)
        return reply

    def close(self) -> None:
        if self._relay:
            self._relay.close()

    def _keep(self, scan: Scan) -> None:
        decision = scan.decision
        self._server.pipeline.store.quarantine.add(
            *(scan.id, scan.envelope, b"".join(scan.tagged())),
            *(decision.excerpt, decision.indicator, decision.verdict_text),
            is_forwarded=self._relay is not None,
        )


def authority_file(state_dir: Path) -> Path:
    """The certificate that a client trusts in order to verify TLS."""
    return state_dir / "ca.pem"


def _tls_context(state_dir: Path) -> ssl.SSLContext:
    chain = state_dir / "server.pem"
    if not chain.exists() or not authority_file(state_dir).exists():
        import trustme

        # The authority's key is not kept, so trusting it vouches for this one certificate.
        authority = trustme.CA(organization_name="filterd dev")
        server = authority.issue_cert("localhost", "127.0.0.1", "::1")
        make_folder(state_dir)
        with replacing(chain) as file:
            file.write(server.private_key_and_cert_chain_pem.bytes())
        with replacing(authority_file(state_dir)) as file:
            file.write(authority.cert_pem.bytes())
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(chain)
    return context
