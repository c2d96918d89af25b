"""Where the proxy hands one message."""

from typing import Protocol

from filterd.address import Address
from filterd.frontends.smtp.pool import Pool
from filterd.frontends.smtp.relay import Connection
from filterd.mail.envelope import Envelope
from filterd.mail.scan import in_pieces
from filterd.pipeline.reply import Reply
from filterd.pipeline.scan import Scan


class Hop(Protocol):
    async def mail(self, envelope: Envelope) -> Reply: ...

    async def rcpt(self, argument: str) -> Reply: ...

    async def keep_alive(self) -> None: ...

    async def deliver(self, scan: Scan) -> Reply: ...

    def close(self) -> None: ...


class RelayHop:
    """The next SMTP server."""

    _connection: Connection

    def __init__(self, pool: Pool, address: Address, timeout: float) -> None:
        self._pool = pool
        self._address = address
        self._timeout = timeout
        self._is_open = False

    async def mail(self, envelope: Envelope) -> Reply:
        self._connection, reply = await self._pool.begin(self._address, self._timeout, envelope)
        self._is_open = True
        return reply

    async def rcpt(self, argument: str) -> Reply:
        return await self._connection.rcpt(argument)

    async def keep_alive(self) -> None:
        await self._connection.noop()

    async def deliver(self, scan: Scan) -> Reply:
        pieces = in_pieces(scan.data) if scan.facts.is_outgoing else scan.tagged()
        try:
            reply = await self._connection.data(pieces)
        except BaseException:
            self._connection.abort()
            raise
        if reply.is_ok:
            self._is_open = False
            self._pool.keep(self._connection)
        return reply

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._connection.quit()
