"""The leaf parts of a message, found in one pass however deep or broken it is.

General MIME parsers build the whole tree and decode every header. On crafted mail that takes
seconds, and they give up on broken mail that a mail reader still shows.
"""

import binascii
import email.message
import re
from collections.abc import Iterator
from typing import NamedTuple

from filterd.mail.header import Fields, read_header
from filterd.mail.scan import Data, search
from filterd.mail.text import decode, decode_base64, decode_words

# Past any of these limits, the rest of the message is one part of plain text.
MAX_PARTS = 20_000
MAX_DASH_LINES = 200_000
MAX_HEADER_FIELDS = 200_000

_LONGEST_VALUE = 2000
_DASH_LINE = re.compile(rb"\n--([^\r\n]{0,998})")
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+")
_PARAMETER = re.compile(r"""[;\s](boundary|charset)\s*=\s*(?:"([^"]*)|([^;\s]+))""", re.IGNORECASE)
_MIME_FIELDS = {"content-type", "content-transfer-encoding", "content-disposition", "content-id"}


class Part(NamedTuple):
    """A leaf: data[start:end], still in its transfer encoding."""

    data: Data
    start: int
    end: int
    media_type: str
    charset: str
    fields: dict[str, str]

    @property
    def encoding(self) -> str:
        return self.fields.get("content-transfer-encoding", "").lower()

    @property
    def is_attachment(self) -> bool:
        return self.fields.get("content-disposition", "").lower().startswith("attachment")

    @property
    def filename(self) -> str:
        if "name" not in " ".join(self.fields.values()).lower():
            return ""
        return decode_words(_parsed(self.fields).get_filename(""))

    def content(self, limit: int | None = None) -> bytes:
        """Undo the transfer encoding of the part, or of its first `limit` bytes."""
        raw, encoding = self._raw(limit), self.encoding
        if "base64" in encoding:
            return decode_base64(raw)
        return binascii.a2b_qp(raw) if "quoted" in encoding else raw

    def text(self, limit: int | None = None) -> str:
        text = decode(self.content(limit), self.charset)
        if "base64" in self.encoding:
            # Lines of words are no base64: a list's footer, or a body that is labelled wrongly.
            words = [line for line in self._raw(limit).splitlines() if b" " in line.strip()]
            return "\n".join([text, *map(decode, words)])
        return text

    def _raw(self, limit: int | None) -> bytes:
        return self.data[self.start : min(self.end, self.start + limit) if limit else self.end]


class _Parameters(email.message.Message):
    """The standard library's reading of RFC 2231 parameters, which raises on some broken ones."""

    def get_filename(self, failobj: str) -> str:  # type: ignore[override]
        try:
            return super().get_filename(failobj)
        except (TypeError, ValueError):
            return failobj


def _parsed(fields: dict[str, str]) -> _Parameters:
    message = _Parameters()
    for name, value in fields.items():
        message.set_raw(name, value)
    return message


def read_parts(data: Data, header: Fields, body: int) -> Iterator[Part]:
    """Yield the leaves of a message whose header has been read; attached messages are opened."""
    delimiters = _Delimiters(data)
    fields_read = 0
    for _ in range(MAX_PARTS):
        fields = {
            key: value[:_LONGEST_VALUE]
            for name, value in reversed(header)
            if (key := name.lower()) in _MIME_FIELDS
        }
        declared = fields.get("content-type", "")
        found = _MEDIA_TYPE.search(declared.partition(";")[0])
        media_type = found[0].lower() if found else delimiters.default_type
        parameters = {k.lower(): a or b for k, a, b in reversed(_PARAMETER.findall(declared))}
        part = Part(data, body, len(data), media_type, parameters.get("charset", ""), fields)

        following: int | None = body
        if media_type in ("message/rfc822", "message/global") and not _is_encoded(part):
            delimiters.default_type = "text/plain"
        else:
            is_multipart = media_type.startswith("multipart/")
            boundary = parameters.get("boundary", "").rstrip().encode() if is_multipart else b""
            if boundary:
                delimiters.enter(boundary, media_type)
            end, met, following = delimiters.next_part(body)
            if not is_multipart:
                yield part._replace(end=end)
            elif not boundary or met != boundary:
                yield part._replace(end=end, media_type="text/plain")
        if following is None:
            return
        fields_read += len(header)
        if fields_read > MAX_HEADER_FIELDS:
            body = following
            break
        header, body = read_header(data, following)
    yield Part(data, body, len(data), "text/plain", "", {})


def _is_encoded(part: Part) -> bool:
    return "base64" in part.encoding or "quoted" in part.encoding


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
        end, met, position = size, None, max(start - 1, 0)
        while self._open and self._budget and (line := search(_DASH_LINE, data, position, size)):
            self._budget -= 1
            position = line.end()
            name = line[1].rstrip()
            closes = name not in self._open
            if closes and not (name.endswith(b"--") and (name := name[:-2]) in self._open):
                continue
            if end == size:
                end = max(start, line.start() - (data[line.start() - 1] == ord("\r")))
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
