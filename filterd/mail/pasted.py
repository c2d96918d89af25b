"""From a message that comes as text back to its bytes."""

import re
from collections.abc import Iterator
from contextlib import suppress

import webencodings

from filterd.mail.budget import Budget
from filterd.mail.file_formats import has_header
from filterd.mail.header import read_header
from filterd.mail.mime import read_parts
from filterd.mail.scan import Data
from filterd.mail.text import decode

_DEEPEST_MESSAGE = 5


def as_declared(text: str) -> bytes:
    """Encode each part in the charset that it declares, which gives the bytes that were sent."""
    data = text.encode(errors="replace")
    if data.isascii() or not has_header(data):
        return data
    start = separator.end() if (separator := re.match(rb"From .*\n", data)) else 0
    bodies = list(_bodies(data, start, len(data), Budget(len(data)), 0))
    first = next((charset for _, _, charset in bodies if charset), "")
    pieces: list[bytes] = []
    at = 0
    for start, end, charset in bodies:
        header, body = data[at:start], data[start:end]
        # A byte-order mark overrules a charset that lacks some of the characters.
        pieces += _encoded(header, first) or header, _encoded(body, charset) or _marked(body)
        at = end
    return b"".join([*pieces, data[at:]])


def as_message(data: Data) -> Data:
    """Keep the first line of bare text, such as `URGENT: ...` or a URL, from passing as a field."""
    return data if has_header(data) or not data else b"\r\n" + data[:]


def _bodies(
    data: bytes, start: int, end: int, budget: Budget, depth: int
) -> Iterator[tuple[int, int, str]]:
    for part in read_parts(data, read_header(data, start, end), budget, end):
        if part.headers.is_message and depth < _DEEPEST_MESSAGE:
            yield from _bodies(data, part.start, part.end, budget, depth + 1)
        elif not part.headers.is_base64:
            yield part.start, part.end, part.headers.charset


def _encoded(utf8: bytes, charset: str) -> bytes | None:
    """Return bytes that read the same in this charset, if there are any."""
    if utf8.isascii() or decode(utf8, charset) == (text := utf8.decode(errors="replace")):
        return utf8
    for codec in (getattr(webencodings.lookup(charset), "codec_info", None), None):
        with suppress(LookupError, ValueError):
            encoded: bytes = codec.encode(text)[0] if codec else text.encode(charset)
            if decode(encoded, charset) == text:
                return encoded
    return None


def _marked(utf8: bytes) -> bytes:
    return utf8 and b"\xef\xbb\xbf" + utf8
