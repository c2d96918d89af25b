"""The leaf parts of a message, found in one pass however deep or broken it is.

General MIME parsers build the whole tree and decode every header. On crafted mail that takes
seconds, and they give up on broken mail that a mail reader still shows.
"""

import cython

from filterd.mail.budget import Budget
from filterd.mail.find import find
from filterd.mail.header import Header, read_header
from filterd.mail.part_headers import PartHeaders, read_part_headers
from filterd.mail.scan import Data, let_others_run
from filterd.mail.text import decode_base64, decode_quoted_printable

_PART_COST = 25
_FIELD_COST = 1
_DASH_LINE_COST = 1
_LONGEST_LINE = cython.declare(cython.long, 1001)
_PLAIN = PartHeaders("", "", "", "", "text/plain")

# For each multipart/alternative around a part: where that starts, and which child holds the part.
Alternatives = tuple[tuple[int, int], ...]
_MOST_ALTERNATIVES = 8


@cython.final
@cython.no_gc
@cython.cclass
class Part:
    """A leaf, or an attached message: data[start:end], still in its transfer encoding."""

    data: Data = cython.declare(object, visibility="readonly")  # type: ignore[assignment]
    start = cython.declare(cython.long, visibility="readonly")
    end = cython.declare(cython.long, visibility="readonly")
    headers: PartHeaders = cython.declare(object, visibility="readonly")  # type: ignore[assignment]
    alternatives = cython.declare(tuple[tuple[int, int], ...], visibility="readonly")

    def __init__(
        self,
        data: Data,
        start: cython.long,
        end: cython.long,
        headers: PartHeaders,
        alternatives: Alternatives = (),
    ) -> None:
        self.data, self.start, self.end = data, start, end
        self.headers, self.alternatives = headers, alternatives

    @property
    def is_blank(self) -> bool:
        return self.end - self.start < 100 and not self.raw().strip()

    @cython.ccall
    def raw(self, limit: cython.long = 0) -> bytes:
        return self.data[self.start : min(self.end, self.start + limit) if limit else self.end]

    def content(self, limit: cython.long = 0) -> bytes:
        """Undo the transfer encoding of the part, or of its first `limit` bytes."""
        raw = self.raw(limit)
        if self.headers.is_base64:
            return decode_base64(raw)
        return decode_quoted_printable(raw) if self.headers.is_quoted else raw


def read_parts(data: Data, header: Header, budget: Budget, end: cython.long = -1) -> list[Part]:
    """Return the parts of a message whose header has been read.

    Once the budget is spent, all that is left comes as one part of plain text.
    """
    if end < 0:
        end = len(data)
    headers = read_part_headers(header)
    if not headers.is_multipart:
        return [Part(data, header.body, end, headers)]
    parts: list[Part] = []
    delimiters = _Delimiters(data, end, budget)
    while True:
        alternatives, body = delimiters.alternatives(), header.body
        if headers.is_multipart and headers.boundary:
            delimiters.enter(headers, body)
        stop, met, following = delimiters.next_part(body)
        if not headers.is_multipart:
            parts.append(Part(data, body, stop, headers, alternatives))
        elif not headers.boundary or met != headers.boundary:
            parts.append(Part(data, body, stop, _PLAIN, alternatives))
        if following < 0:
            return parts
        header = read_header(data, following, end)
        let_others_run()
        if not budget.spend(_PART_COST + _FIELD_COST * len(header.names)):
            return [*parts, Part(data, following, end, _PLAIN)]
        headers = read_part_headers(header, delimiters.innermost.default_type)


@cython.final
@cython.cclass
class _Multipart:
    boundary: bytes
    default_type: str
    alternatives: tuple[tuple[int, int], ...]  # of the multipart itself
    is_alternative: cython.bint
    start: cython.long
    children: cython.long


@cython.final
@cython.cclass
class _Delimiters:
    """The boundaries of the multiparts that are open at the reading position (RFC 2046 5.1.1)."""

    data: Data
    end: cython.long
    budget: Budget
    open: dict[bytes, _Multipart]
    innermost: _Multipart

    def __init__(self, data: Data, end: cython.long, budget: Budget) -> None:
        self.data, self.end, self.budget, self.open = data, end, budget, {}

    @cython.cfunc
    def enter(self, headers: PartHeaders, start: cython.long) -> None:
        multipart = _Multipart()
        is_digest = headers.media_type == "multipart/digest"
        multipart.default_type = "message/rfc822" if is_digest else "text/plain"
        multipart.alternatives = self.alternatives()
        multipart.is_alternative = headers.media_type == "multipart/alternative"
        multipart.start, multipart.children = start, 0
        multipart.boundary = headers.boundary
        self.open.pop(multipart.boundary, None)
        self.open[multipart.boundary] = self.innermost = multipart

    @cython.cfunc
    def leave(self) -> None:
        self.open.popitem()
        if self.open:
            self.innermost = next(reversed(self.open.values()))

    @cython.cfunc
    def alternatives(self) -> Alternatives:
        if not self.open:
            return ()
        innermost = self.innermost
        if innermost.is_alternative and len(innermost.alternatives) < _MOST_ALTERNATIVES:
            return (*innermost.alternatives, (innermost.start, innermost.children))
        return innermost.alternatives

    @cython.cfunc
    def next_part(self, start: cython.long) -> tuple[int, bytes | None, int]:
        """Return the end of the content at `start`, its boundary, and the next header or -1."""
        data = self.data
        stop: cython.long = self.end
        met = None
        at: cython.long = max(start - 1, 0)
        while self.open:
            line_feed: cython.long = find(b"\n--", data, at, self.end)
            if line_feed < 0 or not self.budget.spend(_DASH_LINE_COST):
                break
            limit = min(line_feed + _LONGEST_LINE, self.end)
            at = data.find(b"\n", line_feed + 1, limit)
            if at < 0:
                at = limit
            name: bytes = data[line_feed + len(b"\n--") : at].rstrip()
            closes = name not in self.open
            if closes:
                if not name.endswith(b"--") or name[:-2] not in self.open:
                    continue
                name = name[:-2]
            if stop == self.end:
                stop = max(start, line_feed - (data[line_feed - 1] == ord("\r")))
                met = None if closes else name
            while self.innermost.boundary != name:
                self.leave()
            if closes:
                self.leave()
                continue
            self.innermost.children += 1
            return stop, met, min(self.end, at + 1)
        return stop, met, -1
