"""The message of a request, in the client's form and in the pipeline's.

Clients send what a mailbox would hold: often an mbox's `From ` line, and bare line feeds. The
pipeline gets the message as SMTP would carry it, and the client gets its own bytes back.
"""

import asyncio
import os
import re
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Self

from filterd import limits
from filterd.frontends.spamd.request import Request, RequestError
from filterd.frontends.stream import Stream
from filterd.mail.header import READ_WHOLE
from filterd.mail.scan import WINDOW, Data, search
from filterd.mail.spool import Spool, TooLargeError

_FROM_LINE = re.compile(rb"From ++[^:\s].*\n")
# Where spamc ends the part that it replaces with the answer to HEADERS.
_HEADER_END = re.compile(rb"\n(?:\n|(?<=\r\n)\r\n)")


class Message(NamedTuple):
    sent: Data
    from_line: bytes
    data: Data  # without that line, and with CRLF line ends

    @classmethod
    def of(cls, sent: Data, spool_folder: Path) -> Self:
        found = _FROM_LINE.match(sent, 0, READ_WHOLE)
        at = found.end() if found else 0
        with closing(Spool(spool_folder)) as spool:
            while at < len(sent):
                end = at + WINDOW + (sent[at + WINDOW : at + WINDOW + 1] == b"\n")  # keeps a CRLF
                piece, at = sent[at:end], end
                if b"\r" in piece:
                    piece = piece.replace(b"\r\n", b"\n")
                spool.write(piece.replace(b"\n", b"\r\n"))
            return cls(sent, found[0] if found else b"", spool.read())

    def new_header(self, edit: Callable[[bytes], Iterable[bytes]]) -> tuple[bytes, int]:
        """Return the edited header in the client's form, and where in `sent` the body starts."""
        start = len(self.from_line)
        found = search(_HEADER_END, self.sent, max(start - 2, 0), len(self.sent))
        body = found.end() if found else len(self.sent)
        header = self.sent[start:body]
        if b"\r\n" in header:
            return self.from_line + b"".join(edit(header)), body
        edited = b"".join(edit(header.replace(b"\n", b"\r\n")))
        return self.from_line + edited.replace(b"\r\n", b"\n"), body


async def receive(stream: Stream, request: Request, spool_folder: Path) -> Data:
    length = request.length()
    inflater = zlib.decompressobj() if request.is_compressed() else None
    left = limits.MESSAGE_SIZE + 1 if length is None else length
    with closing(Spool(spool_folder)) as spool:
        while left and (chunk := await stream.read()):
            chunk, stream.unread[:0] = chunk[:left], chunk[left:]
            left -= len(chunk)
            if inflater:
                await _inflate(inflater, chunk, spool)
            else:
                spool.write(chunk)
        if length is None and not left:
            raise TooLargeError
        if length is not None and left:
            raise RequestError(f"the message ended {left} bytes short of its Content-length")
        if stream.unread.strip(b"\r\n"):  # some clients add a line end that they do not count
            raise RequestError("the message is longer than its Content-length")
        if inflater and not inflater.eof:
            raise RequestError("the compressed message is cut short", os.EX_DATAERR)
        return spool.read()


async def _inflate(inflater: "zlib._Decompress", chunk: bytes, spool: Spool) -> None:
    """A chunk can grow a thousandfold, so take a window at a time and let other clients in."""
    try:
        while len(piece := inflater.decompress(chunk, WINDOW)) == WINDOW:
            spool.write(piece)
            if spool.size > limits.MESSAGE_SIZE:
                raise TooLargeError
            chunk = inflater.unconsumed_tail
            await asyncio.sleep(0)
    except zlib.error:
        raise RequestError("the message is not valid zlib data", os.EX_DATAERR) from None
    spool.write(piece)
    if inflater.unused_data not in (b"", b"\n", b"\r", b"\r\n"):
        raise RequestError("data follows the end of the compressed message", os.EX_DATAERR)
