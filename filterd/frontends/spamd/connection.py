"""A client's socket, which carries one request."""

import asyncio
import re
from functools import partial

from filterd import limits
from filterd.frontends.accepting import client_of
from filterd.frontends.spamd.request import RequestError
from filterd.frontends.stream import Stream

LINE_END = re.compile(rb"\n")
BLANK_LINE = re.compile(rb"(?:^|\n)\r?\n")


class Connection:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.client = client_of(stream.transport.get_extra_info("peername"))
        self.has_written = False

    def has_more(self) -> "asyncio.Future[bool]":
        """Wait until there is something to read, or the client has sent all."""
        return self.stream.until(self._has_more)

    def read_until(self, end: re.Pattern[bytes]) -> "asyncio.Future[bytes]":
        """Return what comes before `end`."""
        return self.stream.until(partial(self._take_until, end))

    async def write(self, data: bytes) -> None:
        self.has_written = True
        if not self.stream.write(data):
            raise ConnectionResetError
        if self.stream.is_full:
            await self.stream.drain()

    async def finish(self) -> None:
        """Hear the client out, since closing on unread data would destroy our answer in transit."""
        stream, transport = self.stream, self.stream.transport
        if transport.get_write_buffer_size():
            transport.set_write_buffer_limits(0)
            await stream.drain()
        if not stream.has_ended and not transport.is_closing():
            transport.write_eof()
            while await stream.read():
                pass

    def _has_more(self) -> bool | None:
        return bool(self.stream.unread) if self.stream.unread or self.stream.has_ended else None

    def _take_until(self, end: re.Pattern[bytes]) -> bytes | None:
        stream = self.stream
        if found := end.search(stream.unread, 0, limits.COMMAND_LENGTH):
            return stream.take(found.end())[: found.start()]
        if len(stream.unread) >= limits.COMMAND_LENGTH:
            raise RequestError(f"the request's header is over {limits.COMMAND_LENGTH} bytes")
        if stream.has_ended:
            raise RequestError("the request ended before the blank line after its header")
        return None
