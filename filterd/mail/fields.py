"""The header fields that are scored, sorted by who wrote them."""

import re

from filterd.compiler import compiled, inner
from filterd.mail.characters import SPACE, after_characters, lower, peek
from filterd.mail.clean import append_squeezed, clean
from filterd.mail.excerpt import AUTHORED, FIELD, LISTS, PRINCIPAL, ROUTE, SEPARATOR, TEXT
from filterd.mail.route import append_hop, is_local_hop
from filterd.mail.spans import (
    append,
    append_byte,
    find_byte,
    look_up,
    skip_back,
    starts,
    vocabulary,
)
from filterd.mail.text import decode_words

# Mailboxes and other filters add these, and any with "spam" or "mailscanner" in its name.
# They would give the label away, and can be forged.
_OF_DELIVERY = """return-path delivered-to original-to original-from envelope-to envelope-from
    resolved-to resolved-from status""".split()
_OF_FILTERS = """uid uidl keywords label imap imapbase account-key scanned-by mozilla* gmail*
    gm-thrid* gm-labels* evolution* kmail* sieve* bogosity* crm114* dspam* filterd* amavis* virus*
    quarantine* forefront* barracuda* proofpoint* greylist* razor* pyzor* dcc* junk*
    ms-exchange-organization-*""".split()
_IGNORED = [*_OF_DELIVERY, *(f"x-{name}" for name in _OF_DELIVERY + _OF_FILTERS)]
_IGNORED += "delivery-date", "content-length", "lines"
# A list says who it is in many fields, which would drown the author's own.
_OF_LISTS = "sender errors-to precedence x-beenthere x-mailman-* list-*".split()

_LEADING = ("subject", *PRINCIPAL)
_AUTHORED, _ROUTE, _LIST, _LEFT_OUT, _SUBJECT = range(5)
_KINDS = vocabulary(["received"], _OF_LISTS, _IGNORED, *([name] for name in _LEADING))
_LEADING_FIELD = re.compile(f"\n({'|'.join(_LEADING)}): (.*)", re.IGNORECASE | re.ASCII)

# While fields are sorted, each leading one has a place of its own at the start of the buffer.
_PLACE = 4 * FIELD + 32
_PLACES = len(_LEADING) * _PLACE
_UNUSED = 0
_SEPARATOR = SEPARATOR[0]


def read_fields(lines: bytes, tricks: set[str]) -> list[bytes]:
    """Return the subject, and the sections authored, route and lists."""
    if not lines.isascii() or lines.find(b"=?") >= 0:
        lines = _decoded(lines.decode(errors="replace"), tricks)
    out = bytearray(_PLACES + 6 * len(lines) + 32)
    start, end = _write_sections(lines, out)
    return bytes(out[start:end]).split(SEPARATOR)


def _decoded(lines: str, tricks: set[str]) -> bytes:
    """Put the leading fields, as they read, before the lines. The first of a name counts."""
    first = {name.lower(): value for name, value in reversed(_LEADING_FIELD.findall(f"\n{lines}"))}
    for name, value in first.items():
        if not value.isascii() or "=?" in value:
            words = decode_words(value if name == "subject" else value[:TEXT]).encode()
            lines = f"{name}: {clean(words, FIELD + 1, tricks)}\n{lines}"
    return lines.encode()


@compiled
def _write_sections(lines: bytes, out: bytearray) -> tuple[int, int]:
    """Write the four sections with separators, and return where they start and end."""
    # The places are followed by room for the other authored fields, the route and the lists.
    route, lists, start = _PLACES + len(lines), _PLACES + 2 * len(lines), _PLACES + 3 * len(lines)
    others_end, route_end, lists_end = _sort(lines, out, route, lists)
    _lead(out, 0, b"subject: ", 0, len(b"subject: "), len(b"subject: "))  # if there was none
    authored = size = append(out, start, out, len(b"\nsubject: "), _end_of_place(out, 0))
    for place in range(0, _PLACES, _PLACE):
        size = append(out, size, out, place, _end_of_place(out, place))
    size = _as_section(out, authored, append(out, size, out, _PLACES, others_end), AUTHORED)
    size = _as_section(out, size, append(out, size, out, route, route_end), ROUTE)
    return start, _as_section(out, size, append(out, size, out, lists, lists_end), LISTS)


@inner
def _sort(lines: bytes, out: bytearray, route_start: int, lists: int) -> tuple[int, int, int]:
    """Put each field with its kind, after a line feed. Return where the three kinds end."""
    at, others, route = 0, _PLACES, route_start
    while at < len(lines):
        colon = find_byte(lines, at, len(lines), ord(":"))
        value, end = colon + len(b": "), find_byte(lines, colon, len(lines), ord("\n"))
        kind = look_up(lines, at, colon, _KINDS)
        if kind >= _SUBJECT:
            _lead(out, (kind - _SUBJECT) * _PLACE, lines, at, value, end)
        elif kind == _ROUTE:
            stop = after_characters(lines, value, end, 2 * FIELD)
            if route > route_start or not is_local_hop(lines, value, stop):
                route = _append_name(out, route, lines, at, value)
                route = append_hop(out, route, lines, value, stop)
        elif kind != _LEFT_OUT and not _names_a_filter(lines, at, colon):
            size = _append_name(out, lists if kind == _LIST else others, lines, at, value)
            stop = skip_back(lines, value, after_characters(lines, value, end, FIELD), SPACE)
            size = append(out, size, lines, value, stop)
            others, lists = (others, size) if kind == _LIST else (size, lists)
        at = end + 1
    return others, route, lists


@inner
def _lead(out: bytearray, place: int, lines: bytes, at: int, value: int, end: int) -> None:
    if out[place] == _UNUSED:
        size = _append_name(out, place, lines, at, value)
        size, _ = append_squeezed(out, size, lines, value, end, FIELD)
        append_byte(out, size, _SEPARATOR)


@inner
def _end_of_place(out: bytearray, place: int) -> int:
    return place if out[place] == _UNUSED else find_byte(out, place, place + _PLACE, _SEPARATOR)


@inner
def _as_section(out: bytearray, start: int, end: int, limit: int) -> int:
    """Turn the line feed before the first field, if there is one, into a separator, and cut."""
    first = append_byte(out, start, _SEPARATOR)
    return after_characters(out, first, max(first, end), limit)


@inner
def _append_name(out: bytearray, size: int, lines: bytes, at: int, end: int) -> int:
    size = append_byte(out, size, ord("\n"))
    for index in range(at, end):
        size = append_byte(out, size, lower(peek(lines, index)))
    return size


@inner
def _names_a_filter(lines: bytes, at: int, end: int) -> bool:
    while at < end and not (
        starts(lines, at, end, b"spam") or starts(lines, at, end, b"mailscanner")
    ):
        at += 1
    return at < end
