"""A client's socket, which carries one request. Lighter than asyncio's streams."""

import asyncio
import math
import re
import time
from collections.abc import Callable
from typing import cast

from filterd import limits
from filterd.address import parse_ip
from filterd.frontends.spamd.request import RequestError
from filterd.mail.scan import WINDOW

LINE_END = re.compile(rb"\n")
BLANK_LINE = re.compile(rb"(?:^|\n)\r?\n")


class Connection(asyncio.Protocol):
    def __init__(self, on_open: Callable[["Connection"], None]) -> None:
        self.deadline = math.inf  # by the monotonic clock
        self.client = ""
        self._on_open = on_open
        self._unread = b""
        self._has_ended = False  # the client will send no more
        self._is_reading_paused = False
        self._is_writing_paused = False
        self._waiter: asyncio.Future[None] | None = None
        self._waiting_since = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        peer = transport.get_extra_info("peername")
        if isinstance(peer, tuple):
            self.client = _plain_address(peer[0])
        elif peer is not None:  # whoever may open a unix socket is on this host
            self.client = "127.0.0.1"
        self._on_open(self)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        if len(self._unread) > WINDOW and not self._is_reading_paused:
            self._is_reading_paused = True
            self._transport.pause_reading()
        self._wake()

    def eof_received(self) -> bool:
        self._has_ended = True
        self._wake()
        return True  # clients close their half, and then wait for the answer

    def connection_lost(self, error: Exception | None) -> None:
        self._has_ended, self._is_writing_paused = True, False
        self._wake()

    def pause_writing(self) -> None:
        self._is_writing_paused = True

    def resume_writing(self) -> None:
        self._is_writing_paused = False
        self._wake()

    @property
    def unread(self) -> bytes:
        return self._unread

    async def has_more(self) -> bool:
        """Wait until there is something to read, or the client has sent all."""
        while not self._unread and not self._has_ended:
            await self._wait()
        return bool(self._unread)

    async def read_until(self, end: re.Pattern[bytes]) -> bytes:
        """Return what comes before `end`."""
        while not (found := end.search(self._unread, 0, limits.COMMAND_LENGTH)):
            if len(self._unread) >= limits.COMMAND_LENGTH:
                raise RequestError(f"the request's header is over {limits.COMMAND_LENGTH} bytes")
            if self._has_ended:
                raise RequestError("the request ended before the blank line after its header")
            await self._wait()
        before, self._unread = self._unread[: found.start()], self._unread[found.end() :]
        return before

    async def read(self, most: int = WINDOW) -> bytes:
        """Return nothing once the client has sent all."""
        await self.has_more()
        chunk, self._unread = self._unread[:most], self._unread[most:]
        return chunk

    async def write(self, data: bytes) -> None:
        if self._transport.is_closing():
            raise ConnectionResetError
        self._transport.write(data)
        while self._is_writing_paused:
            await self._wait()

    async def finish(self) -> None:
        """Hear the client out, since closing on unread data would destroy our answer in transit."""
        transport = self._transport
        if transport.get_write_buffer_size():
            transport.set_write_buffer_limits(0)
            await self.write(b"")
        if not self._has_ended and not transport.is_closing():
            transport.write_eof()
            while await self.read():
                pass

    def close(self) -> None:
        self._transport.abort()

    def time_out(self, now: float, longest_silence: float) -> None:
        """If we are waiting for a client that is past either limit, raise TimeoutError there."""
        is_late = now > min(self.deadline, self._waiting_since + longest_silence)
        if is_late and self._waiter and not self._waiter.done():
            self._waiter.set_exception(TimeoutError())

    def _wait(self) -> "asyncio.Future[None]":
        if self._is_reading_paused and len(self._unread) <= WINDOW:
            self._is_reading_paused = False
            self._transport.resume_reading()
        self._waiter = asyncio.get_running_loop().create_future()
        self._waiting_since = time.monotonic()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


def _plain_address(host: str) -> str:
    return str(parse_ip(host)) if ":" in host else host
