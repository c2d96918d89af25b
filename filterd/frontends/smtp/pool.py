"""Connections to the next hop, kept open for a moment so that the next message can reuse one."""

import asyncio
import time

from filterd.address import Address
from filterd.errors import RelayError
from filterd.frontends.smtp.relay import Connection
from filterd.mail.envelope import Envelope
from filterd.pipeline.reply import Reply

_IDLE_SECONDS = 2
_MOST_IDLE = 16


class Pool:
    def __init__(self, hostname: str) -> None:
        self._hostname = hostname
        self._idle: list[tuple[Connection, float]] = []  # each with when it is dropped
        self._timer: asyncio.TimerHandle | None = None

    async def begin(
        self, address: Address, timeout: float, envelope: Envelope
    ) -> tuple[Connection, Reply]:
        """Send MAIL on a kept connection or, if that does not take it, on a new one."""
        while self._idle:
            connection, _ = self._idle.pop()
            if (connection.address, connection.timeout) == (address, timeout):
                try:
                    if (reply := await connection.mail(envelope)).is_ok:
                        return connection, reply
                except RelayError:
                    break
                except BaseException:
                    connection.abort()
                    raise
                connection.quit()
                break
            connection.quit()
        connection = await Connection.open(address, timeout, self._hostname)
        try:
            return connection, await connection.mail(envelope)
        except BaseException:
            connection.abort()
            raise

    def keep(self, connection: Connection) -> None:
        if len(self._idle) >= _MOST_IDLE:
            connection.quit()
            return
        self._idle.append((connection, time.monotonic() + _IDLE_SECONDS))
        if not self._timer:
            self._drop_old()

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].quit()

    def _drop_old(self) -> None:
        while self._idle and self._idle[0][1] <= time.monotonic():
            self._idle.pop(0)[0].quit()
        self._timer = None
        if self._idle:
            delay = self._idle[0][1] - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(delay + 0.01, self._drop_old)
