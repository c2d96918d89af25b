"""All that depends on the private names of aiosmtpd, which reads and dispatches the commands.

tests/frontends/test_aiosmtpd.py fails if a release changes them.
"""

import asyncio
import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from aiosmtpd import smtp

from filterd import limits
from filterd.frontends.stream import Stream

# AUTH may bring a long token (RFC 4954 4).
_AUTH_LENGTH = 12288


class _CommandLimits(dict[str, int]):
    def __missing__(self, command: str) -> int:
        return _AUTH_LENGTH if command == "AUTH" else limits.COMMAND_LENGTH


class SmtpProtocol(smtp.SMTP, ABC):
    """A subclass fills in the abstract methods, and defines `smtp_VERB` for its commands.

    A Stream takes the place of aiosmtpd's reader and timer. A client is idle only while we wait
    for it, and then the wait raises TooSlowError.
    """

    command_size_limit = limits.COMMAND_LENGTH
    command_size_limits = _CommandLimits()

    def __init__(self, hostname: str, tls: ssl.SSLContext | None, timeout: float) -> None:
        self.stream = Stream(timeout)
        self.data_received = self.stream.data_received  # type: ignore[method-assign]
        super().__init__(
            _NO_HANDLER,
            enable_SMTPUTF8=True,
            hostname=hostname,
            ident="ESMTP filterd",
            tls_context=tls,
            loop=asyncio.get_running_loop(),
        )
        self._timeout_handle = _NO_TIMER
        verbs, methods_of = _commands(self.__class__)
        self._smtp_methods = dict(zip(verbs, methods_of(self), strict=True))

    def __dir__(self) -> list[str]:
        # aiosmtpd would inspect every attribute for each connection, to find the commands.
        return []

    @abstractmethod
    def admit(self) -> bool:
        """Tell whether to greet a new client."""

    @abstractmethod
    def end_transaction(self) -> None:
        """Called at RSET, HELO and STARTTLS, and when the connection starts and ends."""

    def hang_up(self, reply: str) -> None:
        if self.transport and self.stream.write(reply.encode() + b"\r\n"):
            self.transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Called again after STARTTLS, when aiosmtpd also empties the reader's buffer."""
        self.stream.connection_made(transport)
        super().connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self.stream.connection_lost(error)
        # These refer to this object, which can now be freed at once.
        self._smtp_methods.clear()
        self._unused_writer: object = None

    def pause_writing(self) -> None:
        self.stream.pause_writing()

    def resume_writing(self) -> None:
        self.stream.resume_writing()

    def _cb_client_connected(self, reader: object, writer: object) -> None:
        # Newer Pythons close the connection when asyncio's own writer is freed.
        self._unused_writer = writer
        stream, read_line = self.stream, self.stream.read_line
        ends: Any = SimpleNamespace(
            readuntil=read_line, readline=read_line, _buffer=stream.unread, close=stream.close
        )
        self._reader = self._writer = ends

    async def _handle_client(self) -> None:
        if self.admit():
            try:
                await super()._handle_client()
            except (ConnectionError, asyncio.CancelledError):
                pass  # the client has gone
            finally:
                self.end_transaction()

    def _set_rset_state(self) -> None:
        self.end_transaction()

    def _reset_timeout(self, duration: float | None = None) -> None:
        pass


def stop_logging_commands() -> None:
    """aiosmtpd prepares two log records for each command, even if nobody wants them."""
    smtp.sanitized_log = lambda *_: None


@cache
def _commands(protocol: type) -> tuple[list[str], Callable[[object], tuple[object, ...]]]:
    names = [name for name in dir(protocol) if name.startswith("smtp_")]
    return [name.removeprefix("smtp_") for name in names], attrgetter(*names)


class _NoHandler:
    def __dir__(self) -> list[str]:
        return []


_NO_HANDLER: Any = _NoHandler()
_NO_TIMER: Any = SimpleNamespace(cancel=lambda: None)
