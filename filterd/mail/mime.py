"""The leaf parts of a message, found in one pass however deep or broken it is.

General MIME parsers build the whole tree and decode every header. On crafted mail that takes
seconds, and they give up on broken mail that a mail reader still shows.
"""

import binascii
from collections.abc import Iterator

import msgspec

from filterd.compiler import compiled_long
from filterd.mail.characters import Buffer, byte_set, peek
from filterd.mail.form import Form, read_form
from filterd.mail.header import Header, read_header
from filterd.mail.scan import Data
from filterd.mail.spans import find_byte, skip
from filterd.mail.text import decode, decode_base64

# Past any of these limits, the rest of the message is one part of plain text.
MAX_PARTS = 20_000
MAX_DASH_LINES = 200_000

_LONGEST_LINE = 1001
_IN_LINE = ~byte_set("\r\n")


class Part(msgspec.Struct, frozen=True):
    """A leaf: data[start:end], still in its transfer encoding."""

    data: Data
    start: int
    end: int
    form: Form

    def content(self, limit: int | None = None) -> bytes:
        """Undo the transfer encoding of the part, or of its first `limit` bytes."""
        raw = self._raw(limit)
        if self.form.is_base64:
            return decode_base64(raw)
        return binascii.a2b_qp(raw) if self.form.is_quoted else raw

    def text(self, limit: int | None = None) -> str:
        text = decode(self.content(limit), self.form.charset)
        if self.form.is_base64 and b" " in (raw := self._raw(limit)):
            # Lines of words are no base64: a list's footer, or a body that is labelled wrongly.
            words = [line for line in raw.splitlines() if b" " in line.strip()]
            return "\n".join([text, *map(decode, words)])
        return text

    def _raw(self, limit: int | None) -> bytes:
        return self.data[self.start : min(self.end, self.start + limit) if limit else self.end]


def read_parts(data: Data, header: Header) -> Iterator[Part]:
    """Yield the leaves of a message whose header has been read; attached messages are opened."""
    delimiters = _Delimiters(data)
    for _ in range(MAX_PARTS):
        form, body = read_form(header.content, delimiters.default_type), header.body
        following: int | None = body
        if form.can_be_opened:
            delimiters.default_type = "text/plain"
        else:
            if form.boundary:
                delimiters.enter(form.boundary, form.media_type)
            end, met, following = delimiters.next_part(body)
            if not form.is_multipart:
                yield Part(data, body, end, form)
            elif not form.boundary or met != form.boundary:
                yield Part(data, body, end, form.as_plain_text())
        if following is None:
            return
        header = read_header(data, following)
    yield Part(data, header.body, len(data), Form({}, "text/plain"))


class _Delimiters:
    """The boundaries of the multiparts that are open at the reading position (RFC 2046 5.1.1)."""

    def __init__(self, data: Data) -> None:
        self.default_type = "text/plain"
        self._data = data
        self._open: dict[bytes, str] = {}
        self._budget = MAX_DASH_LINES

    def enter(self, boundary: bytes, media_type: str) -> None:
        self._open[boundary] = media_type

    def next_part(self, start: int) -> tuple[int, bytes | None, int | None]:
        """Return the end of the content at `start`, the boundary there, and the next header."""
        data, size = self._data, len(self._data)
        if not self._open:
            return size, None, None
        end, met, position = size, None, max(start - 1, 0)
        while self._open and self._budget:
            line, position = _dash_line(memoryview(data), position)
            if line == size:
                break
            self._budget -= 1
            name = data[line + len(b"\n--") : position].rstrip()
            closes = name not in self._open
            if closes and not (name.endswith(b"--") and (name := name[:-2]) in self._open):
                continue
            if end == size:
                end = max(start, line - (data[line - 1] == ord("\r")))
                met = None if closes else name
            while next(reversed(self._open)) != name:
                self._open.popitem()
            if closes:
                del self._open[name]
                continue
            is_digest = self._open[name] == "multipart/digest"
            self.default_type = "message/rfc822" if is_digest else "text/plain"
            return end, met, min(size, position + 1 + (data[position : position + 1] == b"\r"))
        return end, met, None


@compiled_long
def _dash_line(data: Buffer, at: int) -> tuple[int, int]:
    """Return the LF before the next line that starts with `--`, and the end of that line."""
    size = len(data)
    # Base64 has no dashes, so this leaps over an attachment.
    while at < size:
        dash = find_byte(data, at + 1, size, ord("-"))
        if peek(data, dash - 1) == ord("\n") and peek(data, dash + 1) == ord("-"):
            return dash - 1, skip(data, dash, min(dash - 1 + _LONGEST_LINE, size), _IN_LINE)
        at = find_byte(data, dash, size, ord("\n"))
    return size, size
