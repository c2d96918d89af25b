"""All that depends on the private names of aiosmtpd, which reads and dispatches the commands.

tests/frontends/test_aiosmtpd.py fails if a release changes them.
"""

import asyncio
import ssl
import time
from abc import ABC, abstractmethod
from functools import cache
from typing import Any

from aiosmtpd.smtp import SMTP

from filterd import limits

_READ_SIZE = 64 * 1024


class _CommandLimits(dict[str, int]):
    def __missing__(self, command: str) -> int:
        # AUTH may bring a long token (RFC 4954 4).
        return 12288 if command == "AUTH" else limits.COMMAND_LENGTH


class SmtpProtocol(SMTP, ABC):
    """A subclass fills in the abstract methods, and defines `smtp_VERB` for its commands."""

    line_length_limit = _READ_SIZE  # also how much the stream buffers
    command_size_limit = limits.COMMAND_LENGTH
    command_size_limits = _CommandLimits()

    def __init__(self, hostname: str, tls: ssl.SSLContext | None, timeout: float) -> None:
        self.is_working = False  # the client is waiting for us, so it is not idle
        self._deadline = 0.0
        super().__init__(
            _NO_HANDLER,
            enable_SMTPUTF8=True,
            hostname=hostname,
            ident="ESMTP filterd",
            tls_context=tls,
            timeout=timeout,
            loop=asyncio.get_running_loop(),
        )

    def __dir__(self) -> list[str]:
        # aiosmtpd inspects every attribute for each connection, to find these.
        return _hooks(self.__class__)

    @abstractmethod
    def admit(self) -> bool:
        """Tell whether to greet a new client."""

    @abstractmethod
    def end_transaction(self) -> None:
        """Called at RSET, HELO and STARTTLS, and when the connection starts and ends."""

    def hang_up(self, reply: str) -> None:
        if self.transport and not self.transport.is_closing():
            self._writer.write(reply.encode() + b"\r\n")
            self.transport.close()

    async def write_line(self, line: bytes) -> None:
        transport = self._writer.transport
        transport.write(line + b"\r\n")
        if transport.is_closing() or transport.get_write_buffer_size():
            await self._writer.drain()

    async def read_chunk(self) -> bytes:
        chunk = await self._reader.read(_READ_SIZE)
        if not chunk:
            raise ConnectionResetError
        self._reset_timeout()
        return chunk

    def unread(self, data: bytes) -> None:
        """Have these bytes read again, as commands."""
        self._reader._buffer[:0] = data  # type: ignore[attr-defined]

    def wait_for_client(self) -> None:
        """Start the idle timeout anew."""
        self.is_working = False
        self._reset_timeout()

    async def _handle_client(self) -> None:
        if self.admit():
            try:
                await super()._handle_client()
            finally:
                self.end_transaction()

    def _set_rset_state(self) -> None:
        super()._set_rset_state()  # type: ignore[no-untyped-call]
        self.end_transaction()

    def _reset_timeout(self, duration: float | None = None) -> None:
        # One timer for the connection is much cheaper than a new one for each command.
        self._deadline = time.monotonic() + self._timeout_duration
        if not self._timeout_handle:
            self._timeout_handle = self.loop.call_later(self._timeout_duration, self._timeout_cb)

    def _timeout_cb(self) -> None:
        left = self._timeout_duration if self.is_working else self._deadline - time.monotonic()
        if left > 0:
            self._timeout_handle = self.loop.call_later(left, self._timeout_cb)
        elif self.transport:
            self.hang_up("421 4.4.2 Idle for too long")
            self._writer.transport.abort()  # a client that does not read would keep it open


@cache
def _hooks(protocol: type) -> list[str]:
    return [name for name in dir(protocol) if name.startswith("smtp_")]


class _NoHandler:
    def __dir__(self) -> list[str]:
        return []


_NO_HANDLER: Any = _NoHandler()
