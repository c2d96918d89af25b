"""The text of one part, whatever its format."""

import re
from typing import Literal, TypeAlias

import cython

from filterd.mail.budget import Budget
from filterd.mail.html.page import Page, read_page
from filterd.mail.invitations import invitation_text
from filterd.mail.mime import Part
from filterd.mail.text import decode, is_usable, to_utf8

Format: TypeAlias = Literal["plain", "html", "calendar", "message"]

UNREADABLE = "unreadable-html"

_BY_TYPE: dict[str, Format] = {
    "text/html": "html",
    "application/xhtml+xml": "html",
    "image/svg+xml": "html",
    "text/calendar": "calendar",
    "text/x-vcalendar": "calendar",
    "application/ics": "calendar",
    "message/rfc822": "message",
    "message/global": "message",
}
_BY_EXTENSION: dict[str, Format] = {
    **dict.fromkeys(("html", "htm", "shtml", "xhtml", "svg"), "html"),
    **dict.fromkeys(("ics", "ical", "vcs"), "calendar"),
    **dict.fromkeys(("eml", "mht", "mhtml"), "message"),
}
_SNIFFED = 400
_BY_START: dict[Format, bytes] = {
    "html": rb"(?:<\?xml[^>]*>\s*)?<(?:!doctype (?:html|svg)|html|head|body|svg|script|meta)\b",
    "calendar": rb"begin:vcalendar",
    "message": rb"(?:received|return-path|delivered-to|mime-version|message-id|from|subject): ",
}
_META_CHARSET = re.compile(
    rb"""(?i)<(?:meta\b[^<>]{0,200}?charset|\?xml[^<>]{0,50}?encoding)\s*=["'\s]*([\w:.-]{1,40})"""
)
_META_REACH = 4096
_WORDS_LINE = rb"(?m)^[ \t]*+\S++ ++\S.*"


def format_of(part: Part, filename: str) -> Format | None:
    """Say how a part would be opened. An attachment opens by its name, whatever its type says."""
    media_type: str = part.headers.media_type
    known = _BY_EXTENSION.get(filename.rpartition(".")[2].lower()) if "." in filename else None
    if known := known or _BY_TYPE.get(media_type):
        return known
    if media_type.startswith(("text/", "message/")):
        return "plain"
    start = part.content(_SNIFFED).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for name, pattern in _BY_START.items():
        if re.match(pattern, start):
            return name
    return None


def source_of(part: Part, kind: Format, limit: int, budget: Budget) -> str:
    """Decode the first `limit` bytes of a part."""
    return _source(part, kind, limit, budget).decode()


@cython.cfunc
def _source(part: Part, kind: Format, limit: int, budget: Budget) -> bytes:
    headers, content = part.headers, part.content(limit)
    charset = headers.charset
    if kind == "html" and not is_usable(charset):
        found = _META_CHARSET.search(content, 0, _META_REACH)
        # A page that could be read this far is not in UTF-16, whatever it says.
        charset = found[1].decode() if found and b"16" not in found[1] else ""
    text: bytes = to_utf8(content, charset, budget)
    if headers.is_base64 and ord(" ") in (raw := part.raw(limit)):
        # Lines of words are no base64: a list's footer, or a body that is labelled wrongly.
        text += b"\n" + decode(b"\n".join(re.findall(_WORDS_LINE, raw))).encode()
    if kind == "plain" and headers.is_flowed:
        text = _unflowed(text, headers.parameter("delsp").lower() == "yes")
    return text


def read_content(part: Part, kind: Format, limit: int, budget: Budget) -> Page:
    source = _source(part, kind, limit, budget)
    if kind == "html":
        try:
            return read_page(source, budget)
        except Exception:  # or HTML that meets a fault of ours would switch the filter off
            return Page(source, tricks=frozenset({UNREADABLE}))
    return Page(invitation_text(source.decode()).encode() if kind == "calendar" else source)


@cython.cfunc
@cython.wraparound(False)
def _unflowed(text: bytes, deletes_space: cython.bint) -> bytes:
    """Join the lines that the sender wrapped (RFC 3676)."""
    buffer = bytearray(len(text) + 1)
    out: cython.p_uchar = buffer  # it gets at most each line, and a line feed for each
    size: cython.long = 0
    flowing: cython.long = -1  # the quote depth of a line that goes on
    following: cython.long = 0
    while following <= len(text):
        start: cython.long = following
        end: cython.long = following
        while end < len(text) and text[end] == ord(">"):
            end += 1
        depth = end - start
        while end < len(text) and text[end] != ord("\n"):
            end += 1
        following = end + 1
        if start < end < len(text) and text[end - 1] == ord("\r"):
            end -= 1
        is_signature: cython.bint = end - start == len("-- ") and text[start:end] == b"-- "
        goes_on: cython.bint = end > start and text[end - 1] == ord(" ") and not is_signature
        if depth == flowing:
            start += depth
        elif flowing >= 0:
            out[size], size = ord("\n"), size + 1
        if start < end and text[start] == ord(" "):
            start += 1
        for at in range(start, end - (goes_on & deletes_space)):
            out[size], size = text[at], size + 1
        if not goes_on:
            out[size], size = ord("\n"), size + 1
        flowing = depth if goes_on else -1
    return cython.cast(bytes, out[:size])
