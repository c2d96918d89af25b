"""Where the proxy hands one message."""

import socket
from typing import Protocol

from msgspec.structs import replace

from filterd.address import Address
from filterd.errors import RelayError
from filterd.frontends.smtp.framing import with_crlf
from filterd.frontends.smtp.pool import Pool
from filterd.frontends.smtp.relay import Connection
from filterd.mail.envelope import Envelope
from filterd.mail.scan import in_pieces
from filterd.pipeline.reply import Reply
from filterd.pipeline.scan import RecipientsRefusedError, Scan
from filterd.settings import Proxy, Settings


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
        self._accepted = 0  # recipients of the transaction that waits for its data

    async def mail(self, envelope: Envelope) -> Reply:
        self._connection, reply = await self._pool.begin(self._address, self._timeout, envelope)
        self._is_open = True
        return reply

    async def rcpt(self, argument: str) -> Reply:
        reply = await self._connection.rcpt(argument)
        self._accepted += reply.is_ok
        return reply

    async def keep_alive(self) -> None:
        await self._connection.noop()

    async def deliver(self, scan: Scan) -> Reply:
        """A copy for only some of the recipients gets a transaction of its own."""
        if self._accepted != len(scan.envelope.rcpts) and (refusal := await self._begin(scan)):
            return refusal
        self._accepted = 0
        pieces = in_pieces(scan.data) if scan.facts.is_outgoing else scan.tagged()
        reply = await self._connection.data(pieces)
        if reply.is_ok:
            self._is_open = False
            self._pool.keep(self._connection)
        return reply

    def close(self) -> None:
        self._accepted = 0
        if self._is_open:
            self._is_open = False
            self._connection.quit()

    async def _begin(self, scan: Scan) -> Reply | None:
        self.close()
        if not (reply := await self.mail(scan.envelope)).is_ok:
            return reply
        refused = {}
        for rcpt in scan.envelope.rcpts:
            if (reply := await self.rcpt(rcpt)).code >= 500:
                refused[rcpt] = reply
            elif not reply.is_ok:
                return reply
        if refused:
            self.close()
            raise RecipientsRefusedError(list(refused), next(iter(refused.values())))
        return None


async def send_alone(settings: Settings, scan: Scan) -> Reply:
    """Send a copy where released mail goes, for a front end that has no next hop."""
    pool = Pool(socket.gethostname())
    hop = RelayHop(pool, settings.release_relay, (settings.proxy or Proxy()).relay_timeout)
    try:
        # A milter may have been shown bare line ends.
        return await hop.deliver(replace(scan, data=with_crlf(scan.data[:])))
    except RecipientsRefusedError:
        raise
    except RelayError as error:
        raise RelayError(f"{error}; it is quarantine.relay, where copies go too") from None
    finally:
        hop.close()
        pool.close()
