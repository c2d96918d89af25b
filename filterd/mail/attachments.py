"""The extensions of attached files, as a desktop would open them."""

import io
import re
import unicodedata
from collections.abc import Iterator

from filterd.mail.budget import Budget
from filterd.mail.header import Header, read_message_header
from filterd.mail.mime import Part, read_parts
from filterd.mail.scan import Data
from filterd.mail.text import decode_base64

# Stands for what was not listed: too many parts, too deep a nesting, or too long a name.
UNLISTED = "."

_DEEPEST_MESSAGE = 20
# Bytes of an attached message that are decoded, and of a zip's end, where its listing is.
_MOST_DECODED = 16 * 1024 * 1024
_BYTES_A_UNIT = 1000
_ZIP_START = b"PK\x03\x04"
# These are zips too, but open in a program that does not unpack them for the user.
_DOCUMENT = re.compile(r"(?:do[ct]|xl[st]|pp[st]|vsd)[xm]|o[dt][gpst]|epub|pages|numbers|key")


def extensions(data: Data) -> Iterator[str]:
    """Yield the last extension of each attachment, in attached messages and zips too."""
    budget = Budget(len(data))
    yield from _in_message(data, read_message_header(data), len(data), budget, 0)
    if budget.left < 0:
        yield UNLISTED


def extension_of(name: str) -> str:
    """Windows drops dots and spaces at the end, and some characters only disguise a name."""
    if not name.isascii():
        name = "".join(c for c in name if unicodedata.category(c) != "Cf")
    _, dot, extension = name.partition("\0")[0].rstrip(". \t\r\n\xa0").rpartition(".")
    return extension.lower() if dot else ""


def _in_message(data: Data, header: Header, end: int, budget: Budget, depth: int) -> Iterator[str]:
    for part in read_parts(data, header, budget, end):
        if not part.headers.is_read_whole:
            yield UNLISTED
            return
        own = set(filter(None, map(extension_of, part.headers.filenames(budget))))
        yield from own
        if part.headers.is_message or "eml" in own:
            yield from _in_attached_message(part, budget, depth + 1)
        elif "zip" in own or (
            not any(map(_DOCUMENT.fullmatch, own)) and part.content(100).startswith(_ZIP_START)
        ):
            listing = _zip_listing(part)
            yield from filter(None, map(extension_of, listing))
            if not budget.spend(len(listing)):
                return


def _in_attached_message(part: Part, budget: Budget, depth: int) -> Iterator[str]:
    data, start, end = part.data, part.start, part.end
    if depth > _DEEPEST_MESSAGE:
        yield UNLISTED
        return
    if part.headers.is_base64 or part.headers.is_quoted:
        data, start = part.content(_MOST_DECODED), 0
        end = len(data)
        budget.spend(end // _BYTES_A_UNIT)
    if budget.left >= 0:
        yield from _in_message(data, read_message_header(data, start, end), end, budget, depth)


def _zip_listing(part: Part) -> list[str]:
    """Nothing is unpacked, and an encrypted zip still shows its names."""
    import zipfile  # it takes a while to load

    for tail in _tails(part):
        try:
            with zipfile.ZipFile(io.BytesIO(tail)) as archive:
                return [entry.orig_filename for entry in archive.infolist()]
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError):
            continue
    return []


def _tails(part: Part) -> Iterator[bytes]:
    """Base64 that is cut at any place starts a group at one of its next four digits."""
    start = max(part.start, part.end - _MOST_DECODED)
    if start == part.start or not part.headers.is_base64:
        yield Part(part.data, start, part.end, part.headers).content()
    else:
        digits = part.data[start : part.end].translate(None, b" \t\r\n")
        yield from (decode_base64(digits[shift:]) for shift in range(4))
