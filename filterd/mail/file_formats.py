"""How mail programs put messages into files: mbox, Apple Mail's .emlx, and one to a file.

Patterns that most commands never need are compiled at their first use, for a quick start.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import cython

from filterd.errors import InputError
from filterd.mail.budget import Budget
from filterd.mail.find import find
from filterd.mail.junk_names import is_junk_name
from filterd.mail.scan import WINDOW, Data
from filterd.mail.text import decode, decode_words

_FIELD = rb"[!-9;-~]{1,200}+[ \t]*+:"
# Not every mbox quotes "From " in a body, so a separator must also look like one. Mail that went
# from one mbox into another still has its older separator, mostly quoted, below the new one.
_SEPARATOR = (
    rb"From (?:[^\n]{0,300}\d:\d\d[^\n]{0,60}|\S{0,300} ?\r?)\n"
    rb"(?=(?:>*From [^\n]{0,400}\n){0,5}[!-9;-~]{1,200}:)"
)
_LEAD_IN = rb"(?:\xef\xbb\xbf)?(?:[\r\n]{1,20}(?=From |[A-Z][\w-]{1,60}: ))?"
_HEADER_LINES = rb"(?:(?:>*From |%b|[ \t]).*\n)*+" % _FIELD
_OLD_SEPARATORS = rb"(?m)^(?:>*From (?![ \t]*:).*\n)+(?=%b)" % _FIELD
# Other text can start with a word and a colon too, so a header needs one of these fields.
_MAIL_HEADER = (
    rb"(?:From .*\n)??(?:%b.*+\n(?:[ \t].*+\n)*+)*?"
    rb"(?i:received|return-path|from|to|subject|date|message-id|content-type)[ \t]*:" % _FIELD
)
_PACKED = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip", b"\xfd7zXZ": "xz", b"BZh9": "bzip2"}
_PACKED_STARTS = tuple(_PACKED)
_OUTLOOK = b"\xd0\xcf\x11\xe0", b"!BDN"
_EMLX_DELETED, _EMLX_JUNK, _EMLX_NOT_JUNK = 1 << 1, 1 << 24, 1 << 25


class Emlx(NamedTuple):
    message: bytes
    is_deleted: bool
    is_junk: bool


def as_mail(data: Data) -> tuple[Data, int]:
    """Return a file's content in the form of mail, and where its first line starts."""
    start: bytes = data[:4096]
    if start.startswith(_PACKED_STARTS):
        kind = next(kind for magic, kind in _PACKED.items() if start.startswith(magic))
        raise InputError(f"this is a {kind} file, not mail; unpack it first")
    if start.startswith(_OUTLOOK):
        raise InputError("this is an Outlook file; export the mail as .eml or mbox")
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = decode(data[:]).encode()
    elif ord("\n") not in start and ord("\r") in start:
        data = data[:].replace(b"\r", b"\n")
    elif not start.startswith((b"\xef", b"\r", b"\n")):
        return data, 0
    lead_in = _pattern(_LEAD_IN).match(data)
    return data, lead_in.end() if lead_in else 0


def has_header(data: Data) -> bool:
    return bool(_pattern(_MAIL_HEADER).match(data, 0, WINDOW))


@cython.ccall
def without_old_separators(message: Data) -> Data:
    """Drop the `>From ` lines in a header, at the first of which a reader would end it."""
    if find(b">From ", message, 0, 4096) < 0:
        return message
    header = _pattern(_HEADER_LINES).match(message, 0, WINDOW)
    end = header.end() if header else 0
    return _pattern(_OLD_SEPARATORS).sub(b"", message[:end]) + message[end:]


def is_mbox(data: Data, start: int) -> bool:
    return data[start : start + 5] == b"From " and bool(_pattern(_SEPARATOR).match(data, start))


def split_mbox(data: Data, start: int) -> Iterator[tuple[Data, bool]]:
    """Yield each message of the mbox that begins at `start`, and whether more follow."""
    start, separators = data.find(b"\n", start) + 1, _pattern(_SEPARATOR)
    while start < len(data):
        separator, end = None, start
        while not separator and (end := find(b"\nFrom ", data, end) + 1):
            separator = separators.match(data, end)
        message: Data = data[start : end if separator else len(data)]
        start = separator.end() if separator else len(data)
        if find(b">From", message) >= 0:
            message = re.sub(rb"\n>(>*From )", rb"\n\1", without_old_separators(message))
        yield message, bool(separator)


def is_expunged(message: Data) -> bool:
    """Thunderbird leaves moved and deleted mail in an mbox until it is compacted."""
    if find(b"X-Mozilla-Status: ", message, 0, 200) < 0:
        return False
    return bool(re.search(rb"X-Mozilla-Status: [0-9a-fA-F]{3}[89a-fA-F]", message[:200]))


def is_gmail_junk(message: Data) -> bool:
    """Gmail exports all mail as one mbox, with its labels in the account's language."""
    if find(b"X-Gmail-Labels:", message, 0, 4096) < 0:
        return False
    labels = _pattern(rb"X-Gmail-Labels:(.*(?:\n[ \t].*)*)").search(message, 0, 4096)
    if not labels or re.search(rb"\n\r?\n", message[: labels.start()]):  # quoted in the body
        return False
    return _has_junk_label(labels[1])


@lru_cache(maxsize=256)
def _has_junk_label(labels: bytes) -> bool:
    text = decode_words(" ".join(decode(labels).split()), Budget(0))
    return any(is_junk_name(name.strip('" ')) for name in re.findall(r' ?"[^"]*"|[^,]+', text))


def read_emlx(data: Data, start: int) -> Emlx | None:
    """An .emlx file is a line with the length, the message, and a property list with flags."""
    length = _pattern(rb"\d{1,10} *\r?\n").match(data, start)
    if not length:
        return None
    # The length is not used, since it is wrong once a copy has changed the line ends.
    end = data.rfind(b"<?xml") if b"</plist>" in data[-100:] else -1
    end = len(data) if end < 0 else end
    message = data[length.end() : end]
    if not has_header(message):
        return None
    found = re.search(rb"<key>flags</key>\s*<integer>(\d{1,20})<", data[end:])
    flags = int(found[1]) if found else 0
    is_junk = flags & (_EMLX_JUNK | _EMLX_NOT_JUNK) == _EMLX_JUNK
    return Emlx(message, bool(flags & _EMLX_DELETED), is_junk)


@lru_cache
def _pattern(source: bytes) -> re.Pattern[bytes]:
    return re.compile(source)
